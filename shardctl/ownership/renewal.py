"""Renews Leases on a thread and a connection of their own, so that a busy or briefly blocked event loop loses none.

If the loop stays blocked and another replica asks for a Lease, that Lease is left to expire.
"""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from shardctl.kube.client import Client
from shardctl.kube.transport import Transport
from shardctl.model.conditions import timestamp
from shardctl.model.errors import ApiError
from shardctl.model.lease import BLOCKED, LEASE, Lease, Timing
from shardctl.model.names import SYSTEM_NAMESPACE
from shardctl.model.objects import Json, pointer
from shardctl.ownership.held_lease import Annotations, HeldLease
from shardctl.tasks import background, wait
from shardctl.telemetry.logs import log

_BLOCKED_SECONDS = 10.0


def micro_time(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def as_holder(lease: Lease, *changes: tuple[str, object]) -> list[Json]:
    """A JSON patch of the spec that succeeds only in this holder's term, even if annotations have changed."""
    held = {"/metadata/uid": lease.uid, "/spec/holderIdentity": lease.holder, "/spec/leaseTransitions": lease.term}
    return [
        *({"op": "test", "path": path, "value": value} for path, value in held.items()),
        *({"op": "add", "path": f"/spec/{field}", "value": value} for field, value in changes),
    ]


def annotation_path(key: str) -> str:
    return pointer("metadata", "annotations", key)


def _renewal(lease: Lease, now: str, annotations: Annotations) -> list[Json]:
    """A patch that succeeds only on top of the previous renewal.

    So a delayed renewal overwrites nothing, and the patch fails on a Lease that was restored from a backup.
    """
    patch: list[Json] = [{"op": "test", "path": "/spec/renewTime", "value": micro_time(lease.renewed)}]
    patch += as_holder(lease, ("renewTime", now))
    changed = {key: value for key, value in annotations.items() if lease.annotations.get(key) != value}
    if changed and not lease.annotations:
        patch.append({"op": "add", "path": "/metadata/annotations", "value": {}})
    for key, value in changed.items():
        patch.append({"op": "add", "path": annotation_path(key), "value": value or ""})
        if value is None:
            patch.append({"op": "remove", "path": annotation_path(key)})
    return patch


class Renewer:
    def __init__(self, client: Client, timing: Timing) -> None:
        self._main = asyncio.get_running_loop()
        self._restore_detector = client.restore_detector
        self._source, self._access = client.transport.source, client.transport.access
        self._timing = timing
        self._started: concurrent.futures.Future[None] = concurrent.futures.Future()
        # When we sent the main loop a ping that it has not yet handled.
        self._pinged: tuple[float, datetime] | None = None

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
        lease, hurry = held_lease.lease, asyncio.Event()

        def renew_now() -> None:
            self._loop.call_soon_threadsafe(hurry.set)

        held_lease.hurry = renew_now
        self._loop.call_soon_threadsafe(lambda: self._tasks.create_task(self._keep(held_lease, lease, hurry)))

    async def _serve(self) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        # The timeout is half the deadline, so that a request which hangs leaves time for another. The transport must
        # not retry, because waiting for a Retry-After could cost us the Lease.
        transport = Transport(self._source, self._access, self._timing.deadline / 2, retries=False)
        self._client = Client(transport, "shardctl")
        async with contextlib.aclosing(transport), background() as self._tasks:
            self._started.set_result(None)
            await self._stop.wait()

    async def _keep(self, held_lease: HeldLease, lease: Lease, hurry: asyncio.Event) -> None:
        """Renew in a loop. `lease` is the Lease as the last response showed it."""
        sent = time.monotonic()
        in_doubt: set[str] = set()  # the renewTime of each later renewal that may have been persisted
        while True:
            await wait(hurry, sent + self._timing.retry - time.monotonic())
            if not held_lease.good:
                return
            sent, (serial, annotations) = time.monotonic(), held_lease.wanted
            blocked_since = self._blocked_since()
            if blocked_since and lease.stays_blocked and lease.asked_by:
                log.error("lease not renewed, as the event loop is blocked", lease=lease.name, asked_by=lease.asked_by)
                continue
            try:
                renewed = await self._renew(held_lease, lease, {**annotations, BLOCKED: blocked_since}, in_doubt)
            except ApiError as error:
                log.warning("lease not renewed, will retry", lease=lease.name, error=str(error))
                self._main.call_soon_threadsafe(held_lease.failed, error)
                continue
            if renewed is None:
                return
            lease, in_doubt = renewed, set()
            held_lease.renewed(sent)
            self._main.call_soon_threadsafe(held_lease.renewal_succeeded, lease, serial)

    def _blocked_since(self) -> str | None:
        """Since when the main event loop has been blocked, if it is. It cannot report that itself."""
        if (pinged := self._pinged) is None:
            self._pinged = time.monotonic(), datetime.now(UTC)
            self._main.call_soon_threadsafe(self._pong)
        return timestamp(pinged[1]) if pinged and time.monotonic() - pinged[0] >= _BLOCKED_SECONDS else None

    def _pong(self) -> None:
        self._pinged = None

    async def _renew(
        self, held_lease: HeldLease, lease: Lease, annotations: Annotations, in_doubt: set[str]
    ) -> Lease | None:
        """Renew once. None means that the Lease is lost."""
        key, now = (SYSTEM_NAMESPACE, lease.name), micro_time()
        in_doubt.add(now)
        try:
            return Lease.of(await self._client.patch(LEASE, key, _renewal(lease, now, annotations)))
        except ApiError as error:
            if error.status not in (404, 422):
                raise
            obj = await self._client.get(LEASE, key)
            live = Lease.of(obj) if obj else None
            if live and live.heartbeat == lease.heartbeat:
                raise  # none of the patch's tests failed, so an admission policy refused it
        if live is None or live.uid != lease.uid:
            self._main.call_soon_threadsafe(held_lease.saw, live)
            # Etcd may have been restored from a backup that predates the Lease.
            self._main.call_soon_threadsafe(self._restore_detector.restore_suspected)
        elif live.term > lease.term or (live.term == lease.term and live.holder != lease.holder):
            self._main.call_soon_threadsafe(held_lease.saw, live)
        elif live.term == lease.term and live.renewed and micro_time(live.renewed) in in_doubt:
            return await self._renew(held_lease, live, annotations, in_doubt)
        else:
            self._main.call_soon_threadsafe(self._restore_detector.restore_confirmed)
        return None
