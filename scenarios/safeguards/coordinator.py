"""Safeguards in the coordinator and the commands."""

from scenarios.safeguards import Safeguard

SAFEGUARDS = [
    Safeguard(
        "an object that matches no shard goes unreported",
        "shardctl/health/object_problems.py",
        'found.append(Finding(Cause.UNOWNED, "", obj, verdict))',
        "pass",
        "tests/coordinator/test_report.py matches_no_shard",
    ),
    Safeguard(
        "a shard with no pod goes unreported",
        "shardctl/health/shard_problems.py",
        "yield Problem(Cause.NO_LIVE_INSTANCE, (shard.name,), message, how_to_serve(state, shard))",
        "yield from ()",
        "tests/coordinator/test_report.py ready_follows",
    ),
    Safeguard(
        "an empty scope in a flag or environment variable selects every object",
        "shardctl/cli/serving.py",
        'if not text.strip(", \\t\\r\\n"):',
        "if False:",
        "tests/cli/test_run.py wrong_scope",
    ),
    Safeguard(
        "an overlap goes unreported",
        "shardctl/health/object_problems.py",
        "if verdict.overlap and verdict.winner:",
        "if False:",
        "tests/coordinator/test_report.py an_overlap",
    ),
    Safeguard(
        "an object that no shard selects hangs on its finalizer with no report",
        "shardctl/health/object_problems.py",
        "if obj.meta.deletion_timestamp and keys_of(state.operator).finalizer in obj.meta.finalizers:",
        "if False:",
        "tests/coordinator/test_report.py no_shard_can_finish",
    ),
    Safeguard(
        "a namespace that starts to match a namespaceSelector is not served until a restart",
        "shardctl/coordinator/view.py",
        "await wait(changed, None if written else self.timing.retry)",
        "return",
        "tests/coordinator/test_report.py resolved_live",
    ),
    Safeguard(
        "a team's Role is deleted before the objects in its terminating namespace",
        "shardctl/coordinator/rbac_finalizer.py",
        "if shard and role.meta.deletion_timestamp and await",
        "if False and await",
        "scenarios/test_namespace_deletion.py ends_by_itself",
    ),
    Safeguard(
        "a team's Role cannot be deleted from a namespace that is not terminating",
        "shardctl/coordinator/rbac_finalizer.py",
        "if not any(obj.meta.deletion_timestamp for obj in found):",
        "if False:",
        "scenarios/test_namespace_deletion.py ends_by_itself",
    ),
    Safeguard(
        "objects keep the claim of a removed partition after a shard's partitions are reduced",
        "shardctl/coordinator/leader.py",
        "sweeps.start([partition])",
        "pass",
        "tests/coordinator/test_repair.py retired_partition",
    ),
    Safeguard(
        "a claim outside its holder's watch scope is never removed",
        "shardctl/coordinator/repair.py",
        "if observed and (scope := observed.lease.watch_scope):",
        "if observed and (scope := None):",
        "tests/instance/test_watch_scope.py another_teams",
    ),
]
