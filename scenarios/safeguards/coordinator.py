"""Safeguards in the coordinator and the commands."""

from scenarios.safeguards import Safeguard

SAFEGUARDS = [
    Safeguard(
        "an object that matches no shard goes unreported",
        "shardctl/health/problems.py",
        'found.append(Finding(Cause.UNOWNED, "", obj, verdict))',
        "pass",
        "tests/coordinator/test_report.py matches_no_shard",
    ),
    Safeguard(
        "a shard with no pod goes unreported",
        "shardctl/health/problems.py",
        "problems.append(Problem(Cause.NO_LIVE_INSTANCE, shard.name, message, remedy))",
        "pass",
        "tests/coordinator/test_report.py ready_follows",
    ),
    Safeguard(
        "an empty flag or variable means everything",
        "shardctl/cli/serving.py",
        'if not text.strip(", \\t\\r\\n"):',
        "if False:",
        "tests/cli/test_run.py wrong_scope",
    ),
    Safeguard(
        "an overlap goes unreported",
        "shardctl/health/problems.py",
        "if verdict.overlap and verdict.winner:",
        "if False:",
        "tests/coordinator/test_report.py an_overlap",
    ),
    Safeguard(
        "an object that no shard selects hangs on its finalizer in silence",
        "shardctl/health/problems.py",
        "if obj.meta.deletion_timestamp and marks(self.operator).finalizer in obj.meta.finalizers:",
        "if False:",
        "tests/coordinator/test_report.py no_shard_can_finish",
    ),
    Safeguard(
        "a new namespace needs a restart",
        "shardctl/coordinator/namespaces.py",
        "await wait(changed, None if written else view.timing.retry)",
        "return",
        "tests/coordinator/test_report.py resolved_live",
    ),
    Safeguard(
        "kept rights go before the namespace's objects",
        "shardctl/coordinator/rbac_finalizer.py",
        "if shard and role.meta.deletion_timestamp and await",
        "if False and await",
        "scenarios/test_namespace_deletion.py ends_by_itself",
    ),
    Safeguard(
        "kept rights cannot be revoked in a living namespace",
        "shardctl/coordinator/rbac_finalizer.py",
        "if not any(obj.meta.deletion_timestamp for obj in found):",
        "if False:",
        "scenarios/test_namespace_deletion.py ends_by_itself",
    ),
    Safeguard(
        "a scale-down leaves stale claims",
        "shardctl/coordinator/leader.py",
        "sweeps.start([partition])",
        "pass",
        "tests/coordinator/test_repair.py retired_partition",
    ),
    Safeguard(
        "a claim outside the note drains the whole partition",
        "shardctl/coordinator/repair.py",
        "if sighting and (reach := sighting.lease.reach):",
        "if sighting and (reach := None):",
        "tests/instance/test_watch_scope.py another_teams",
    ),
]
