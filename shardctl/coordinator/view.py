"""What a leading coordinator knows of the whole cluster: Shards, Leases and namespaces."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from shardctl.health.problems import Absence, Survey
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Client, Query
from shardctl.model.errors import ApiError
from shardctl.model.lease import Lease, parse_lease_name, primary_kinds
from shardctl.model.namespaces import EVERYWHERE, NAMESPACE, SomeNamespaces
from shardctl.model.objects import GroupKind, Json, StoredObject
from shardctl.model.shard import SHARD, Partition, Shard
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import Leases
from shardctl.ownership.shards import Shards
from shardctl.tasks import Wakers
from shardctl.telemetry.logs import log


class View:
    """The Shards, Leases and namespaces as the coordinator sees them, for one term as leader."""

    def __init__(
        self, client: Client, tasks: asyncio.TaskGroup, leases: Leases, lease_cache: Cache, leadership: HeldLease
    ) -> None:
        self.client = client.under(leadership.check)  # a partition's Lease can outlast the term by a moment
        self.leases = leases
        self.timing = leases.timing
        self.leadership = leadership
        self.revision = 0  # rises with every change to a Shard or a namespace
        self.shards = Shards()
        self._wakers = Wakers()
        self._first_pulses: dict[str, object] = {}
        cache_group = CacheGroup(client, tasks, log, self._changed)
        self._lease_cache = lease_cache
        self.shard_objects = self.shards.follow(cache_group, self._changed)
        self.namespaces = Cache(cache_group, "namespaces", Query(NAMESPACE, metadata_only=True), self._changed)
        self.namespaces.cover(EVERYWHERE)

    @property
    def current(self) -> bool:
        """Whether the view can be trusted. Behind a broken watch every holder looks dead."""
        return self._lease_cache.complete and self.shard_objects.complete and self.namespaces.tried

    @contextlib.contextmanager
    def waking(self, event: asyncio.Event) -> Iterator[asyncio.Event]:
        """Set `event` whenever a Shard or a namespace changes, or a Lease changes hands."""
        with self._wakers.including(event), self.leases.waking(event):
            yield event

    def operators(self) -> set[str]:
        """An operator whose last Shard is gone is still known by its Leases, and its objects still reported."""
        by_lease = (parsed[0] for parsed in map(parse_lease_name, self.leases.sightings) if parsed)
        return {*self.shards.by_operator, *(name.partition(".")[0] for name in self.shards.broken), *by_lease}

    def kinds(self, operator: str) -> set[GroupKind]:
        return primary_kinds(self.shards.of(operator).values(), (lease for _, lease in self._leases_of(operator)))

    def survey(self, operator: str, shards: Mapping[str, Shard]) -> Survey:
        live = self.live_leases(operator)
        lapsed = {partition: lease for partition, lease in self._leases_of(operator) if partition not in live}
        scopes = (shard.scope.namespaces for shard in shards.values()) if self.namespaces.synced("") else ()
        listed = {name for scope in scopes if isinstance(scope, SomeNamespaces) for name in scope.names}
        missing = {name: absence for name in listed if (absence := Absence.of(self.namespaces.store.get(("", name))))}
        return Survey(operator, shards, live, lapsed=lapsed, missing=missing)

    def live_leases(self, operator: str) -> dict[Partition, Lease]:
        now, wall = time.monotonic(), datetime.now(UTC)
        live = {}
        for partition, lease in self._leases_of(operator):
            # On first sight even a long-dead holder has a whole duration to run. Until it moves, go by the clock.
            moved = self._first_pulses.setdefault(lease.name, lease.pulse) != lease.pulse
            if self.leases.sightings[lease.name].held(now) and (moved or lease.looks_held(wall)):
                live[partition] = lease
        return live

    async def write_status(self, shard: StoredObject, status: Json) -> bool:
        """Merge into just this version of a Shard. False means that it must be tried again."""
        patch = {"metadata": {"uid": shard.meta.uid, "resourceVersion": shard.meta.resource_version}, "status": status}
        send = self.client.patch(SHARD, shard.key, patch, self.leadership.check, status=True)
        try:
            await self.shard_objects.write(shard.key, send, quiet=False)
        except ApiError as error:
            if not error.outdated:
                log.warning("cannot write a Shard's status, will retry", shard=shard.meta.name, error=str(error))
            return False
        return True

    def _leases_of(self, operator: str) -> Iterator[tuple[Partition, Lease]]:
        for name, sighting in self.leases.sightings.items():
            if name.startswith(f"{operator}.") and (parsed := parse_lease_name(name)):
                yield parsed[1], sighting.lease

    def _changed(self, *_: object) -> None:
        self.revision += 1
        self._wakers.wake()
