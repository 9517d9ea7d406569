"""Safeguards in an instance."""

from scenarios.safeguards import Safeguard

SAFEGUARDS = [
    Safeguard(
        "a stripped claim is not put back",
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
        "a strip that leaves no trace passes for a new object",
        "shardctl/instance/candidates.py",
        "uid in self._departed or ",
        "",
        "tests/instance/test_stripped_claims.py leaves_no_trace",
    ),
    Safeguard(
        "an instance is sent another shard's objects",
        "shardctl/instance/caches.py",
        "Query(kind).of_part(state.marks.claim, str(me))",
        "Query(kind, Query(kind).labels.parse(state.marks.claim))",
        "tests/instance/test_ownership.py sent_only_its_own",
    ),
    Safeguard(
        "a namespace deletion hangs, and nothing says that the rights are gone",
        "shardctl/instance/partition.py",
        "PROBLEMS: lines or None",
        "PROBLEMS: None",
        "tests/coordinator/test_report.py removed_the_rolebinding",
    ),
    Safeguard(
        "an edit to a Shard needs a restart",
        "shardctl/instance/instance.py",
        "if operator == self.state.operator and matters:",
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
        "a late write lands after the handover",
        "shardctl/instance/stopping.py",
        "await owned.writes.settled()",
        "pass",
        "tests/instance/test_late_writes.py handover_waits_for_the_write",
    ),
    Safeguard(
        "a claim outside the note is served while it is being removed",
        "shardctl/instance/claim_controller.py",
        "Event.SEEN_UNNOTED if unnoted else Event.SEEN",
        "Event.SEEN",
        "tests/instance/test_watch_scope.py just_noted",
    ),
    Safeguard(
        "a claim outside the note is trusted by the next holder",
        "shardctl/instance/partition.py",
        "gate.partition.caches.vouched(self._covered, gate.trusted)",
        "None",
        "tests/instance/test_watch_scope.py never_listed",
    ),
    Safeguard(
        "a claim outside the note is served when its release is refused",
        "shardctl/instance/claiming.py",
        "(first or await self._none_has_landed(owned))",
        "True",
        "tests/instance/test_watch_scope.py own_release",
    ),
    Safeguard(
        "a flood of failures floods the API server with Events",
        "shardctl/instance/failures.py",
        "await self._state.event_pace.turn(1 / (",
        "await self._state.event_pace.turn(0 / (",
        "tests/cli/test_failures.py bounded_rate",
    ),
]
