"""Slow down an object whose own writes keep triggering its reconcile."""

import time
from contextvars import ContextVar

from shardctl.instance.trigger import Reason, Trigger
from shardctl.kube.store import Change
from shardctl.model.health_report import HotLoop
from shardctl.model.hot_loops import HOT_PERIOD_SECONDS, Loop
from shardctl.model.managed_fields import made_every_edit
from shardctl.sdk.served import ServedObject

# Tells a reconcile's `ctx.wake` from one that an outside event has caused.
in_reconcile = ContextVar("in_reconcile", default=False)
_SCHEDULED = (Reason.RETRY, Reason.REQUEUE, Reason.RESYNC)  # the hook or its backoff has chosen these times


class Throttle:
    """An object has an entry only while its reconciles write in quick succession."""

    def __init__(self) -> None:
        self._loops: dict[ServedObject, Loop] = {}
        self._exempt: set[ServedObject] = set()  # their next reconcile has an outside cause

    def observe(self, served: ServedObject, change: Change) -> None:
        """A deletion is served at once. So is an edit to the spec, unless the operator's own hooks made it."""
        old, new = change.old, change.obj
        if served in self._loops and old:
            edited = old.meta.generation != new.meta.generation or not new.meta.generation
            deleted = old.meta.deletion_timestamp != new.meta.deletion_timestamp
            if deleted or (edited and not made_every_edit(served.primary.keys.prefix, old, new)):
                self._exempt.add(served)

    def woken(self, served: ServedObject) -> None:
        if served in self._loops and not in_reconcile.get():
            self._exempt.add(served)

    def delay(self, served: ServedObject) -> float:
        """The seconds for which the object's next reconcile must still wait."""
        loop, now = self._loops.get(served), time.monotonic()
        if loop is None or served in self._exempt or not loop.is_hot(now):
            return 0.0
        return max(served.reconciled_at + HOT_PERIOD_SECONDS - now, 0.0)

    def starting(self, served: ServedObject, trigger: Trigger) -> bool:
        """Called as a reconcile starts. Return whether it counts as a round of a loop, should it write."""
        exempt = served in self._exempt
        self._exempt.discard(served)
        served.reconciled_at = time.monotonic()
        return not exempt and trigger.change not in _SCHEDULED

    def wrote(self, served: ServedObject, trigger: Trigger) -> None:
        self._loops.setdefault(served, Loop()).add_round(time.monotonic(), str(trigger))

    def report(self) -> list[HotLoop]:
        """The loops that have lasted. This also forgets those that have ended, so it must be called regularly."""
        now = time.monotonic()
        self._loops = {served: loop for served, loop in self._loops.items() if loop.is_running(now)}
        self._exempt &= self._loops.keys()
        lasting = ((served, loop) for served, loop in self._loops.items() if loop.has_lasted(now) and not served.closed)
        return [HotLoop(str(served.owned.key), loop.trigger) for served, loop in lasting]
