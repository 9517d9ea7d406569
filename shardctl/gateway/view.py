"""Which namespaces the operator sees.

Other kinds are seen in the shard's namespaces, and in those that still have an object to hand over. A namespace is
*shown*, with its primary objects, only once every watch has its other objects, and while none of those is forbidden.
An operator that sees a parent and not its children makes them all again.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Hashable

from shardctl.gateway.share import Share
from shardctl.gateway.trails import Target, Trails
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError
from shardctl.model.objects import Kind
from shardctl.tasks import Wakers, each, wait

Targets = frozenset[Target]

_LOOK_SECONDS = 0.05
_DIGEST_SECONDS = 0.5  # for the operator to take in what it has been sent
_PROBE_SECONDS = 2.0


def covers(targets: Targets, namespace: Target) -> bool:
    return None in targets or namespace in targets


class NamespaceView:
    def __init__(self, share: Share) -> None:
        self._share = share
        self._state = share.state
        self.home = share.state.client.namespace
        self.trails = Trails()
        self.visible: Targets = frozenset()
        self.shown: Targets = frozenset()
        self.forbidden: dict[tuple[Kind, str], str] = {}  # with why
        self.on_shown: Callable[[Targets], None] = lambda _: None
        self.on_problems: Callable[[], None] = lambda: None
        self._epoch = 0
        self._claims = share.claims
        self._wakers = Wakers()

    def targets(self, kind: Kind, *, primary: bool) -> Targets:
        """Where a request across the cluster is sent."""
        if not kind.namespaced or None in (self.shown if primary else self.visible):
            return frozenset([None])
        if primary:
            return self.shown
        return frozenset(name for name in self.visible | {self.home} if name and (kind, name) not in self.forbidden)

    def identity(self, *, primary: bool) -> Hashable:
        """A watch must list again when this changes."""
        return self._epoch, self._claims if primary else None

    def allows(self, namespace: str) -> bool:
        return namespace == self.home or covers(self.visible, namespace)

    def is_shown(self, namespace: str) -> bool:
        return not namespace or covers(self.shown, namespace)

    def why_hidden(self, namespace: str) -> str:
        cause = next((why for (_, name), why in self.forbidden.items() if name == namespace), "It is still joining.")
        return f"The objects of namespace {namespace} are not served yet. {cause}"

    def forbid(self, kind: Kind, namespace: str, error: ApiError) -> None:
        if (kind, namespace) not in self.forbidden:
            self._state.log.warning("namespace left out", kind=kind.name, namespace=namespace, error=str(error))
            self.forbidden[kind, namespace] = str(error)
            self._forbidden_changed()

    def forget_history(self) -> None:
        self._epoch += 1
        self._wakers.wake()

    def waking(self) -> contextlib.AbstractContextManager[asyncio.Event]:
        """The event is set whenever the view changes."""
        return self._wakers.including(asyncio.Event())

    def review(self) -> None:
        before = self.visible, self.shown, self._claims
        scope = frozenset(self._state.namespaces().targets)
        self.visible = scope if None in scope else scope | self._share.occupied()
        self._claims = self._share.claims
        stale = [place for place in self.forbidden if None in scope or not self.allows(place[1])]
        for place in stale:
            del self.forbidden[place]
        if None not in self.visible:
            self.shown = (self.visible if None in self.shown else self.shown & self.visible) - self._blind()
        if not self.trails.any_joins():
            self._show(self.joining())
        if stale:
            self.on_problems()
        if before != (self.visible, self.shown, self._claims):
            self._wakers.wake()

    async def join(self) -> None:
        """Show each namespace that is due, once the operator has what else is in it."""
        with self.waking() as changed:
            while True:
                due, now = self.joining(), time.monotonic()
                if sent := frozenset(name for name in due if self.trails.all_have(name, now)):
                    await asyncio.sleep(_DIGEST_SECONDS)
                    self._show(frozenset(name for name in sent & self.joining() if self.trails.all_have(name, now)))
                else:
                    await wait(changed, _LOOK_SECONDS if due else None)

    async def probe(self) -> None:
        """Take a namespace back in when its rights have come."""

        async def mended(place: tuple[Kind, str]) -> None:
            with contextlib.suppress(ApiError):
                await self._state.client.require_watchable(Query(place[0], metadata_only=True), place[1])
                if self.forbidden.pop(place, None):
                    self._state.log.info("namespace taken in", kind=place[0].name, namespace=place[1])
                    self._forbidden_changed()

        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            await each(list(self.forbidden), mended)

    def _blind(self) -> set[str]:
        return {namespace for _, namespace in self.forbidden}

    def joining(self) -> Targets:
        return self.visible - self.shown - self._blind()

    def _show(self, joined: Targets) -> None:
        if joined:
            self.shown = joined if None in joined else self.shown | joined
            self.on_shown(joined)
            self._wakers.wake()

    def _forbidden_changed(self) -> None:
        self.review()
        self.on_problems()
        self._wakers.wake()
