"""The namespaces that the operator sees, and those in which the API server forbids it a kind."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from shardctl.gateway.cursors import Target
from shardctl.gateway.reviews import may_list
from shardctl.instance.instance import Instance
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError
from shardctl.model.gateway import Denial, Record
from shardctl.model.objects import Kind, StoredObject
from shardctl.ownership.sweep import query_for
from shardctl.tasks import Notifier, each, wait

Targets = frozenset[Target]


class VisibleNamespaces:
    def __init__(self, instance: Instance, record: Record, changes: Notifier) -> None:
        self._instance = instance
        self._record = record
        self._changes = changes
        self.own = instance.client.namespace  # the namespace in which the gateway and the operator run
        self.visible: Targets = self.scope
        self.listed: set[Kind] = set()  # the namespaced kinds that the operator has listed or watched

    @property
    def scope(self) -> Targets:
        return frozenset(self._instance.namespaces().targets)

    @property
    def outdated(self) -> Targets:
        """The namespaces in which the scope has changed in a way that needs a restart of the operator."""
        return self.visible ^ self.scope if None in self.scope else self.visible - self.scope

    @property
    def restricted(self) -> set[str]:
        """The namespaces in which the operator is forbidden to list some kind.

        Their primary objects are hidden, as an operator that cannot see its children creates them again.
        """
        return {denial.namespace for denial in self._record.forbidden}

    def allows(self, namespace: str) -> bool:
        return namespace in ("", self.own) or None in self.visible or namespace in self.visible

    def targets(self, kind: Kind, *, primary: bool) -> Targets:
        """The namespaces to which a cluster-wide list or watch is sent. None stands for all of them in one request."""
        if not kind.namespaced or None in self.visible:
            return frozenset([None])
        return (self.visible if primary else self.visible | {self.own}) - self.forbidden(kind)

    def forbidden(self, kind: Kind) -> set[str]:
        return {denial.namespace for denial in self._record.forbidden if denial.resource == kind.resource}

    def forbid(self, kind: Kind, namespace: str, error: ApiError) -> None:
        if namespace not in self.forbidden(kind):
            self._instance.log.warning("namespace left out", kind=kind.name, namespace=namespace, error=str(error))
            self._record.forbidden.add(Denial(kind.api_version, kind.name, kind.plural, namespace))
            self._changes.notify()

    def show(self, namespaces: Targets) -> None:
        if namespaces != self.visible:
            self.visible = namespaces
            self._changes.notify()

    async def follow(self, needs_restart: Callable[[StoredObject], bool]) -> None:
        """Apply the changes of scope that need no restart, and notice when a forbidden kind has been allowed."""
        retry, seen, checked = self._instance.settings.timing.retry, self.scope, 0.0
        with self._changes.including(asyncio.Event()) as changed:
            while True:
                await wait(changed, retry)
                if self.scope == seen and time.monotonic() < checked + retry:
                    continue
                seen, checked = self.scope, time.monotonic()
                if None not in seen | self.visible:
                    await each(filter(None, seen - self.visible), lambda name: self._join(name, needs_restart))
                    await each(filter(None, self.visible - seen), self._leave)
                await self._probe()

    async def _probe(self) -> None:
        async def probe(denial: Denial) -> None:
            with contextlib.suppress(ApiError):
                relevant = None not in self.scope and (self.allows(denial.namespace) or denial.namespace in self.scope)
                if not relevant or await may_list(self._instance.client, denial.as_kind(), denial.namespace, "watch"):
                    self._record.forbidden.discard(denial)
                    self._changes.notify()

        await each(list(self._record.forbidden), probe)

    async def _join(self, namespace: str, needs_restart: Callable[[StoredObject], bool]) -> None:
        """Show a namespace that has joined the scope, unless it has primary objects that only a restart can show.

        It then waits for that restart, so that the operator never sees a child before its parent.
        """
        instance, shard = self._instance, self._instance.shard
        with contextlib.suppress(ApiError):  # the partition's own watches report the error
            for kind in instance.kinds:
                if shard and kind.namespaced and (selector := shard.selectors.get(kind.group_kind)) is not None:
                    objects, _ = await instance.client.snapshot(query_for(kind, instance.shards, selector), namespace)
                    if any(map(needs_restart, objects)):
                        return
            self.show(self.visible | ({namespace} & self.scope))

    async def _leave(self, namespace: str) -> None:
        """Hide a namespace that has left the scope, with no restart, if it has no object of a listed kind."""
        client = self._instance.client
        with contextlib.suppress(ApiError):
            for kind in list(self.listed):
                empty = Query(kind, metadata_only=True)
                if not await may_list(client, kind, namespace) or await client.exists(empty, namespace):
                    return
            self.show(self.visible - ({namespace} - self.scope))
