"""The leading coordinator's caches of Shards, Leases and namespaces, and its writes to the status of Shards."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from shardctl.health.operator_state import NamespaceState, OperatorState
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Client, Query
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.lease import Lease, parse_lease_name, primary_kinds
from shardctl.model.namespaces import EVERYWHERE, NAMESPACE, SomeNamespaces
from shardctl.model.objects import GroupKind, Json, StoredObject
from shardctl.model.shard import SHARD, Partition, Shard
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import Leases
from shardctl.ownership.shards import Shards
from shardctl.tasks import Notifier, wait
from shardctl.telemetry.logs import log


class ClusterView:
    """Each term as leader has a new view."""

    def __init__(
        self, client: Client, tasks: asyncio.TaskGroup, leases: Leases, lease_cache: Cache, leadership: HeldLease
    ) -> None:
        self.client = client.under(leadership.check)  # a partition's Lease can outlast the leadership briefly
        self.leases = leases
        self.timing = leases.timing
        self.leadership = leadership
        self.revision = 0  # increases with every change to a Shard or a namespace
        self.shards = Shards()
        self._changes = Notifier()
        self._first_renewals: dict[str, object] = {}
        cache_group = CacheGroup(client, tasks, log, self._changed)
        self._lease_cache = lease_cache
        self.shard_objects = self.shards.follow(cache_group, self._changed)
        self.namespaces = Cache(cache_group, "namespaces", Query(NAMESPACE, metadata_only=True), self._changed)
        self.namespaces.cover(EVERYWHERE)

    @property
    def current(self) -> bool:
        """Whether the view can be trusted. While the watch on Leases is broken, every holder looks dead."""
        return self._lease_cache.complete and self.shard_objects.complete and self.namespaces.tried

    @contextlib.contextmanager
    def notifying(self, event: asyncio.Event) -> Iterator[asyncio.Event]:
        """Set `event` whenever a Shard or a namespace changes, or a Lease gets another holder."""
        with self._changes.including(event), self.leases.notifying(event):
            yield event

    def operators(self) -> set[str]:
        """An operator whose last Shard is gone is still found by its Leases, so that its objects are still reported."""
        by_lease = (parsed[0] for parsed in map(parse_lease_name, self.leases.observed_leases) if parsed)
        return {*self.shards.by_operator, *(name.partition(".")[0] for name in self.shards.broken), *by_lease}

    def kinds(self, operator: str) -> set[GroupKind]:
        return primary_kinds(self.shards.of(operator).values(), (lease for _, lease in self._leases_of(operator)))

    def state(self, operator: str, shards: Mapping[str, Shard]) -> OperatorState:
        broken = ((name.partition("."), error) for name, error in self.shards.broken.items())
        invalid = {name: error for (its_operator, _, name), error in broken if its_operator == operator}
        scopes = (shard.scope.namespaces for shard in shards.values()) if self.namespaces.synced("") else ()
        listed = {name for scope in scopes if isinstance(scope, SomeNamespaces) for name in scope.names}
        missing = {
            name: namespace_state
            for name in listed
            if (namespace_state := NamespaceState.of(self.namespaces.store.get(("", name))))
        }
        leases, live = dict(self._leases_of(operator)), self.live_leases(operator).keys()
        return OperatorState(operator, shards, invalid, leases, live, missing)

    def live_leases(self, operator: str) -> dict[Partition, Lease]:
        now, wall = time.monotonic(), datetime.now(UTC)
        live = {}
        for partition, lease in self._leases_of(operator):
            # A Lease counts as held for a whole duration after it is first seen, even if its holder died long ago.
            # So until a renewal has been seen, its renewTime must also be recent.
            renewed = self._first_renewals.setdefault(lease.name, lease.heartbeat) != lease.heartbeat
            if self.leases.observed_leases[lease.name].held(now) and (renewed or lease.looks_held(wall)):
                live[partition] = lease
        return live

    async def write_status(self, shard: StoredObject, status: Json) -> bool:
        """Patch the status, if the Shard has not changed since it was read. Return False if a retry is needed."""
        patch = {"metadata": {"uid": shard.meta.uid, "resourceVersion": shard.meta.resource_version}, "status": status}
        send = self.client.patch(SHARD, shard.key, patch, self.leadership.check, status=True)
        try:
            await self.shard_objects.write(shard.key, send, quiet=False)
        except ApiError as error:
            if not error.outdated:
                log.warning("cannot write a Shard's status, will retry", shard=shard.meta.name, error=str(error))
            return False
        return True

    async def publish_namespaces(self) -> None:
        """Keep each Shard's `status.namespaces` up to date, so that instances need no permission to list namespaces."""
        with self.notifying(asyncio.Event()) as changed:
            while True:
                written = True
                for obj in self.shard_objects.store:
                    operator, _, name = obj.meta.name.partition(".")
                    shard = self.shards.of(operator).get(name)
                    if shard and (names := self._namespaces_of(shard)) != shard.resolved.names:
                        written &= await self.write_status(obj, {"namespaces": sorted(names) or None})
                await wait(changed, None if written else self.timing.retry)

    def _namespaces_of(self, shard: Shard) -> frozenset[str]:
        match shard.scope.namespaces:
            case Selector() as selector if self.namespaces.synced(""):
                # A terminating namespace stays in the shard, because its objects still have to be finalized.
                return frozenset(each.meta.name for each in self.namespaces.store if selector.matches(each.meta.labels))
            case Selector():
                return shard.resolved.names
            case SomeNamespaces(names):
                # If the list is later replaced by a selector, the shard keeps these until that selector is resolved.
                return names
            case _:
                return frozenset()

    def _leases_of(self, operator: str) -> Iterator[tuple[Partition, Lease]]:
        for name, observed in self.leases.observed_leases.items():
            if name.startswith(f"{operator}.") and (parsed := parse_lease_name(name)):
                yield parsed[1], observed.lease

    def _changed(self, *_: object) -> None:
        self.revision += 1
        self._changes.notify()
