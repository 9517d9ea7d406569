"""`shardctl move`: relabel objects so that they are assigned to a shard, and wait until it has claimed them."""

import asyncio
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import msgspec
import tenacity

from shardctl.commands.explanation import ownership_problems
from shardctl.commands.lookup import find_object, find_served_kind, find_shard, select_operator
from shardctl.commands.owner_chains import Descendant, find_descendants
from shardctl.commands.reading import list_objects, namespace_labels, read_leases, read_operators
from shardctl.commands.rescoping import Advice, advise_move
from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import Cause, ObjectName
from shardctl.health.shard_problems import how_to_serve
from shardctl.kube.client import Client
from shardctl.model.assign import assign, judge
from shardctl.model.errors import ApiError, ShardctlError
from shardctl.model.labels import Selector
from shardctl.model.lease import lease_name
from shardctl.model.names import keys_of
from shardctl.model.objects import StoredObject
from shardctl.model.relabel import Impossible, LabelEdit, relabelled, smallest_change
from shardctl.model.shard import Partition, Shard
from shardctl.ownership.claims import edit_metadata
from shardctl.ownership.sweep import query_for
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


class ObjectMove(msgspec.Struct):
    object: ObjectName
    source: str | None = msgspec.field(name="from")
    labels: LabelEdit
    outcome: MoveResult
    reason: str | None = None
    owner: ObjectName | None = None  # set if the object moves only because of --with-owned


class LeftBehind(msgspec.Struct):
    object: ObjectName
    owner: ObjectName
    claim: str | None


