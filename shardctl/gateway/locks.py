"""Notice an operator that waits on a lock which all teams share, as every team but one would for ever."""

import time

from cachetools import TTLCache

from shardctl.gateway.problems import Problems
from shardctl.gateway.share import HeldPartitions
from shardctl.proxy.request_info import RequestInfo
from shardctl.proxy.shallow import fields

_LEADER = b"control-plane.alpha.kubernetes.io/leader"  # the annotation of a ConfigMap or Endpoints that is a lock
_PEERINGS = ("kopfpeerings", "clusterkopfpeerings")
# A candidate reads its lock again and again, and does no work meanwhile.
_READS, _SECONDS = 4, 8.0
_LONGEST_PAUSE_SECONDS = 60.0


class SharedLocks:
    def __init__(self, share: HeldPartitions, problems: Problems) -> None:
        self._share = share
        self._problems = problems
        self._works = False  # the operator has written a primary object, so it waits for no lock
        self._reads: TTLCache[str, tuple[int, float]] = TTLCache(1024, _LONGEST_PAUSE_SECONDS)

    def observe(self, info: RequestInfo, status: int, body: bytes) -> None:
        name, plural, method = info.name, info.plural, info.request.method
        where = f" in namespace {info.namespace}" if info.namespace else ""
        if plural in _PEERINGS and method == "PATCH" and status < 300 and len(fields(fields(body).get("status"))) > 1:
            self._report(
                f"Cannot use the {info.kind.name} {name}{where}: another kopf is in it too, and one of them pauses. "
                "Run kopf with --standalone."
            )
        if plural == "leases" and info.namespace != "kube-node-lease":
            remedy = f"If it is the operator's leader election, add --leader-lease {name}"
        elif plural in ("configmaps", "endpoints") and _LEADER in body:
            remedy = "Have it lock a Lease and name that in --leader-lease, or turn its leader election off."
        else:
            remedy = ""
        problem = f"Cannot lead the {info.kind.name} {name}{where}: the operator waits on it. {remedy}"
        if method != "GET" and status < 300:
            self._works |= bool(info.primary)
            self._reads.pop(problem, None)
            self._problems.clear(problem)
        elif method == "GET" and remedy and name and status != 404 and not self._works:
            reads, since = self._reads.get(problem, (0, time.monotonic()))
            self._reads[problem] = reads + 1, since
            if reads + 1 >= _READS and time.monotonic() > since + _SECONDS:
                self._report(problem)

    def _report(self, problem: str) -> None:
        """The report goes on a Lease, which is taken only for an operator that has been seen."""
        self._problems.report(problem)
        self._share.notice_operator()
