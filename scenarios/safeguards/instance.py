"""Safeguards in an instance."""

from scenarios.safeguards import Safeguard

SAFEGUARDS = [
    Safeguard(
        "a stripped claim is not restored",
        "shardctl/instance/claim_controller.py",
        "if owned.phase.needs_claim:",
        "if False:",
        "tests/instance/test_stripped_claims.py waits_for_its_thread",
    ),
    Safeguard(
        "a stripped object is claimed at once",
        "shardctl/instance/claim_controller.py",
        "return 0 if since is None else",
        "return 0 if True else",
        "tests/instance/test_stripped_claims.py cut_off",
    ),
    Safeguard(
        "an object whose claim was stripped without a trace is treated as new",
        "shardctl/instance/candidates.py",
        "uid in self._departed or ",
        "",
        "tests/instance/test_stripped_claims.py leaves_no_trace",
    ),
    Safeguard(
        "an instance is sent another shard's objects",
        "shardctl/instance/caches.py",
        "Query(kind).of_part(claim, str(partition.me))",
        "Query(kind, Query(kind).labels.parse(claim))",
        "tests/instance/test_ownership.py sent_only_its_own",
    ),
    Safeguard(
        "a namespace deletion hangs, and nothing says that the permissions are gone",
        "shardctl/health/publisher.py",
        "PROBLEMS: lines or None",
        "PROBLEMS: None",
        "tests/coordinator/test_report.py removed_the_rolebinding",
    ),
    Safeguard(
        "an edit to a Shard needs a restart",
        "shardctl/instance/instance.py",
        "if operator == self.operator and affects_assignment:",
        "if False:",
        "tests/instance/test_ownership.py applies_live",
    ),
    Safeguard(
        "polling hooks starve the other objects",
        "shardctl/instance/queue.py",
        "lambda: self.add(key, cause, backlog=True)",
        "lambda: self.add(key, cause)",
        "tests/instance/test_fairness.py starve",
    ),
    Safeguard(
        "a late write is persisted after the handover",
        "shardctl/instance/stopping.py",
        "await owned.writes.settled()",
        "pass",
        "tests/instance/test_late_writes.py handover_waits_for_the_write",
    ),
    Safeguard(
        "a claim outside the Lease's watch scope is served while it is being removed",
        "shardctl/instance/claim_controller.py",
        "Event.SEEN_UNTRUSTED if untrusted else Event.SEEN",
        "Event.SEEN",
        "tests/instance/test_watch_scope.py just_added",
    ),
    Safeguard(
        "a claim outside the Lease's watch scope is trusted by the next holder",
        "shardctl/instance/partition_runner.py",
        "self._claims.caches.verified(self._covered, self._claims.trusted)",
        "None",
        "tests/instance/test_watch_scope.py never_listed",
    ),
    Safeguard(
        "a claim outside the Lease's watch scope is served when its release is refused",
        "shardctl/instance/claiming.py",
        "(first or await self._no_release_was_persisted(owned))",
        "True",
        "tests/instance/test_watch_scope.py own_release",
    ),
    Safeguard(
        "a flood of failures floods the API server with Events",
        "shardctl/health/publisher.py",
        "await self._pace.wait(1 / (",
        "await self._pace.wait(0 / (",
        "tests/cli/test_failures.py bounded_rate",
    ),
    Safeguard(
        "an owner is released while a hook runs on its follower",
        "shardctl/instance/claim_controller.py",
        "to != self._me and not self._followers.have_left(obj)",
        "False",
        "scenarios/test_following.py while_a_hook_runs",
    ),
    Safeguard(
        "a follower is served while another shard has its owner",
        "shardctl/instance/claim_controller.py",
        "if not untrusted and not owners_read and",
        "if False and",
        "scenarios/test_following.py pair_that_is_apart",
    ),
]