class Mover:
    """Plans a move in `prepare`, and carries it out in `run`."""

    def __init__(self, client: Client, state: OperatorState, target: Shard, objects: list[StoredObject]) -> None:
        self.target = target
        self._client = client
        self._state = state
        self._shards = list(state.shards.values())
        self._objects = {ObjectName.of(obj): obj for obj in objects}
        self._depths: dict[ObjectName, int] = {}  # how far below a selected object each owned one is
        self.moves = [self._plan(obj) for obj in objects]
        self.left_behind: list[LeftBehind] = []  # owned objects that stay in their shard
        self.advice: Advice | None = None  # the edits to Shards that are needed, if labels alone are not enough
        self.unseen: list[str] = []

    @classmethod
    async def prepare(cls, client: Client, selection: Selection, to: str, operator: str | None) -> "Mover":
        operators, _ = await read_operators(client)
        kind, serving = await find_served_kind(client, select_operator(operators, operator), selection.kind)
        state, name = find_shard(serving, to, lambda state: state.shards)
        shards = list(state.shards.values())
        if selection.names:
            objects = await each(selection.names, lambda name: find_object(client, kind, name, selection.namespace))
        else:
            objects, _ = await client.snapshot(query_for(kind, shards, selection.labels), selection.namespace)
        chosen, source = objects, None
        if selection.source is not None:
            _, source = find_shard({state.operator: state}, selection.source, lambda state: state.shard_names)
            chosen = [obj for obj in objects if _is_from(obj, source, state)]
        mover = cls(client, state, state.shards[name], chosen)
        if objects:
            listing = await list_objects(client, state.kinds, shards)
            mover.unseen = listing.refusals
            descendants = await find_descendants(client, keys_of(state.operator), chosen, listing.objects)
            if source and selection.with_owned:
                # An earlier run may have moved an owner, and been interrupted before it moved the owned objects.
                arrived = [obj for obj in objects if mover._arrived(obj)]
                theirs = await find_descendants(client, keys_of(state.operator), arrived, listing.objects)
                descendants += [one for one in theirs if _is_from(one.obj, source, state)]
            mover._add_descendants(descendants, take=selection.with_owned)
            await mover._advise(listing.objects)
        return mover

    def _add_descendants(self, descendants: list[Descendant], *, take: bool) -> None:
        for obj, owner, depth in descendants:
            ref = ObjectName.of(obj)
            if ref in self._objects:
                continue
            if take:
                self._objects[ref], self._depths[ref] = obj, depth
                self.moves.append(msgspec.structs.replace(self._plan(obj), owner=ObjectName.of(owner)))
            elif judge(obj, self._shards).winner != self.target.name:
                self.left_behind.append(LeftBehind(ref, ObjectName.of(owner), self._state.claim(obj)))

    async def _advise(self, everything: list[StoredObject]) -> None:
        refused = (self._objects[move.object] for move in self.with_outcome("refused"))
        if stuck := [obj for obj in refused if isinstance(smallest_change(obj, self.target, self._shards), Impossible)]:
            namespaces = await namespace_labels(self._client)
            self.advice = advise_move(self._state, self.target.name, stuck, everything, namespaces)

    def with_outcome(self, *outcomes: MoveResult) -> list[ObjectMove]:
        return [move for move in self.moves if move.outcome in outcomes]

    @property
    def dead_claims(self) -> list[str]:
        """The claims that nothing can remove, because their instance is dead and no coordinator runs."""
        holders = {self._state.claimed_by(self._objects[move.object]) for move in self.with_outcome("planned")}
        dead = sorted(str(holder) for holder in holders if holder and not self._state.is_served(holder))
        return dead if self._state.coordinator is False else []

    async def confirm_target(self) -> None:
        """Wait for a renewal of each target Lease, and refuse the moves to a partition whose instance has died."""
        state = self._state
        names = {lease_name(state.operator, each): each for each in self.target.all_partitions if each in state.live}
        reading = await read_leases(self._client, names, prove=names)
        reread = {partition: reading.leases[name] for name, partition in names.items() if name in reading.leases}
        dead = {partition for name, partition in names.items() if name not in reading.live}
        self._state = dataclasses.replace(state, leases={**state.leases, **reread}, live=state.live - dead)
        for move in self.with_outcome("planned"):
            again = self._plan(self._objects[move.object])
            move.outcome, move.reason = again.outcome, again.reason

    async def run(self, at_once: int, seconds: float, advance: Callable[[], None]) -> None:
        """After one failure no more moves are started, because they would most likely get stuck in the same way."""
        failed = False

        async def run_one(move: ObjectMove) -> None:
            nonlocal failed
            if failed:
                return
            try:
                move.outcome = await self._arrival(move.object, seconds) if await self._relabel(move) else "deleted"
                advance()
            except (ShardctlError, TimeoutError) as error:
                failed, move.outcome = True, "failed"
                move.reason = str(error) or f"Not there after {seconds:g} s. {await self._diagnose(move.object)}"

        # Owners go first. An owner that copies its labels to its children would otherwise change them back.
        planned = self.with_outcome("planned")
        for depth in sorted({0, *self._depths.values()}):
            await each([move for move in planned if self._depths.get(move.object, 0) == depth], run_one, at_once)

    def _plan(self, obj: StoredObject) -> ObjectMove:
        ref, claim = ObjectName.of(obj), self._state.claim(obj)
        change = smallest_change(obj, self.target, self._shards)
        if isinstance(change, Impossible):
            return ObjectMove(ref, claim, {}, "refused", f"No change of labels can move it: {change.reason}.")
        if not change and self._arrived(obj):
            return ObjectMove(ref, claim, {}, "unchanged")
        assigned = assign(relabelled(obj, change), self._shards)
        if assigned and (remedy := self._why_unserved(assigned)):
            reason = f"{assigned} has no live instance, so nobody would serve it. {remedy}"
            return ObjectMove(ref, claim, change, "refused", reason)
        return ObjectMove(ref, claim, change, "planned")

    def _why_unserved(self, partition: Partition) -> str:
        """Empty if the partition has a live instance. If its Lease is unreadable, the Shard's condition decides."""
        if partition in self._state.unreadable:
            return self._state.condition(partition.shard, Cause.NO_LIVE_INSTANCE)
        return "" if self._state.is_served(partition) else how_to_serve(self._state, self.target)

    def _arrived(self, obj: StoredObject) -> bool:
        if self.target.unmanaged:
            return self._state.claim(obj) is None
        return self._state.claiming_shard(obj) == self.target.name

    async def _relabel(self, move: ObjectMove) -> bool:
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
        return await asyncio.wait_for(polling(self._progress, ref), seconds)

    async def _progress(self, ref: ObjectName) -> MoveResult:
        obj = await self._reread(ref)
        if obj is None:
            return "deleted"
        if judge(obj, self._shards).winner != self.target.name:
            raise ShardctlError("Something has changed its labels back. If a GitOps tool owns them, change them there.")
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
            state = (await read_operators(self._client))[0].get(self._state.operator, self._state)
        except ShardctlError as error:
            return str(error)
        obj = self._objects[ref]
        problems = ownership_problems(obj, state, judge(obj, state.shards.values()))
        return " ".join(map(str, problems))


def _is_from(obj: StoredObject, shard: str, state: OperatorState) -> bool:
    """An object's claim counts too, so that a second run waits for the objects that the first had relabelled."""
    return shard in (state.claiming_shard(obj), judge(obj, state.shards.values()).winner)
