"""The namespaces that the operator sees, and those in which the API server forbids it a kind."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from shardctl.gateway.cursors import Target
from shardctl.gateway.reviews import may_list
from shardctl.instance.instance import Instance
from shardctl.kube.client import Query
from shardctl.model.assign import won_whole_by_others
from shardctl.model.errors import ApiError
from shardctl.model.gateway import Denial, Record
from shardctl.model.namespaces import EVERYWHERE
from shardctl.model.objects import Kind, StoredObject
from shardctl.ownership.shards import query_for
from shardctl.proxy.request_info import RequestInfo
from shardctl.tasks import Notifier, each, wait

Targets = frozenset[Target]


class VisibleNamespaces:
    def __init__(
        self, instance: Instance, record: Record, changes: Notifier, occupied: Callable[[frozenset[str]], set[str]]
    ) -> None:
        """`occupied` says in which of some namespaces this gateway serves an object."""
        self._instance = instance
        self._record = record
        self._changes = changes
        self._occupied = occupied
        self._won_by_others = -1, frozenset[str]()  # with the count of changes to Shards for which it was worked out
        self.own = instance.client.namespace  # the namespace in which the gateway and the operator run
        self.read_only = instance.settings.read_namespaces.names
        self.visible: Targets = self.scope
        self.left_out = self._to_leave_out()  # the exceptions, while `visible` is the whole cluster
        self.listed: set[Kind] = set()  # the namespaced kinds that the operator has listed or watched

    @property
    def scope(self) -> Targets:
        return frozenset(self._instance.namespaces().targets)

    @property
    def joining(self) -> Targets:
        """The namespaces that the operator should see, and does not yet."""
        return self.left_out - self._to_leave_out() if None in self.visible & self.scope else self.scope - self.visible

    @property
    def outdated(self) -> Targets:
        """The namespaces in which the scope has changed in a way that needs a restart of the operator."""
        if None in self.visible & self.scope:
            return self._to_leave_out() - self.left_out
        return self.visible ^ self.scope if None in self.scope else self.visible - self.scope

    @property
    def restricted(self) -> set[str]:
        """The namespaces in which the operator is forbidden to list some kind.

        Their primary objects are hidden, as an operator that cannot see its children creates them again.
        """
        return {denial.namespace for denial in self._record.forbidden}

    def allows(self, namespace: str) -> bool:
        everywhere = None in self.visible and namespace not in self.left_out
        return everywhere or namespace in ("", self.own) or namespace in self.visible

    def allows_request(self, info: RequestInfo) -> bool:
        """One named object that is not primary can be read anywhere that RBAC allows."""
        readable = info.is_read and not info.primary and (info.reads_one_object or info.namespace in self.read_only)
        return readable or self.allows(info.namespace)

    def targets(self, kind: Kind, *, primary: bool) -> Targets:
        """The namespaces to which a cluster-wide list or watch is sent. None stands for all of them in one request."""
        if not kind.namespaced or None in self.visible:
            return frozenset([None])
        return (self.visible if primary else self.visible | {self.own} | self.read_only) - self.forbidden(kind)

    def forbidden(self, kind: Kind) -> set[str]:
        return {denial.namespace for denial in self._record.forbidden if denial.resource == kind.resource}

    def forbid(self, kind: Kind, namespace: str, error: ApiError) -> None:
        if namespace not in self.forbidden(kind):
            self._instance.log.warning("namespace left out", kind=kind.name, namespace=namespace, error=str(error))
            self._record.forbidden.add(Denial(kind.api_version, kind.name, kind.plural, namespace))
            self._changes.notify()

    def show_scope(self) -> None:
        """Make the visible namespaces what they should be. No running process may have acted on the earlier ones."""
        self._show(self.scope, self._to_leave_out())

    async def follow(self, needs_restart: Callable[[StoredObject], bool]) -> None:
        """Apply the changes of scope that need no restart, and notice when a forbidden kind has been allowed."""
        retry, seen, checked = self._instance.settings.timing.retry, self._instance.shard_changes, 0.0
        with self._changes.including(asyncio.Event()) as changed:
            while True:
                await wait(changed, retry)
                if self._instance.shard_changes == seen and time.monotonic() < checked + retry:
                    continue
                seen, checked = self._instance.shard_changes, time.monotonic()
                if None not in self.scope ^ self.visible:
                    await each(filter(None, self.joining), lambda name: self._join(name, needs_restart))
                    await each(filter(None, self.outdated), self._leave)
                await self._probe()

    def _to_leave_out(self) -> frozenset[str]:
        """A shard with no list of namespaces must not reconcile the other teams' kinds that are not primary.

        It does see a namespace in which it serves an object all the same, such as one that follows its owner.
        """
        instance, shard = self._instance, self._instance.shard
        if shard is None or shard.namespaces != EVERYWHERE:
            return frozenset()
        if self._won_by_others[0] != instance.shard_changes:
            kinds = [kind.group_kind for kind in instance.kinds if kind.namespaced]
            self._won_by_others = instance.shard_changes, won_whole_by_others(shard, instance.shards, kinds)
        won = self._won_by_others[1] - {self.own}
        return won - self._occupied(won)

    def _show(self, visible: Targets, left_out: frozenset[str]) -> None:
        if (visible, left_out) != (self.visible, self.left_out):
            self.visible, self.left_out = visible, left_out
            self._changes.notify()

    def _toggle(self, namespace: str) -> None:
        if None in self.visible:
            self._show(self.visible, self.left_out ^ {namespace})
        else:
            self._show(self.visible ^ {namespace}, self.left_out)

    async def _probe(self) -> None:
        async def probe(denial: Denial) -> None:
            with contextlib.suppress(ApiError):
                listed = self.allows(denial.namespace) or denial.namespace in self.scope | self.read_only
                relevant = listed and None not in self.scope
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
            if namespace in self.joining and None not in self.scope ^ self.visible:
                self._toggle(namespace)

    async def _leave(self, namespace: str) -> None:
        """Hide a namespace that has left the scope, with no restart, if it has no object of a listed kind."""
        client = self._instance.client
        with contextlib.suppress(ApiError):
            for kind in list(self.listed):
                empty = Query(kind, metadata_only=True)
                if not await may_list(client, kind, namespace) or await client.exists(empty, namespace):
                    return
            if namespace in self.outdated and None not in self.scope ^ self.visible:
                self._toggle(namespace)
