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
from shardctl.kube.exchange import Guard
from shardctl.kube.store import Change
from shardctl.model.errors import ApiError, ShardctlError
from shardctl.model.fields import FieldSelector
from shardctl.model.lease import (
    ANNOTATED_IN_TERM,
    ASKED_BY,
    BLOCKED,
    DRAIN_SECONDS,
    GATEWAY_PROBLEMS,
    HEALTH_REPORT,
    KINDS,
    LEASE,
    POD,
    PROBLEMS,
    RESERVED,
    TOO_DEEP,
    UNKNOWN_HOLDER,
    VERSION,
    WATCH_SCOPE,
    Lease,
    ObservedLease,
    Pod,
    Timing,
    holder_pod,
    is_coordinator_or_command,
)
from shardctl.model.names import SYSTEM_NAMESPACE
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.objects import Json, StoredObject
from shardctl.model.shard import Shard
from shardctl.model.watch_scope import WatchScope
from shardctl.ownership.held_lease import Annotations, HeldLease
from shardctl.ownership.renewal import Renewer, annotation_path, as_holder, micro_time
from shardctl.tasks import Notifier, each, wait
from shardctl.telemetry.logs import log


def new_identity(prefix: str = "") -> str:
    """A unique holderIdentity. `holder_pod` and the chart's fence read the pod's name from it.

    POD_NAME comes first, because a pod's hostname can differ from its name.
    """
    pod = os.environ.get("POD_NAME", "").strip() or socket.gethostname()
    return f"{prefix}{pod}_{os.getpid()}_{secrets.token_hex(2)}"


def _own_pod(identity: str, default_namespace: str) -> Pod | None:
    """The pod that this process runs in. Without POD_NAMESPACE, its namespace is the ServiceAccount's."""
    in_cluster = bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
    namespace, name = (
        os.environ.get("POD_NAMESPACE", "").strip() or (default_namespace if in_cluster else ""),
        holder_pod(identity),
    )
    return Pod(namespace, name) if namespace and name else None


def shard_annotations(shard: Shard) -> dict[str, str | None]:
    """The annotations that let a partition's objects be found and drained after its Shard is deleted."""
    seconds = None if shard.drain_seconds is None else str(shard.drain_seconds)
    return {KINDS: " ".join(map(str, shard.kinds)), DRAIN_SECONDS: seconds}


def lease_query(name: str | None) -> Query:
    """A query for one Lease or for all. RBAC with resourceNames allows a list or watch only if it selects the name."""
    return Query(LEASE, fields=FieldSelector.named(name) if name else FieldSelector())


async def require_lease_permissions(client: Client, name: str) -> None:
    """Raise unless we have permission to watch and take this Lease. It writes nothing."""
    try:
        await client.exists(lease_query(name), SYSTEM_NAMESPACE)
        await client.apply(LEASE, _manifest(name, {}), dry_run=True)
    except ApiError as error:
        if error.status == 404:
            raise ShardctlError(f"The namespace {SYSTEM_NAMESPACE} is missing. Run `shardctl install`.") from None
        if error.status == 403:
            raise ShardctlError(
                f"{error} shardctl needs get, list, watch, create and patch on the Lease {name}."
            ) from None
        raise


