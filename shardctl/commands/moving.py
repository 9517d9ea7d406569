"""Relabel objects so that a shard gets them, and wait until it has."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import msgspec
import tenacity

from shardctl.commands.explanation import ownership_holds
from shardctl.commands.leases import read_leases
from shardctl.commands.lookup import find_object, find_served_kind, find_shard, narrowed
from shardctl.commands.offspring import Descendant, find_offspring
from shardctl.commands.reading import list_objects, namespace_labels, read_rosters
from shardctl.commands.rescoping import Advice, advise_move
from shardctl.commands.roster import Roster
from shardctl.commands.status import ObjectName
from shardctl.health.problems import Cause
from shardctl.kube.client import Client
from shardctl.model.assign import assign, judge
from shardctl.model.errors import ApiError, ShardctlError
from shardctl.model.labels import Selector
from shardctl.model.lease import lease_name
from shardctl.model.names import marks
from shardctl.model.objects import StoredObject
from shardctl.model.relabel import Impossible, LabelEdit, relabelled, smallest_change
from shardctl.model.shard import Partition, Shard
from shardctl.ownership.caretaker import query_for
from shardctl.ownership.claims import edit_metadata
from shardctl.tasks import each

MoveResult = Literal["planned", "moved", "unchanged", "deleted", "refused", "failed", "skipped"]


@dataclass(frozen=True)
class Selection:
    kind: str
    names: list[str]
    labels: Selector
    source: str | None
    namespace: str | None  # None is every namespace
    with_owned: bool = False


class Relabelling(msgspec.Struct):
    object: ObjectName
    source: str | None = msgspec.field(name="from")
    labels: LabelEdit
    outcome: MoveResult
    reason: str | None = None
    owner: ObjectName | None = None  # if it is taken along


class LeftBehind(msgspec.Struct):
    object: ObjectName
    owner: ObjectName
    claim: str | None


class Mover:
    """`left_behind` is what the objects own and do not take along. `advice` is for a move that labels cannot make."""

    def __init__(self, client: Client, roster: Roster, target: Shard, objects: list[StoredObject]) -> None:
        self.target = target
        self._client = client
        self._roster = roster
        self._survey = roster.survey()
        self._shards = list(roster.shards.values())
        self._objects = {ObjectName.of(obj): obj for obj in objects}
        self._generations: dict[ObjectName, int] = {}  # of the objects that are taken along
        self.moves = [self._plan(obj) for obj in objects]
        self.left_behind: list[LeftBehind] = []
        self.advice: Advice | None = None
        self.unseen: list[str] = []

    @classmethod
    async def prepare(cls, client: Client, selection: Selection, to: str, operator: str | None) -> "Mover":
        rosters, _ = await read_rosters(client)
        kind, serving = await find_served_kind(client, narrowed(rosters, operator), selection.kind)
        roster, name = find_shard(serving, to, lambda roster: roster.shards)
        shards = list(roster.shards.values())
        if selection.names:
            objects = await each(selection.names, lambda name: find_object(client, kind, name, selection.namespace))
        else:
            objects, _ = await client.snapshot(query_for(kind, shards, selection.labels), selection.namespace)
        chosen, source = objects, None
        if selection.source is not None:
            _, source = find_shard({roster.operator: roster}, selection.source, lambda roster: roster.names)
            chosen = [obj for obj in objects if _is_from(obj, source, roster)]
        mover = cls(client, roster, roster.shards[name], chosen)
        if objects:
            listing = await list_objects(client, roster.kinds, shards)
            mover.unseen = listing.refusals
            offspring = await find_offspring(client, marks(roster.operator), chosen, listing.objects)
            if source and selection.with_owned:
                # An earlier run may have moved an owner, and been interrupted before what that owns.
                arrived = [obj for obj in objects if mover._arrived(obj)]
                theirs = await find_offspring(client, marks(roster.operator), arrived, listing.objects)
                offspring += [one for one in theirs if _is_from(one.obj, source, roster)]
            mover._consider(offspring, take=selection.with_owned)
            await mover._advise(listing.objects)
        return mover

    def _consider(self, offspring: list[Descendant], *, take: bool) -> None:
        for obj, owner, generation in offspring:
            ref = ObjectName.of(obj)
            if ref in self._objects:
                continue
            if take:
                self._objects[ref], self._generations[ref] = obj, generation
                self.moves.append(msgspec.structs.replace(self._plan(obj), owner=ObjectName.of(owner)))
            elif judge(obj, self._shards).winner != self.target.name:
                self.left_behind.append(LeftBehind(ref, ObjectName.of(owner), self._roster.claim(obj)))

    async def _advise(self, everything: list[StoredObject]) -> None:
        refused = (self._objects[move.object] for move in self.with_outcome("refused"))
        if stuck := [obj for obj in refused if isinstance(smallest_change(obj, self.target, self._shards), Impossible)]:
            namespaces = await namespace_labels(self._client)
            self.advice = advise_move(self._roster, self.target.name, stuck, everything, namespaces)

    def with_outcome(self, *outcomes: MoveResult) -> list[Relabelling]:
        return [move for move in self.moves if move.outcome in outcomes]

    @property
    def abandoned(self) -> list[str]:
        """The claims that neither an instance nor a coordinator is there to remove."""
        holders = {self._roster.holder(self._objects[move.object]) for move in self.with_outcome("planned")}
        dead = sorted(str(holder) for holder in holders if holder and not self._survey.serving(holder))
        return dead if self._roster.coordinator is False else []

    async def confirm_target(self) -> None:
        """Refuse the moves to a partition that is not seen to renew its Lease. Its instance may have only just died."""
        roster = self._roster
        names = {lease_name(roster.operator, each): each for each in self.target.all_partitions if each in roster.live}
        reading = await read_leases(self._client, names, prove=names)
        roster.leases |= {
            partition: reading.leases[name] for name, partition in names.items() if name in reading.leases
        }
        roster.live -= {partition for name, partition in names.items() if name not in reading.live}
        self._survey = roster.survey()
        for move in self.with_outcome("planned"):
            again = self._plan(self._objects[move.object])
            move.outcome, move.reason = again.outcome, again.reason

    async def run(self, at_once: int, seconds: float, advance: Callable[[], None]) -> None:
        """After one failure no more are started, as the rest would most likely be stranded the same way."""
        failed = False

        async def run_one(move: Relabelling) -> None:
            nonlocal failed
            if failed:
                return
            try:
                move.outcome = await self._arrival(move.object, seconds) if await self._relabel(move) else "deleted"
                advance()
            except (ShardctlError, TimeoutError) as error:
                failed, move.outcome = True, "failed"
                move.reason = str(error) or f"Not there after {seconds:g} s. {await self._diagnose(move.object)}"

        # Owners go first. One that copies its labels down would otherwise change its children back.
        planned = self.with_outcome("planned")
        for generation in sorted({0, *self._generations.values()}):
            await each([it for it in planned if self._generations.get(it.object, 0) == generation], run_one, at_once)

    def _plan(self, obj: StoredObject) -> Relabelling:
        ref, claim = ObjectName.of(obj), self._roster.claim(obj)
        change = smallest_change(obj, self.target, self._shards)
        if isinstance(change, Impossible):
            return Relabelling(ref, claim, {}, "refused", f"No change of labels can move it: {change.reason}.")
        if not change and self._arrived(obj):
            return Relabelling(ref, claim, {}, "unchanged")
        due = assign(relabelled(obj, change), self._shards)
        if due and (remedy := self._why_idle(due)):
            reason = f"{due} has no live instance, so nobody would serve it. {remedy}"
            return Relabelling(ref, claim, change, "refused", reason)
        return Relabelling(ref, claim, change, "planned")

    def _why_idle(self, partition: Partition) -> str:
        """Empty if it has a live instance. Of a Lease that may not be read, only the coordinator can tell."""
        if partition in self._roster.unread:
            return self._roster.condition(partition.shard, Cause.NO_LIVE_INSTANCE)
        return "" if self._survey.serving(partition) else self._survey.how_to_serve(self.target)

    def _arrived(self, obj: StoredObject) -> bool:
        if self.target.unmanaged:
            return self._roster.claim(obj) is None
        return self._roster.holding_shard(obj) == self.target.name

    async def _relabel(self, move: Relabelling) -> bool:
        """False means that the object is gone."""
        obj: StoredObject | None = self._objects[move.object]
        while obj:
            change = smallest_change(obj, self.target, self._shards)
            if isinstance(change, Impossible):
                raise ShardctlError(f"It has changed, and now {change.reason}.")
            move.labels = change
            if done := await edit_metadata(self._client, obj, {"labels": change}, None) if change else obj:
                self._objects[move.object] = done
                return True
            obj = await self._reread(move.object)
        return False

    async def _arrival(self, ref: ObjectName, seconds: float) -> MoveResult:
        polling = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(lambda outcome: outcome == "planned")
            | tenacity.retry_if_exception(lambda error: isinstance(error, ApiError) and error.in_doubt),
            wait=tenacity.wait_exponential(0.02, max=0.5),
        )
        return await asyncio.wait_for(polling(self._look, ref), seconds)

    async def _look(self, ref: ObjectName) -> MoveResult:
        obj = await self._reread(ref)
        if obj is None:
            return "deleted"
        if judge(obj, self._shards).winner != self.target.name:
            raise ShardctlError("Something has changed it back. If a GitOps tool owns its labels, change them there.")
        return "moved" if self._arrived(obj) else "planned"

    async def _reread(self, ref: ObjectName) -> StoredObject | None:
        known = self._objects[ref]
        obj = await self._client.get(known.kind, known.key)
        if obj is None or obj.meta.uid != known.meta.uid:
            return None
        self._objects[ref] = obj
        return obj

    async def _diagnose(self, ref: ObjectName) -> str:
        try:
            roster = (await read_rosters(self._client))[0].get(self._roster.operator, self._roster)
        except ShardctlError as error:
            return str(error)
        obj = self._objects[ref]
        holds = ownership_holds(obj, roster.survey(), judge(obj, roster.shards.values()))
        return " ".join(f"{hold.message} {hold.remedy}" for hold in holds)


def _is_from(obj: StoredObject, shard: str, roster: Roster) -> bool:
    """An object's claim counts too, so that a second run waits for the objects that the first had relabelled."""
    return shard in (roster.holding_shard(obj), judge(obj, roster.shards.values()).winner)
