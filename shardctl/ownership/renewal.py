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
from shardctl.ownership.held_lease import HeldLease, Notes
from shardctl.tasks import background, wait
from shardctl.telemetry.logs import log

_BLOCKED_SECONDS = 10.0


def micro_time(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def as_holder(lease: Lease, *changes: tuple[str, object]) -> list[Json]:
    """A JSON patch of the spec that lands only while this very holder has it. An ask in between does not fail it."""
    held = {"/metadata/uid": lease.uid, "/spec/holderIdentity": lease.holder, "/spec/leaseTransitions": lease.term}
    return [
        *({"op": "test", "path": path, "value": value} for path, value in held.items()),
        *({"op": "add", "path": f"/spec/{field}", "value": value} for field, value in changes),
    ]


def note_path(key: str) -> str:
    return pointer("metadata", "annotations", key)


def _renewal(lease: Lease, now: str, notes: Notes) -> list[Json]:
    """It lands only on the renewal before it, so a late one undoes nothing, and a Lease from a backup refuses it."""
    patch: list[Json] = [{"op": "test", "path": "/spec/renewTime", "value": micro_time(lease.renewed)}]
    patch += as_holder(lease, ("renewTime", now))
    changed = {key: value for key, value in notes.items() if lease.notes.get(key) != value}
    if changed and not lease.notes:
        patch.append({"op": "add", "path": "/metadata/annotations", "value": {}})
    for key, value in changed.items():
        patch.append({"op": "add", "path": note_path(key), "value": value or ""})
        if value is None:
            patch.append({"op": "remove", "path": note_path(key)})
    return patch


class Renewer:
    def __init__(self, client: Client, timing: Timing) -> None:
        self._main = asyncio.get_running_loop()
        self._history = client.history
        self._source, self._access = client.transport.source, client.transport.access
        self._timing = timing
        self._started: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._called: tuple[float, datetime] | None = None  # the main loop, which has not answered yet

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
        # Half the deadline, so that one request which hangs leaves time for another. A pause that the server asks
        # for would cost the Lease, so the pace is ours.
        transport = Transport(self._source, self._access, self._timing.deadline / 2, retries=False)
        self._client = Client(transport, "shardctl")
        async with contextlib.aclosing(transport), background() as self._tasks:
            self._started.set_result(None)
            await self._stop.wait()

    async def _keep(self, held_lease: HeldLease, lease: Lease, hurry: asyncio.Event) -> None:
        """`lease` is as the last answer showed it."""
        sent = time.monotonic()
        unanswered: set[str] = set()  # the times in renewals that may have landed since
        while True:
            await wait(hurry, sent + self._timing.retry - time.monotonic())
            if not held_lease.good:
                return
            sent, (serial, notes) = time.monotonic(), held_lease.wanted
            blocked_since = self._blocked_since()
            if blocked_since and lease.stays_blocked and lease.asked_by:
                log.error("lease not renewed, as the event loop is blocked", lease=lease.name, asked_by=lease.asked_by)
                continue
            try:
                renewed = await self._renew(held_lease, lease, {**notes, BLOCKED: blocked_since}, unanswered)
            except ApiError as error:
                log.warning("lease not renewed, will retry", lease=lease.name, error=str(error))
                self._main.call_soon_threadsafe(held_lease.failed, error)
                continue
            if renewed is None:
                return
            lease, unanswered = renewed, set()
            held_lease.renewed(sent)
            self._main.call_soon_threadsafe(held_lease.answered, lease, serial)

    def _blocked_since(self) -> str | None:
        """A blocked event loop can report nothing, so this thread says it."""
        if (called := self._called) is None:
            self._called = time.monotonic(), datetime.now(UTC)
            self._main.call_soon_threadsafe(setattr, self, "_called", None)
        return timestamp(called[1]) if called and time.monotonic() - called[0] >= _BLOCKED_SECONDS else None

    async def _renew(self, held_lease: HeldLease, lease: Lease, notes: Notes, unanswered: set[str]) -> Lease | None:
        """None means that the Lease is lost."""
        key, now = (SYSTEM_NAMESPACE, lease.name), micro_time()
        unanswered.add(now)
        try:
            return Lease.of(await self._client.patch(LEASE, key, _renewal(lease, now, notes)))
        except ApiError as error:
            if error.status not in (404, 422):
                raise
            obj = await self._client.get(LEASE, key)
            live = Lease.of(obj) if obj else None
            if live and live.pulse == lease.pulse:
                raise  # no test has failed, so a policy has refused it
        if live is None or live.uid != lease.uid:
            self._main.call_soon_threadsafe(held_lease.saw, live)
            self._main.call_soon_threadsafe(self._history.doubted)  # a backup may be older than the Lease
        elif live.term > lease.term or (live.term == lease.term and live.holder != lease.holder):
            self._main.call_soon_threadsafe(held_lease.saw, live)
        elif live.term == lease.term and live.renewed and micro_time(live.renewed) in unanswered:
            return await self._renew(held_lease, live, notes, unanswered)
        else:
            self._main.call_soon_threadsafe(self._history.rewound)
        return None