def _manifest(name: str, annotations: Annotations) -> Json:
    metadata = {"namespace": SYSTEM_NAMESPACE, "name": name, "annotations": annotations}
    return {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": metadata}


class Leases:
    """The Leases that one process observes and holds, under one identity."""

    def __init__(self, client: Client, identity: str, timing: Timing, renewer: Renewer) -> None:
        self.identity = identity
        self.timing = timing
        self.observed_leases: dict[str, ObservedLease] = {}
        self._client = self._taking = client
        self._renewer = renewer
        self._held_leases: dict[str, HeldLease] = {}
        self._durations: dict[str, float] = {}  # of every Lease that we have seen, including deleted ones
        self._retake_after: dict[str, float] = {}
        # The trusted scope as of our last attempt to take each Lease.
        self._inherited: dict[str, WatchScope | None] = {}
        self._notifier = Notifier()
        self._version = version("shardctl")
        self._pod = _own_pod(identity, client.namespace)
        self._no_taking_until = 0.0

    def follow(self, cache_group: CacheGroup, name: str | None = None) -> Cache:
        """Watch one Lease, or all of them."""

        def changed(change: Change) -> None:
            name, held_lease = change.obj.meta.name, self._held_leases.get(change.obj.meta.name)
            # The watch may lag, and still be showing an earlier Lease of this name.
            if held_lease and change.obj.meta.uid == held_lease.lease.uid:
                held_lease.saw(Lease.of(change.new) if change.new else None)
            self._observe(name, change.new)

        cache = Cache(cache_group, "leases", lease_query(name), changed)
        cache.cover(SomeNamespaces.of(SYSTEM_NAMESPACE))
        return cache

    def notifying(self, event: asyncio.Event) -> contextlib.AbstractContextManager[asyncio.Event]:
        """Set `event` whenever a Lease's holder or annotations change."""
        return self._notifier.including(event)

    def seconds_until_check(self, name: str) -> float:
        """How many seconds to wait before checking this Lease again."""
        observed_lease = self.observed_leases.get(name)
        left = observed_lease.expires - time.monotonic() if observed_lease else 0
        return min(left, self.timing.retry) if left > 0 else self.timing.retry

    async def try_take(
        self, name: str, annotations: Annotations, in_use: bool | Callable[[], Awaitable[bool]]
    ) -> HeldLease | None:
        """Take the Lease if it is free, has expired or was passed to us.

        `in_use` says whether a former holder may still be working, in case the Lease does not exist.
        """
        if time.monotonic() < max(self._retake_after.get(name, 0), self._no_taking_until):
            return None
        observed_lease = self.observed_leases.get(name) or await self._refresh(name)
        if observed_lease is None:
            used = name in self._durations or (await in_use() if callable(in_use) else in_use)
            return await self._create(name, annotations, used)
        if not observed_lease.open_to(self.identity, time.monotonic()):
            return None
        if is_coordinator_or_command(self.identity) and observed_lease.reservation(time.monotonic()):
            # The Lease is reserved for a gateway's next pod, which releases the objects itself. Our writes could fail
            # anyway, because that pod's operator may be the only server of an admission webhook.
            return None
        lease = observed_lease.lease
        cleared = dict.fromkeys(
            (ASKED_BY, BLOCKED, HEALTH_REPORT, GATEWAY_PROBLEMS, PROBLEMS, WATCH_SCOPE, RESERVED, TOO_DEEP)
        )
        metadata = {"annotations": {**cleared, **self._with_holder_details(annotations, lease.term + 1)}}
        trusted = self._inherited[name] = self._trusted(lease)
        sent = time.monotonic()
        taken = await self._compare_and_swap(
            lease, metadata, self._spec(self.identity, lease.term + 1, self.timing.duration)
        )
        return self._begin(taken, trusted, sent) if taken else None

    async def acquire(self, name: str, annotations: Annotations, *, ask: bool, in_use: bool = True) -> HeldLease:
        """Wait for the Lease, retrying through any outage. With `ask`, ask a live holder to pass it to us."""
        with self.notifying(asyncio.Event()) as changed:
            while True:
                try:
                    if held_lease := await self.try_take(name, annotations, in_use):
                        return held_lease
                    if ask and (observed_lease := self.observed_leases.get(name)):
                        await self.ask(observed_lease.lease)
                except ApiError as error:
                    log.warning("cannot take the lease, will retry", lease=name, error=str(error))
                await wait(changed, self.seconds_until_check(name))

    async def ask(self, lease: Lease) -> None:
        """Ask the holder to drain and pass the Lease to us, unless someone has asked already."""
        if not lease.asked_by and lease.holder not in ("", UNKNOWN_HOLDER, self.identity):
            await self._compare_and_swap(lease, {"annotations": {ASKED_BY: self.identity}}, {})

    async def withdraw(self, name: str) -> None:
        """Withdraw our request for the Lease, and free the Lease if it has been passed to us meanwhile."""
        while (observed_lease := self.observed_leases.get(name)) and observed_lease.lease.asked_by == self.identity:
            lease = observed_lease.lease  # taking a Lease clears the request, so we have not worked under this Lease
            spec = {"holderIdentity": None} if lease.holder == self.identity else {}
            await self._compare_and_swap(lease, {"annotations": {ASKED_BY: None}}, spec)

    async def leave(self, held_lease: HeldLease) -> None:
        """End a term whose work has been cancelled. Wait briefly for pending writes, then give up the Lease."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.timing.retry if held_lease.good else 0):
                await held_lease.writes.wait_for_responses()
        if held_lease.good:
            await self.give_up(held_lease)
        elif held_lease.writes.may_be_persisted:
            self.let_expire(held_lease)

    async def give_up(self, held_lease: HeldLease) -> None:
        """Pass the Lease to whoever asked for it, or else free it. All work under it must have ended.

        If a write under the Lease can still be persisted, the Lease is left to expire instead.
        """
        lease = held_lease.lease
        if held_lease.writes.may_be_persisted:
            log.warning("a write may still be persisted, so the lease is left to expire", lease=lease.name)
            self.let_expire(held_lease)
            return
        held_lease.end()
        successor = lease.asked_by if lease.asked_by != self.identity else ""
        # The next holder starts at once and trusts the claims within the Lease's watch scope, so leave only the
        # scope that we trust.
        final_annotations = held_lease.final_annotations | (
            {WATCH_SCOPE: held_lease.trusted.annotation} if held_lease.trusted else {}
        )
        annotate = [
            {"op": "add", "path": annotation_path(key), "value": value} for key, value in final_annotations.items()
        ]
        patch = as_holder(lease, ("holderIdentity", successor), ("renewTime", micro_time())) + annotate
        if successor:  # the request may have been withdrawn since we saw it
            patch.append({"op": "test", "path": annotation_path(ASKED_BY), "value": successor})
        key, known = (SYSTEM_NAMESPACE, lease.name), self.observed_leases.get(lease.name)
        try:
            async with asyncio.timeout(self.timing.deadline / 2):
                try:
                    obj = await self._client.patch(LEASE, key, patch)
                except ApiError as error:
                    if error.status != 422 or not successor:
                        raise
                    obj = await self._client.patch(LEASE, key, as_holder(lease, ("holderIdentity", "")) + annotate)
            self._observe_response(lease.name, obj, known)
        except (ApiError, TimeoutError) as error:
            if not (isinstance(error, ApiError) and error.status in (404, 422)):
                log.warning("lease not freed, it will expire", lease=lease.name, error=str(error) or "timed out")

    def let_expire(self, held_lease: HeldLease) -> None:
        """Stop renewing, so that everyone, including us, waits until a pending write can no longer be persisted."""
        held_lease.end()
        held_lease.writes.abort()
        self._retake_after[held_lease.lease.name] = time.monotonic() + self.timing.duration

    @contextlib.contextmanager
    def only_under(self, guard: Guard) -> Iterator[None]:
        """While the block runs, taking a Lease or asking for one must pass `guard`. Giving one up need not."""
        unguarded, self._taking = self._taking, self._client.under(guard)
        try:
            yield
        finally:
            self._taking = unguarded

    def restore_confirmed(self) -> None:
        """Drop every Lease after a restore of etcd, and take none for one duration, while other holders find out."""
        self._no_taking_until = time.monotonic() + self.timing.duration
        for held_lease in self._held_leases.values():
            held_lease.end("the cluster has gone back in time, as after a restore of etcd")

    async def renewed_since(self, moment: float) -> None:
        await each(self._held_leases.values(), lambda held_lease: held_lease.renewed_since(moment))

    def _trusted(self, lease: Lease) -> WatchScope | None:
        """The scope in which claims can be trusted on taking this Lease.

        That is the watch scope on the Lease, unless this process wrote it. Our own scope may be so new that the
        coordinator is still removing claims within it.
        """
        earlier = self._held_leases.get(lease.name)
        if earlier and (earlier.lease.uid, earlier.lease.term) == (lease.uid, lease.term):
            return earlier.trusted
        if lease.holder == self.identity != lease.asked_by:  # we took the Lease, but the response was lost
            return self._inherited.get(lease.name)
        return lease.watch_scope

    def _with_holder_details(self, annotations: Annotations, term: int) -> Annotations:
        return {
            **annotations,
            VERSION: self._version,
            POD: self._pod and self._pod.annotation,
            ANNOTATED_IN_TERM: str(term),
        }

    async def _create(self, name: str, annotations: Annotations, in_use: bool) -> HeldLease | None:
        # A holder whose Lease was deleted keeps working until it notices. So the new Lease gets a placeholder holder,
        # and nobody can take it until it has expired.
        holder = UNKNOWN_HOLDER if in_use else self.identity
        spec = self._spec(holder, 1, max(self.timing.duration, self._durations.get(name, 0)))
        wanted = {**annotations, WATCH_SCOPE: None} if in_use else self._with_holder_details(annotations, 1)
        annotations = {key: value for key, value in wanted.items() if value is not None}
        sent = time.monotonic()
        created = await self._taking.apply_new(LEASE, _manifest(name, annotations) | {"spec": spec})
        if created is None:
            await self._refresh(name)
            return None
        self._observe_response(name, created, None)
        return None if in_use else self._begin(Lease.of(created), None, sent)

    async def _compare_and_swap(self, lease: Lease, metadata: Json, spec: Json) -> Lease | None:
        """Patch the Lease if it has not changed since we saw it. Return None if it has."""
        patch = {"metadata": {**metadata, "uid": lease.uid, "resourceVersion": lease.version}, "spec": spec}
        known = self.observed_leases.get(lease.name)
        try:
            obj = await self._taking.patch(LEASE, (SYSTEM_NAMESPACE, lease.name), patch)
        except ApiError as error:
            if not error.outdated:
                raise
            await self._refresh(lease.name)
            return None
        self._observe_response(lease.name, obj, known)
        return Lease.of(obj)

    async def _refresh(self, name: str) -> ObservedLease | None:
        known = self.observed_leases.get(name)
        self._observe_response(name, await self._client.get(LEASE, (SYSTEM_NAMESPACE, name)), known)
        return self.observed_leases.get(name)

    def _observe_response(self, name: str, obj: StoredObject | None, known: ObservedLease | None) -> None:
        """Record a response only if nothing was observed since `known`.

        Otherwise the response could replace a newer watch event, which the watch would not send again.
        """
        if self.observed_leases.get(name) is known:
            self._observe(name, obj)

    def _observe(self, name: str, obj: StoredObject | None) -> None:
        earlier = self.observed_leases.pop(name, None)
        if obj:
            self.observed_leases[name] = ObservedLease.after(earlier, Lease.of(obj), time.monotonic())
            self._durations[name] = self.observed_leases[name].lease.duration
        observed_lease = self.observed_leases.get(name)
        if _without_renewal(earlier) != _without_renewal(observed_lease):
            self._notifier.notify()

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


def _without_renewal(observed_lease: ObservedLease | None) -> object:
    """The parts of a Lease that an ordinary renewal does not change."""
    return observed_lease and (
        observed_lease.lease.holder,
        observed_lease.lease.annotations,
        observed_lease.held(time.monotonic()),
    )


@contextlib.asynccontextmanager
async def open_leases(client: Client, identity: str, timing: Timing) -> AsyncIterator[Leases]:
    renewer = Renewer(client, timing)
    async with renewer.running():
        leases = Leases(client, identity, timing, renewer)
        with (
            client.restore_detector.on_restore_confirmed(leases.restore_confirmed),
            client.restore_detector.checked_by(leases.renewed_since),
        ):
            yield leases
