"""Renews Leases on a thread and a connection of their own, so that a busy or blocked event loop loses none."""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from shardctl.kube.client import Client
from shardctl.kube.transport import Transport
from shardctl.model.errors import ApiError
from shardctl.model.lease import LEASE, Lease, Timing
from shardctl.model.names import SYSTEM_NAMESPACE
from shardctl.model.objects import Json
from shardctl.ownership.held_lease import HeldLease
from shardctl.tasks import background
from shardctl.telemetry.logs import log


def micro_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def as_holder(lease: Lease, *changes: tuple[str, object]) -> list[Json]:
    """A JSON patch of the spec that lands only while this very holder has it. An ask in between does not fail it."""
    held = {"/metadata/uid": lease.uid, "/spec/holderIdentity": lease.holder, "/spec/leaseTransitions": lease.term}
    return [
        *({"op": "test", "path": path, "value": value} for path, value in held.items()),
        *({"op": "add", "path": f"/spec/{field}", "value": value} for field, value in changes),
    ]


class Renewer:
    def __init__(self, client: Client, timing: Timing) -> None:
        self._main = asyncio.get_running_loop()
        self._source, self._access = client.transport.source, client.transport.access
        self._timing = timing
        self._started: concurrent.futures.Future[None] = concurrent.futures.Future()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="lease-renewal", daemon=True)
        thread.start()
        self._started.result()
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._stop.set)
            await asyncio.to_thread(thread.join)

    def keep(self, held_lease: HeldLease) -> None:
        """Renew until the Lease is lost or given up."""
        self._loop.call_soon_threadsafe(lambda: self._tasks.create_task(self._keep(held_lease)))

    async def _serve(self) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        # Half the deadline, so that one request which hangs leaves time for another.
        transport = Transport(self._source, self._access, self._timing.deadline / 2)
        self._client = Client(transport, "shardctl")
        async with contextlib.aclosing(transport), background() as self._tasks:
            self._started.set_result(None)
            await self._stop.wait()

    async def _keep(self, held_lease: HeldLease) -> None:
        sent = time.monotonic()
        while True:
            await asyncio.sleep(sent + self._timing.retry - time.monotonic())
            if not held_lease.good:
                return
            sent = time.monotonic()
            try:
                await self._renew(held_lease, sent)
            except ApiError as error:
                if error.status in (404, 422):
                    self._main.call_soon_threadsafe(held_lease.end)
                    return
                log.warning("lease not renewed, will retry", lease=held_lease.lease.name, error=str(error))

    async def _renew(self, held_lease: HeldLease, sent: float) -> None:
        key = SYSTEM_NAMESPACE, held_lease.lease.name
        lease = Lease.of(await self._client.patch(LEASE, key, as_holder(held_lease.lease, ("renewTime", micro_time()))))
        held_lease.renewed(sent)
        self._main.call_soon_threadsafe(held_lease.saw, lease)
        notes = held_lease.notes
        if any(lease.notes.get(name) != value for name, value in notes.items()):
            await self._client.patch(LEASE, key, {"metadata": {"resourceVersion": lease.version, "annotations": notes}})
