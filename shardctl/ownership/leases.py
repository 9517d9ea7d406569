"""Observe, take, ask for and give up Leases."""

import asyncio
import contextlib
import math
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from importlib.metadata import version

from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Client, Query
from shardctl.kube.store import Change
from shardctl.kube.wire import Guard
from shardctl.model.errors import ApiError, ShardctlError
from shardctl.model.fields import FieldSelector, Term
from shardctl.model.lease import (
    ASKED_BY,
    BLOCKED,
    BULLETIN,
    DRAIN_SECONDS,
    GATEWAY_PROBLEMS,
    KINDS,
    LEASE,
    NOTED_IN,
    POD,
    PROBLEMS,
    REACH,
    RESERVED,
    TOO_DEEP,
    UNKNOWN_HOLDER,
    VERSION,
    Lease,
    ObservedLease,
    Pod,
    Timing,
    holder_pod,
    is_caretaker,
)
from shardctl.model.names import SYSTEM_NAMESPACE
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.objects import Json, StoredObject
from shardctl.model.shard import Shard
from shardctl.model.watch_scope import WatchScope
from shardctl.ownership.held_lease import HeldLease, Notes
from shardctl.ownership.renewal import Renewer, as_holder, micro_time, note_path
from shardctl.tasks import Wakers, each, wait
from shardctl.telemetry.logs import log


def new_identity(prefix: str = "") -> str:
    """`holder_pod` and the chart's fence read the pod's name from it. A pod's host name need not be that name."""
    pod = os.environ.get("POD_NAME", "").strip() or socket.gethostname()
    return f"{prefix}{pod}_{os.getpid()}_{secrets.token_hex(2)}"


def _own_pod(identity: str, home: str) -> Pod | None:
    """A pod that was given no POD_NAMESPACE is in its ServiceAccount's."""
    in_cluster = bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
    namespace, name = os.environ.get("POD_NAMESPACE", "").strip() or (home if in_cluster else ""), holder_pod(identity)
    return Pod(namespace, name) if namespace and name else None


def shard_notes(shard: Shard) -> dict[str, str | None]:
    """What a partition's Lease must remember of its Shard."""
    seconds = None if shard.drain_seconds is None else str(shard.drain_seconds)
    return {KINDS: " ".join(map(str, shard.kinds)), DRAIN_SECONDS: seconds}


def lease_query(name: str | None) -> Query:
    """RBAC that confines a team to its Leases by name allows a list or watch only with that name as its selector."""
    return Query(LEASE, fields=FieldSelector((Term("metadata.name", True, name),) if name else ()))


async def require_lease_rights(client: Client, name: str) -> None:
    """Fail, with nothing written, unless this Lease can be watched and taken."""
    try:
        await client.exists(lease_query(name), SYSTEM_NAMESPACE)
        await client.apply(LEASE, _manifest(name, {}), dry_run=True)
    except ApiError as error:
        if error.status == 404:
            raise ShardctlError(f"The namespace {SYSTEM_NAMESPACE} is missing. Run `shardctl install`.") from None
        if error.status == 403:
            raise ShardctlError(f"{error} It takes get, list, watch, create and patch on the Lease {name}.") from None
        raise


