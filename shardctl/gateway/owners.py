"""Whose an object is: a primary one by its claim, and any other by its chain of ownerReferences."""

import asyncio
import time
from dataclasses import dataclass
from enum import Enum, auto

import msgspec

from shardctl.gateway.share import Holding, Share
from shardctl.instance.owned import OwnedObject
from shardctl.instance.trigger import Slot
from shardctl.kube.client import Query
from shardctl.model import decoding
from shardctl.model.errors import ApiError, BadInput, UnknownKind
from shardctl.model.fields import FieldSelector, Term
from shardctl.model.objects import GroupKind, Key, Kind, StoredObject
from shardctl.model.shard import Partition
from shardctl.proxy.bodies import Reference
from shardctl.tasks import each

_CLAIM_SECONDS = 20.0  # how long a request waits for the claim of an object that is due here
_LOOK_SECONDS, _READ_SECONDS = 0.005, 0.5
_MAX_DEPTH = 8
_REMEMBERED_SECONDS = 60.0  # that a way of reading is forbidden


@dataclass(frozen=True)
class Ours:
    holding: Holding
    owned: OwnedObject


@dataclass(frozen=True)
class Theirs:
    why: str
    leaving: bool = False  # it has our claim still


class Nobody(Enum):
    GONE = auto()  # the owner does not exist, or none of several does
    NO_PRIMARY = auto()  # the chain ends without one


Standing = Ours | Theirs | Nobody


class Unreadable(ApiError):
    """The gateway may neither get nor list the object."""


class _Metadata(msgspec.Struct, rename="camel"):
    owner_references: list[Reference] = []


class _Object(msgspec.Struct):
    metadata: _Metadata


_OBJECT = msgspec.json.Decoder(_Object)


def references_of(obj: StoredObject) -> list[Reference]:
    return decoding.decode(_OBJECT, obj.raw, levels=4).metadata.owner_references if obj.meta.owner_references else []


class Owners:
    def __init__(self, share: Share) -> None:
        self._share = share
        self._client = share.state.client
        self._primaries = {kind.group_kind: kind for kind in share.state.kinds}
        self._forbidden: dict[tuple[str, Kind, str], float] = {}  # by verb, kind and namespace

    async def of_primary(self, slot: Slot, uid: str = "", *, live_first: bool = False) -> Standing:
        """An object that is due here and not yet claimed is waited for. With `uid`, a successor counts as gone."""
        deadline, read_at = time.monotonic() + _CLAIM_SECONDS, 0.0
        while time.monotonic() < deadline:
            found = None if live_first and not read_at else self._share.find(slot)
            if found and uid in ("", found[1].obj.meta.uid):
                return Ours(*found)
            if time.monotonic() < read_at + _READ_SECONDS:
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            live, read_at = await self._client.get(slot.kind, slot.key), time.monotonic()
            if live is None or uid not in ("", live.meta.uid):
                return Nobody.GONE
            if theirs := self._theirs(live):
                return theirs
        raise ApiError(503, "ServiceUnavailable", f"{slot} is due to this shard, which has yet to claim it. Try again.")

    async def nearest(self, references: list[Reference], namespace: str) -> list[tuple[Reference, Standing]] | Nobody:
        """The primary objects that the shortest chains from these references reach."""
        seen: set[str] = set()
        ended = Nobody.GONE if references else Nobody.NO_PRIMARY
        for _ in range(_MAX_DEPTH):
            seen |= {reference.uid for reference in references}
            if primary := [one for one in references if GroupKind.of(one.api_version, one.kind) in self._primaries]:
                standings = await each(primary, lambda reference: self._of_reference(reference, namespace))
                return list(zip(primary, standings, strict=True))
            above = await each(references, lambda reference: self._above(reference, namespace))
            ended = Nobody.NO_PRIMARY if [] in above else ended
            references = [one for found in above for one in found or () if one.uid not in seen]
            if not references:
                return ended
        return Nobody.NO_PRIMARY

    async def look_up(self, kind: Kind, key: Key) -> StoredObject | None:
        """Read an object's metadata, by a get or a list. Many roles let an operator list a kind and not get it."""
        now = time.monotonic()
        for verb in ("get", "list"):
            if now < self._forbidden.get((verb, kind, key[0]), 0):
                continue
            try:
                if verb == "get":
                    return await self._client.get(kind, key, metadata_only=True)
                named = Query(kind, fields=FieldSelector((Term("metadata.name", True, key[1]),)), metadata_only=True)
                return next(iter((await self._client.snapshot(named, key[0] or None))[0]), None)
            except ApiError as error:
                if error.status not in (403, 405):
                    raise
                self._forbidden[verb, kind, key[0]] = now + _REMEMBERED_SECONDS
        where = f" in namespace {key[0]}" if key[0] else ""
        raise Unreadable(403, "Forbidden", f"Cannot get {kind.resource}{where}: the gateway must, to see who owns one.")

    async def _of_reference(self, reference: Reference, namespace: str) -> Standing:
        kind = self._primaries[GroupKind.of(reference.api_version, reference.kind)]
        if kind.namespaced and not namespace:
            return Nobody.NO_PRIMARY  # Kubernetes allows no such reference
        return await self.of_primary(Slot(kind, namespace if kind.namespaced else "", reference.name), reference.uid)

    async def _above(self, reference: Reference, namespace: str) -> list[Reference] | None:
        """The owner's own references. None if it is gone. What the operator cannot read, it has not made."""
        try:
            kind = await self._kind_of(reference)
            if kind.namespaced and not namespace:
                return []
            owner = await self.look_up(kind, (namespace if kind.namespaced else "", reference.name))
        except (UnknownKind, Unreadable, BadInput):
            return []
        return references_of(owner) if owner and reference.uid in ("", owner.meta.uid) else None

    async def _kind_of(self, reference: Reference) -> Kind:
        if ".." in reference.api_version or reference.api_version.count("/") > 1 or not reference.api_version:
            raise UnknownKind(reference.kind)
        try:
            return await self._client.discovery.kind(reference.api_version, reference.kind)
        except UnknownKind:  # the reference may be older than its kind's present version
            return await self._client.discovery.preferred(GroupKind.of(reference.api_version, reference.kind))

    def _theirs(self, live: StoredObject) -> Theirs | None:
        """Who has the object. None if this instance is about to claim it."""
        share, due = self._share, self._share.due(live)
        claim = live.meta.labels.get(share.state.marks.claim)
        partition = Partition.parse(claim or "") or due
        if partition in share.missing:
            share.require_whole()
        if partition and partition in share.held:
            if partition == due and share.held[partition].open and claim in (None, str(due)):
                return None
            if claim == str(partition):
                return Theirs(f"{live} is leaving {claim}, for {due or 'no shard'}.", leaving=True)
        if claim is None:
            return Theirs(f"{live} is due to {due}." if due else f"{live} has no owner: no shard selects it.")
        holder = share.holder(partition) if partition and partition.shard == share.state.shard_name else ""
        return Theirs(f"{live} belongs to {claim}" + (f", which {holder} holds." if holder else "."))
