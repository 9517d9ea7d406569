"""Read the Leases, as far as the caller's permissions go, and find out whose holders are alive."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from shardctl.commands.liveness import Clocks, is_alive
from shardctl.kube.client import Client, Query
from shardctl.model.errors import ApiError
from shardctl.model.lease import LEASE, Lease
from shardctl.model.names import SYSTEM_NAMESPACE
from shardctl.model.objects import StoredObject
from shardctl.tasks import each

_POLL_SECONDS = 0.25


@dataclass
class LeaseReading:
    now: datetime  # by the API server's clock
    leases: dict[str, Lease]  # held or not
    live: set[str]
    unread: set[str]


async def read_leases(client: Client, expected: Collection[str], prove: Collection[str] = ()) -> LeaseReading:
    """All the Leases, or the `expected` ones if they may not be listed. Those in `prove` must be seen to be renewed."""
    clocks = Clocks(server=await client.server_time(), local=datetime.now(UTC))
    pending, unread = await _read(client, expected)
    first = {name: Lease.of(obj) for name, obj in pending.items()}
    reading, began, watched = LeaseReading(clocks.server, dict(first), set(), unread), time.monotonic(), 0.0
    while True:
        alive = {
            name: is_alive(first[name], obj, clocks, watched, prove=name in prove) for name, obj in pending.items()
        }
        reading.live.update(name for name in alive if alive[name])
        if not (doubted := [name for name in alive if alive[name] is None]):
            return reading
        await asyncio.sleep(_POLL_SECONDS)
        watched = time.monotonic() - began
        latest, _ = await _read(client, doubted)
        pending = {name: latest[name] for name in doubted if name in latest}
        reading.leases |= {name: Lease.of(obj) for name, obj in pending.items()}


async def _read(client: Client, expected: Collection[str]) -> tuple[dict[str, StoredObject], set[str]]:
    unread = set()

    async def read(name: str) -> StoredObject | None:
        try:
            return await client.get(LEASE, (SYSTEM_NAMESPACE, name))
        except ApiError as error:
            if error.status != 403:
                raise
            unread.add(name)
            return None

    try:
        found, _ = await client.snapshot(Query(LEASE), SYSTEM_NAMESPACE)
    except ApiError as error:
        if error.status != 403:
            raise
        found = [obj for obj in await each(expected, read) if obj]  # a team may read its own by name
    return {obj.meta.name: obj for obj in found}, unread