def _manifest(name: str, annotations: Notes) -> Json:
    metadata = {"namespace": SYSTEM_NAMESPACE, "name": name, "annotations": annotations}
    return {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": metadata}


class Leases:
    """One process's dealings with Leases, under one identity."""

    def __init__(self, client: Client, identity: str, timing: Timing, renewer: Renewer) -> None:
        self.identity = identity
        self.timing = timing
        self.sightings: dict[str, ObservedLease] = {}
        self._client = self._taking = client
        self._renewer = renewer
        self._held_leases: dict[str, HeldLease] = {}
        self._durations: dict[str, float] = {}  # of every Lease ever seen, deleted ones too
        self._barred: dict[str, float] = {}
        self._inherited: dict[str, WatchScope | None] = {}  # by our last try to take each Lease
        self._wakers = Wakers()
        self._version = version("shardctl")
        self._pod = _own_pod(identity, client.namespace)
        self._distrust_until = 0.0

    def follow(self, cache_group: CacheGroup, name: str | None = None) -> Cache:
        """Watch one Lease, or all of them."""

        def changed(change: Change) -> None:
            name, held_lease = change.obj.meta.name, self._held_leases.get(change.obj.meta.name)
            # The watch may lag, and still be showing an earlier Lease of this name.
            if held_lease and change.obj.meta.uid == held_lease.lease.uid:
                held_lease.saw(Lease.of(change.new) if change.new else None)
            self._sight(name, change.new)

        cache = Cache(cache_group, "leases", lease_query(name), changed)
        cache.cover(SomeNamespaces.of(SYSTEM_NAMESPACE))
        return cache

    def waking(self, event: asyncio.Event) -> contextlib.AbstractContextManager[asyncio.Event]:
        """Set `event` whenever a Lease changes hands, is asked for or gets a new note."""
        return self._wakers.including(event)

    def patience(self, name: str) -> float:
        """How long until it is worth looking at this Lease again."""
        sighting = self.sightings.get(name)
        left = sighting.expires - time.monotonic() if sighting else 0
        return min(left, self.timing.retry) if left > 0 else self.timing.retry

    async def try_take(self, name: str, notes: Notes, in_use: bool | Callable[[], Awaitable[bool]]) -> HeldLease | None:
        """Take the Lease if it is open to us. `in_use` says whether someone may be working under a missing one."""
        if time.monotonic() < max(self._barred.get(name, 0), self._distrust_until):
            return None
        sighting = self.sightings.get(name) or await self._refresh(name)
        if sighting is None:
            used = name in self._durations or (await in_use() if callable(in_use) else in_use)
            return await self._create(name, notes, used)
        if not sighting.open_to(self.identity, time.monotonic()):
            return None
        if is_caretaker(self.identity) and sighting.reservation(time.monotonic()):
            return None  # the next pod releases what must go, and its operator may be the webhook's only server
        lease = sighting.lease
        cleared = dict.fromkeys((ASKED_BY, BLOCKED, BULLETIN, GATEWAY_PROBLEMS, PROBLEMS, REACH, RESERVED, TOO_DEEP))
        metadata = {"annotations": {**cleared, **self._signed(notes, lease.term + 1)}}
        trusted = self._inherited[name] = self._trusted(lease)
        sent = time.monotonic()
        taken = await self._swap(lease, metadata, self._spec(self.identity, lease.term + 1, self.timing.duration))
        return self._begin(taken, trusted, sent) if taken else None

    async def acquire(self, name: str, notes: Notes, *, ask: bool, in_use: bool = True) -> HeldLease:
        """Wait for the Lease, through any outage. With `ask`, a live holder is asked to pass it on."""
        with self.waking(asyncio.Event()) as changed:
            while True:
                try:
                    if held_lease := await self.try_take(name, notes, in_use):
                        return held_lease
                    if ask and (sighting := self.sightings.get(name)):
                        await self.ask(sighting.lease)
                except ApiError as error:
                    log.warning("cannot take the lease, will retry", lease=name, error=str(error))
                await wait(changed, self.patience(name))

    async def ask(self, lease: Lease) -> None:
        """Ask the holder to drain and pass the Lease to us, unless someone has asked already."""
        if not lease.asked_by and lease.holder not in ("", UNKNOWN_HOLDER, self.identity):
            await self._swap(lease, {"annotations": {ASKED_BY: self.identity}}, {})

    async def withdraw(self, name: str) -> None:
        """Take back our ask, and free the Lease if it has been passed to us meanwhile."""
        while (sighting := self.sightings.get(name)) and sighting.lease.asked_by == self.identity:
            lease = sighting.lease  # taking a Lease clears the ask, so we have done no work under this one
            spec = {"holderIdentity": None} if lease.holder == self.identity else {}
            await self._swap(lease, {"annotations": {ASKED_BY: None}}, spec)

    async def leave(self, held_lease: HeldLease) -> None:
        """End a spell whose work has been cancelled: wait a little for its answers, then give up what is left of it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.timing.retry if held_lease.good else 0):
                await held_lease.writes.answered()
        if held_lease.good:
            await self.give_up(held_lease)
        elif held_lease.writes.can_land:
            self.let_expire(held_lease)

    async def give_up(self, held_lease: HeldLease) -> None:
        """Pass the Lease to whoever asked for it, or else free it. All work under it must have ended.

        While one of its writes can still land, it is left to expire.
        """
        lease = held_lease.lease
        if held_lease.writes.can_land:
            log.warning("a write may yet land, so the lease is left to expire", lease=lease.name)
            self.let_expire(held_lease)
            return
        held_lease.end()
        heir = lease.asked_by if lease.asked_by != self.identity else ""
        # The next holder starts at once, and trusts the claims wherever the note says.
        parting = held_lease.parting | ({REACH: held_lease.trusted.note} if held_lease.trusted else {})
        note = [{"op": "add", "path": note_path(key), "value": value} for key, value in parting.items()]
        patch = as_holder(lease, ("holderIdentity", heir), ("renewTime", micro_time())) + note
        if heir:  # who may have withdrawn since
            patch.append({"op": "test", "path": note_path(ASKED_BY), "value": heir})
        key, known = (SYSTEM_NAMESPACE, lease.name), self.sightings.get(lease.name)
        try:
            async with asyncio.timeout(self.timing.deadline / 2):
                try:
                    obj = await self._client.patch(LEASE, key, patch)
                except ApiError as error:
                    if error.status != 422 or not heir:
                        raise
                    obj = await self._client.patch(LEASE, key, as_holder(lease, ("holderIdentity", "")) + note)
            self._answered(lease.name, obj, known)
        except (ApiError, TimeoutError) as error:
            if not (isinstance(error, ApiError) and error.status in (404, 422)):
                log.warning("lease not freed, it will expire", lease=lease.name, error=str(error) or "timed out")

    def let_expire(self, held_lease: HeldLease) -> None:
        """Stop renewing, and leave everyone, ourselves too, to wait out a write that may still land."""
        held_lease.end()
        held_lease.writes.break_off()
        self._barred[held_lease.lease.name] = time.monotonic() + self.timing.duration

    @contextlib.contextmanager
    def only_under(self, guard: Guard) -> Iterator[None]:
        """While the block runs, taking a Lease or asking for one must pass `guard`. Giving one up need not."""
        unguarded, self._taking = self._taking, self._client.under(guard)
        try:
            yield
        finally:
            self._taking = unguarded

    def rewound(self) -> None:
        """The cluster has gone back in time. Others work on by what they knew, until they find out too."""
        self._distrust_until = time.monotonic() + self.timing.duration
        for held_lease in self._held_leases.values():
            held_lease.end("the cluster has gone back in time, as after a restore of etcd")

    async def renewed_since(self, moment: float) -> None:
        await each(self._held_leases.values(), lambda held_lease: held_lease.renewed_since(moment))

    def _trusted(self, lease: Lease) -> WatchScope | None:
        """Where claims can be trusted on taking this Lease: its reach note, unless this process wrote that note."""
        spell = self._held_leases.get(lease.name)
        if spell and (spell.lease.uid, spell.lease.term) == (lease.uid, lease.term):
            return spell.trusted
        if lease.holder == self.identity != lease.asked_by:  # we took it, and got no answer
            return self._inherited.get(lease.name)
        return lease.reach

    def _signed(self, notes: Notes, term: int) -> Notes:
        return {**notes, VERSION: self._version, POD: self._pod and self._pod.note, NOTED_IN: str(term)}

    async def _create(self, name: str, notes: Notes, in_use: bool) -> HeldLease | None:
        # A holder whose Lease was deleted works on until it finds out. A stand-in makes everyone wait for that.
        holder = UNKNOWN_HOLDER if in_use else self.identity
        spec = self._spec(holder, 1, max(self.timing.duration, self._durations.get(name, 0)))
        notes = {key: notes[key] for key in notes if key != REACH} if in_use else self._signed(notes, 1)
        annotations = {key: value for key, value in notes.items() if value is not None}
        sent = time.monotonic()
        created = await self._taking.apply_new(LEASE, _manifest(name, annotations) | {"spec": spec})
        if created is None:
            await self._refresh(name)
            return None
        self._answered(name, created, None)
        return None if in_use else self._begin(Lease.of(created), None, sent)

    async def _swap(self, lease: Lease, metadata: Json, spec: Json) -> Lease | None:
        """Change the Lease if it is still as we saw it."""
        patch = {"metadata": {**metadata, "uid": lease.uid, "resourceVersion": lease.version}, "spec": spec}
        known = self.sightings.get(lease.name)
        try:
            obj = await self._taking.patch(LEASE, (SYSTEM_NAMESPACE, lease.name), patch)
        except ApiError as error:
            if not error.outdated:
                raise
            await self._refresh(lease.name)
            return None
        self._answered(lease.name, obj, known)
        return Lease.of(obj)

    async def _refresh(self, name: str) -> ObservedLease | None:
        known = self.sightings.get(name)
        self._answered(name, await self._client.get(LEASE, (SYSTEM_NAMESPACE, name)), known)
        return self.sightings.get(name)

    def _answered(self, name: str, obj: StoredObject | None, known: ObservedLease | None) -> None:
        """Take an answer only if nothing was seen since `known`. The watch may be past it, and never comes back."""
        if self.sightings.get(name) is known:
            self._sight(name, obj)

    def _sight(self, name: str, obj: StoredObject | None) -> None:
        earlier = self.sightings.pop(name, None)
        if obj:
            self.sightings[name] = ObservedLease.after(earlier, Lease.of(obj), time.monotonic())
            self._durations[name] = self.sightings[name].lease.duration
        sighting = self.sightings.get(name)
        if _standing(earlier) != _standing(sighting):
            self._wakers.wake()

    def _begin(self, lease: Lease, trusted: WatchScope | None, sent: float) -> HeldLease:
        held_lease = self._held_leases[lease.name] = HeldLease(lease, trusted, sent, self.timing)
        self._renewer.keep(held_lease)
        return held_lease

    @staticmethod
    def _spec(holder: str, term: int, duration: float) -> Json:
        now = micro_time()
        return {
            "holderIdentity": holder,
            "leaseTransitions": term,
            "leaseDurationSeconds": math.ceil(duration),
            "acquireTime": now,
            "renewTime": now,
        }


def _standing(sighting: ObservedLease | None) -> object:
    """All of a Lease that a plain renewal leaves as it is."""
    return sighting and (sighting.lease.holder, sighting.lease.notes, sighting.held(time.monotonic()))


@contextlib.asynccontextmanager
async def open_leases(client: Client, identity: str, timing: Timing) -> AsyncIterator[Leases]:
    renewer = Renewer(client, timing)
    async with renewer.running():
        leases = Leases(client, identity, timing, renewer)
        with client.history.on_rewind(leases.rewound), client.history.checked_by(leases.renewed_since):
            yield leases
