"""What `remove` and `uninstall` will do, and the doing of it."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from shardctl.commands.freeing import open_freeing
from shardctl.commands.lookup import find_kind, find_shard, narrowed
from shardctl.commands.rbac_finalizer import kept_roles, let_go
from shardctl.commands.reading import Rosters, list_objects, namespace_labels, read_rosters
from shardctl.commands.rescoping import Advice, advise_removal
from shardctl.commands.roster import Listing, Roster, verdicts
from shardctl.commands.shard_edits import Instruction, ShardSource
from shardctl.commands.status import ObjectName
from shardctl.health.problems import some
from shardctl.kube.client import Client, Query
from shardctl.model.errors import ApiError, BadInput, ShardctlError
from shardctl.model.lease import LEASE, lease_name
from shardctl.model.names import DRAINING, SYSTEM_NAMESPACE, check_name, marks
from shardctl.model.objects import GroupKind, Json, Kind, StoredObject
from shardctl.model.shard import Partition
from shardctl.model.suggestions import did_you_mean
from shardctl.ownership.claims import edit_metadata
from shardctl.ownership.leases import require_lease_rights
from shardctl.tasks import each

Say = Callable[[str], None]


class Removed(msgspec.Struct):
    operator: str
    shard: str
    exists: bool  # false if only its Leases or claims were left
    instances: list[str]
    objects: int
    to: dict[str, int]
    unowned: int
    advice: Advice | None  # how to leave none unowned
    afterwards: list[Instruction]  # so that the Shard does not come back
    unfinalized: list[ObjectName]  # being deleted, and about to have no shard that could finalize them
    done: bool = False


class Uninstalled(msgspec.Struct):
    operator: str
    kinds: list[str]
    shards: list[str]
    leases: list[str]
    objects: int
    terminating: int
    unfinalized: list[ObjectName]  # those objects, which are being deleted and wait on the operator's finalizer
    roles: int | None  # Roles and RoleBindings with the coordinator's finalizer. None if they may not be listed
    done: bool = False


@dataclass
class Removal:
    summary: Removed
    _roster: Roster
    _kinds: list[Kind]
    _partitions: set[Partition]

    @classmethod
    async def prepare(cls, client: Client, typed: str, operator: str | None) -> "Removal":
        rosters, _ = await read_rosters(client)
        roster, name = await _find_removable(client, narrowed(rosters, operator), typed)
        listing = await _whole_listing(client, roster, roster.kinds)
        others = [shard for shard in roster.shards.values() if shard.name != name]
        theirs = [
            obj
            for obj, verdict in verdicts(listing.objects, roster.shards.values())
            if name in (roster.holding_shard(obj), verdict.winner)
        ]
        fates = list(verdicts(theirs, others))
        heirs = Counter(verdict.winner for _, verdict in fates if verdict.winner)
        orphans, advice = [obj for obj, verdict in fates if not verdict.winner], None
        if orphans and name in roster.shards:
            advice = advise_removal(roster, name, orphans, listing.objects, await namespace_labels(client))
        afterwards = ShardSource(roster.metadata[name]).after_deletion() if name in roster.metadata else []
        exists, instances = name in roster.shards or name in roster.broken, roster.survey().instances(name)
        to = dict(sorted(heirs.items()))
        unfinalized = _unfinalized([obj for obj, verdict in fates if not verdict.due], roster.operator)
        summary = Removed(
            roster.operator, name, exists, instances, len(theirs), to, len(orphans), advice, afterwards, unfinalized
        )
        partitions = {partition for partition in _partitions(roster, listing) if partition.shard == name}
        return cls(summary, roster, list(listing.seen), partitions)

    async def run(self, client: Client, seconds: float, say: Say) -> None:
        roster, name = self._roster, self.summary.shard
        await require_lease_rights(client, lease_name(roster.operator, Partition(name, 0)))
        external = [lease.drain_seconds for partition, lease in roster.leases.items() if partition.shard == name]
        external += [roster.shards[name].drain_seconds] if name in roster.shards else []
        async with open_freeing(client, roster, self._kinds, say) as freeing:
            await freeing.delete_shards([name])
            async with _within(seconds):
                await freeing.free(self._partitions)
                if any(drain is not None for drain in external):
                    await freeing.finish_draining()
        self.summary.done = True


@dataclass
class Uninstallation:
    summary: Uninstalled
    _roster: Roster
    _kinds: list[Kind]
    _skip_finalize: bool

    @classmethod
    async def prepare(
        cls, client: Client, operator: str, typed_kinds: Sequence[str], say: Say, *, skip_finalize: bool
    ) -> "Uninstallation":
        rosters, _ = await read_rosters(client)
        name = check_name("operator", operator.strip())
        if name not in rosters and not typed_kinds:
            raise BadInput(
                f"No operator {name} has a Shard or a Lease in this cluster.{did_you_mean(name, rosters)} "
                "If objects still carry its claims or finalizers, name their kind with --kind."
            )
        roster = rosters.get(name) or Roster(name, datetime.now(UTC))
        named = [(await find_kind(client, typed, rosters)).group_kind for typed in typed_kinds]
        listing = await _whole_listing(client, roster, [*roster.kinds, *named])
        if any(roster.survey().instances(shard) for shard in roster.names):
            # A pod that Helm has just uninstalled has lost its rights, so it could not free its Leases.
            async with open_freeing(client, roster, [], say) as freeing:
                await freeing.require_no_instance()
        roles = await _kept_roles_if_allowed(client, name)
        marked = [obj for obj in listing.objects if _unmarking(obj, name)]
        unfinalized = _unfinalized(marked, name)
        summary = Uninstalled(
            name,
            [str(kind.group_kind) for kind in listing.seen],
            sorted([*roster.shards, *roster.broken]),
            sorted(lease.name for lease in roster.leases.values()),
            len(marked),
            len(unfinalized),
            unfinalized,
            None if roles is None else len(roles),
        )
        return cls(summary, roster, list(listing.seen), skip_finalize)

    def require_finalized(self, unfinalized: list[ObjectName]) -> None:
        """Without the finalizer such an object goes at once, and its `finalize` hook never runs."""
        if unfinalized and not self._skip_finalize:
            raise ShardctlError(
                f"These objects are being deleted, and {self._roster.operator} has yet to finalize them: "
                f"{some(map(str, unfinalized), 20)}. They keep their finalizer. Run an instance of their shard until "
                "they have gone, and then run this again. To have them deleted with no `finalize` hook, so that "
                "whatever it would save or clean up is lost or left behind, give --skip-finalize."
            )

    async def run(self, client: Client, seconds: float, say: Say) -> None:
        roster, kinds = self._roster, [kind.group_kind for kind in self._kinds]
        await require_lease_rights(client, lease_name(roster.operator, Partition("any", 0)))
        async with _within(seconds):
            async with open_freeing(client, roster, self._kinds, say) as freeing:
                await freeing.require_no_instance()
                # While the Shards are still there, an instance can be started to finalize them.
                self.require_finalized(_unfinalized((await list_objects(client, kinds, [])).objects, roster.operator))
                await freeing.delete_shards(self.summary.shards)
                await freeing.free(_partitions(roster, await list_objects(client, kinds, [])))
                await freeing.finish_draining()
            await each((await list_objects(client, kinds, [])).objects, lambda obj: self._unmark(client, obj))
            await let_go(client, await _kept_roles_if_allowed(client, roster.operator) or [])
            # Last, as they are what tells a second run which kinds to look at.
            leases, _ = await client.snapshot(Query(LEASE, metadata_only=True), SYSTEM_NAMESPACE)
            ours = [obj for obj in leases if obj.meta.name.startswith(f"{roster.operator}.")]
            await each(ours, lambda obj: client.delete(LEASE, obj.key, uid=obj.meta.uid))
        self.summary.done = True

    async def _unmark(self, client: Client, listed: StoredObject) -> None:
        obj: StoredObject | None = listed
        while obj and (patch := _unmarking(obj, self._roster.operator)):
            if self._roster.holder(obj) or self._roster.claim(obj) == DRAINING:
                raise ShardctlError(f"{obj} has been claimed again. Stop every instance, and run this again.")
            self.require_finalized(_unfinalized([obj], self._roster.operator))
            if await edit_metadata(client, obj, patch, None):
                return
            obj = await client.get(obj.kind, obj.key)


async def _find_removable(client: Client, rosters: Rosters, typed: str) -> tuple[Roster, str]:
    with contextlib.suppress(BadInput):
        return find_shard(rosters, typed, lambda roster: roster.names)
    # After a restore from a backup, claims may be all that is left of a shard.
    names = {}
    for operator, roster in rosters.items():
        holders = map(roster.holder, (await list_objects(client, roster.kinds, [])).objects)
        names[operator] = roster.names | {holder.shard for holder in holders if holder}
    return find_shard(rosters, typed, lambda roster: names[roster.operator])


async def _kept_roles_if_allowed(client: Client, operator: str) -> list[StoredObject] | None:
    try:
        return await kept_roles(client, operator)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


def _unfinalized(objects: list[StoredObject], operator: str) -> list[ObjectName]:
    finalizer = marks(operator).finalizer
    return [ObjectName.of(obj) for obj in objects if obj.meta.deletion_timestamp and finalizer in obj.meta.finalizers]


def _unmarking(obj: StoredObject, operator: str) -> Json:
    """The change of metadata that takes away all that shardctl wrote for the operator."""
    names, meta = marks(operator), obj.meta
    patch: Json = {}
    if names.claim in meta.labels:
        patch["labels"] = {names.claim: None}
    if notes := meta.annotations.keys() & {names.restamp, names.drain_seconds, names.kinds}:
        patch["annotations"] = dict.fromkeys(notes)
    if names.finalizer in meta.finalizers:
        patch["finalizers"] = [name for name in meta.finalizers if name != names.finalizer]
    return patch


def _partitions(roster: Roster, listing: Listing) -> set[Partition]:
    declared = {partition for shard in roster.shards.values() for partition in shard.all_partitions}
    return declared.union(roster.leases, filter(None, map(roster.holder, listing.objects)))


async def _whole_listing(client: Client, roster: Roster, kinds: list[GroupKind]) -> Listing:
    listing = await list_objects(client, kinds, roster.shards.values())
    if listing.refusals or roster.unread:
        raise ShardctlError(
            f"You may not list all the objects and Leases of {roster.operator}, so some could be left claimed. "
            "Nothing was changed. Run this as an administrator."
        )
    return listing


@contextlib.asynccontextmanager
async def _within(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise ShardctlError(
            f"Not finished after {seconds:g} s. `shardctl status` shows what holds it up. Run this again to go on."
        ) from None
