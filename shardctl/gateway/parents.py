"""Find the primary objects that a write is about: its target's owners, or else all that could be its parent."""

import asyncio
import time
from dataclasses import replace

from cachetools import TTLCache

from shardctl.gateway.authorize import Parent, PossibleParents, Visibility, words_of
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.reviews import may_list
from shardctl.instance.trigger import ObjectKey
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError, BadInput, UnknownKind
from shardctl.model.fields import FieldSelector
from shardctl.model.objects import GroupKind, Key, Kind, Meta, StoredObject
from shardctl.model.shard import Partition
from shardctl.proxy.bodies import Reference
from shardctl.tasks import each

_CLAIM_SECONDS = 20.0  # how long a request waits for the claim of a new object
_POLL_SECONDS, _READ_SECONDS = 0.005, 0.5
_MAX_DEPTH = 8
_FORBIDDEN_SECONDS = 60.0  # before a get or a list that was forbidden is tried again


class Unreadable(ApiError):
    """The gateway may neither get nor list the object."""


def references_of(obj: StoredObject) -> list[Reference]:
    return [
        Reference(one.api_version, one.kind, one.name, one.uid, one.controller) for one in obj.meta.owner_references
    ]


class Parents:
    def __init__(self, partitions: HeldPartitions) -> None:
        self._partitions = partitions
        self._client = partitions.instance.client.limited
        self._primaries = {kind.group_kind: kind for kind in partitions.instance.kinds}
        self._forbidden: TTLCache[tuple[str, Kind, str], None] = TTLCache(4096, _FORBIDDEN_SECONDS)

    async def resolve(self, key: ObjectKey, uid: str = "", *, live_first: bool = False) -> Parent:
        """Find out whether a primary object is shown to the operator, hidden from it, or gone.

        This waits for a new object that is about to be claimed. If `uid` is given and another object now has the name,
        the result is gone. `live_first` asks the API server before it trusts the gateway's cache.
        """
        partitions, deadline, read_at = self._partitions, time.monotonic() + _CLAIM_SECONDS, 0.0
        while time.monotonic() < deadline:
            found = partitions.find(key) if partitions.leads and (read_at or not live_first) else None
            if found and uid in ("", found[1].obj.meta.uid):
                return Parent(key, Visibility.OURS)
            if time.monotonic() < read_at + _READ_SECONDS:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            asked_at = time.monotonic()
            live, read_at = await self._client.get(key.kind, key.namespaced_name), time.monotonic()
            deadline += read_at - asked_at  # the read may have waited because of --qps
            if live is None or uid not in ("", live.meta.uid):
                return Parent(key, Visibility.GONE)
            if message := self._explain_hidden(live):
                held = ", ".join(map(str, sorted(partitions.held))) or "no partition"
                message += f" This gateway, of {partitions.instance.shard_name}, holds {held}."
                return Parent(key, Visibility.HIDDEN, message)
        raise ApiError(503, "ServiceUnavailable", f"{key} is assigned here, and is not claimed yet. Try again.")

    async def ancestors(self, references: list[Reference], namespace: str, *, nearest: bool) -> list[Parent]:
        """The primary objects that these references lead to. With `nearest`, only by the shortest chains."""
        seen: set[str] = set()
        found: list[Parent] = []
        for _ in range(_MAX_DEPTH):
            seen |= {reference.uid for reference in references}
            kinds = {one: self._primaries.get(GroupKind.of(one.api_version, one.kind)) for one in references}
            for reference, kind in kinds.items():
                if kind and (namespace or not kind.namespaced):  # Kubernetes allows no other reference
                    key = ObjectKey(kind, namespace if kind.namespaced else "", reference.name)
                    parent = await self.resolve(key, reference.uid)
                    found.append(replace(parent, controller=bool(reference.controller)))
            others = [] if found and nearest else [reference for reference, kind in kinds.items() if not kind]
            owners = await each(others, lambda reference: self._references_of(reference, namespace))
            references = [one for theirs in owners for one in theirs if one.uid not in seen]
        return found

    async def possible_parents(self, targets: list[Meta], namespace: str) -> PossibleParents:
        """Find the possible parents of targets in one namespace. It lists live, as a cache may lag."""
        partitions, view = self._partitions, self._partitions.view
        scope = partitions.instance.namespaces()
        anywhere = not namespace or namespace not in scope
        words = {word for target in targets for word in words_of(target)}
        named = {name for name in partitions.namespaces.visible if name and name in words}
        living: list[StoredObject] = []
        unlisted = set()
        for kind in partitions.instance.kinds:
            places: list[str | None] = [None]
            if not await may_list(self._client, kind, None):
                unlisted |= {""} if not kind.namespaced else {"*"} if anywhere else set()
                near = sorted(({namespace} | named) - {""}) if kind.namespaced else []
                places = [name for name in near if await may_list(self._client, kind, name)]
                unlisted |= {name for name in near if name not in places}
            for place in places:
                living += (await self._client.snapshot(Query(kind, metadata_only=True), place))[0]
        ours = {**view.objects, **view.deleted} if partitions.leads else {}
        # An object whose claim or Lease is lost is still in the view, but may belong to another shard by now.
        for obj in living:
            if obj.meta.uid in ours and not partitions.find(ObjectKey.of(obj)):
                del ours[obj.meta.uid]
        hidden = [ObjectKey.of(obj) for obj in living if obj.meta.uid not in ours]
        return PossibleParents(list(ours.values()), hidden, unlisted, anywhere)

    async def look_up(self, kind: Kind, key: Key) -> StoredObject | None:
        """Read an object's metadata, by a get or a list. Many roles let an operator list a kind and not get it."""
        for verb in ("get", "list"):
            if (verb, kind, key[0]) in self._forbidden:
                continue
            try:
                if verb == "get":
                    return await self._client.get(kind, key, metadata_only=True)
                named = Query(kind, fields=FieldSelector.named(key[1]), metadata_only=True)
                return next(iter((await self._client.snapshot(named, key[0] or None))[0]), None)
            except ApiError as error:
                if error.status not in (403, 405):
                    raise
                self._forbidden[verb, kind, key[0]] = None
        where = f" in namespace {key[0]}" if key[0] else ""
        raise Unreadable(403, "Forbidden", f"Cannot get {kind.resource}{where}: the gateway must, to see who owns one.")

    async def _references_of(self, reference: Reference, namespace: str) -> list[Reference]:
        """The owner's own ownerReferences. An owner that the operator may not read is taken not to be its child."""
        try:
            kind = await self._kind_of(reference)
            if kind.namespaced and not namespace:
                return []
            owner = await self.look_up(kind, (namespace if kind.namespaced else "", reference.name))
        except (UnknownKind, Unreadable, BadInput):
            return []
        return references_of(owner) if owner and reference.uid in ("", owner.meta.uid) else []

    async def _kind_of(self, reference: Reference) -> Kind:
        if ".." in reference.api_version or reference.api_version.count("/") > 1 or not reference.api_version:
            raise UnknownKind(reference.kind)
        try:
            return await self._client.discovery.kind(reference.api_version, reference.kind)
        except UnknownKind:  # the reference may be older than its kind's present version
            return await self._client.discovery.preferred(GroupKind.of(reference.api_version, reference.kind))

    def _explain_hidden(self, live: StoredObject) -> str:
        """Say why the object is hidden. Returns "" if the operator process is shown it, or is about to be."""
        partitions, assigned, uid = self._partitions, self._partitions.assigned_to(live), live.meta.uid
        claim = live.meta.labels.get(partitions.instance.keys.claim)
        partition = Partition.parse(claim) if claim else assigned
        if partitions.leads and partitions.find(ObjectKey.of(live)) and uid in partitions.view.objects:
            return ""
        if claim is None and assigned is None:
            return f"{live} has no owner: no shard selects it."
        if partition not in partitions.held:
            return f"{live} is assigned to {assigned}." if claim is None else f"{live} belongs to {claim}."
        if partition != assigned:
            return f"{live} is leaving {claim}, for {assigned or 'no shard'}."
        if live.meta.namespace in partitions.namespaces.restricted:
            return f"{live} is hidden, as the operator is forbidden a kind in its namespace. See `shardctl status`."
        coming = partitions.needs_no_restart(live)
        return "" if coming and partitions.leads else f"{live} is shown to the operator once it has restarted or leads."
