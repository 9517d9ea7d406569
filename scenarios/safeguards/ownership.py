"""Safeguards in Leases, claims and the API client."""

from scenarios.safeguards import Safeguard

SAFEGUARDS = [
    Safeguard(
        "an object whose claim was stripped is claimed at once if it has an old release marker",
        "shardctl/model/stripped_claims.py",
        "not obj.meta.annotations.get(keys.release_marker, CLAIMED).startswith(CLAIMED)",
        "keys.release_marker in obj.meta.annotations",
        "tests/instance/test_stripped_claims.py left_over",
    ),
    Safeguard(
        "an instance whose event loop is blocked keeps its Lease, so its standby cannot take over",
        "shardctl/ownership/renewal.py",
        "if blocked_since and lease.stays_blocked and lease.asked_by:",
        "if False:",
        "tests/instance/test_giving_way.py standby_takes_over",
    ),
    Safeguard(
        "a log that nobody reads blocks the event loop",
        "shardctl/telemetry/spool.py",
        "if stream.seekable():",
        "if True:",
        "tests/instance/test_giving_way.py nobody_reads",
    ),
    Safeguard(
        "reading a cluster-scoped kind makes an instance watch every namespace",
        "shardctl/kube/cache.py",
        "if not self.query.kind.namespaced and namespaces != NOWHERE:",
        "if self._purpose == 'reads':",
        "scenarios/test_team_namespaces.py forbidden",
    ),
    Safeguard(
        "a change to a child reconciles a parent that the shard no longer selects",
        "shardctl/model/step.py",
        "if leaving or assigned != me:",
        "if leaving:",
        "scenarios/test_dependents.py banana",
    ),
    Safeguard(
        "a newer shard takes objects from an older one of the same priority",
        "shardctl/model/assign.py",
        "winner, *others = matching",
        "*others, winner = matching",
        "tests/instance/test_ownership.py steals_nothing",
    ),
    Safeguard(
        "one forbidden namespace stops the work in the other namespaces",
        "shardctl/kube/cache.py",
        "time.monotonic() >= self._last_started + _PATIENCE_SECONDS or self.tried",
        "self.complete",
        "tests/instance/test_ownership.py forbidden_namespace",
    ),
    Safeguard(
        "a sys.exit() in a hook's task ends the process",
        "shardctl/tasks.py",
        "contextlib.suppress(SystemExit, KeyboardInterrupt)",
        "contextlib.suppress()",
        "tests/instance/test_hook_failures.py whatever",
    ),
    Safeguard(
        "a late write is persisted after the Lease is freed",
        "shardctl/kube/writes.py",
        "return bool(self._pending or self.in_doubt)",
        "return False",
        "tests/instance/test_late_writes.py leaves_the_lease",
    ),
    Safeguard(
        "a write that got no response is not waited for, though it may still be persisted",
        "shardctl/kube/writes.py",
        "if sent and not responded:",
        "if False:",
        "tests/instance/test_late_writes.py response_was_lost",
    ),
    Safeguard(
        "a release counts as done although an admission webhook put the claim back",
        "shardctl/ownership/claims.py",
        "if response and response.meta.labels.get(keys.claim) != claim:",
        "if False:",
        "tests/instance/test_admission.py undone",
    ),
    Safeguard(
        "a status write is lost when the CRD gains a status subresource",
        "shardctl/kube/client.py",
        "if had_status or merged(",
        "if True or merged(",
        "tests/instance/test_changing_kinds.py status_writes_are_persisted",
    ),
    Safeguard(
        "an object has two owners after etcd is restored from a backup",
        "shardctl/ownership/renewal.py",
        '[{"op": "test", "path": "/spec/renewTime", "value": micro_time(lease.renewed)}]',
        "[]",
        "tests/ownership/test_restore.py went_back",
    ),
    Safeguard(
        "a list that hangs in one namespace stalls the work in the other namespaces",
        "shardctl/kube/cache.py",
        "return time.monotonic() >= self._last_started + _PATIENCE_SECONDS or self.tried",
        "return self.tried",
        "tests/instance/test_throttling.py lists_hang",
    ),
]
