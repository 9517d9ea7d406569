"""Plan `shardctl move`: which objects go to the shard, and the smallest change of labels that takes them there."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec

from shardctl.commands.listing import Listing, verdicts
from shardctl.commands.lookup import find_object, find_served_kind, find_shard, select_operator
from shardctl.commands.owner_chains import Descendant, find_descendants
from shardctl.commands.reading import list_objects, namespace_labels, read_leases, read_operators
from shardctl.commands.references import SplitReference, newly_split, split_references
from shardctl.commands.rescoping import Advice, advise_move
from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import Cause, ObjectName
from shardctl.health.shard_problems import how_to_serve
from shardctl.kube.client import Client
from shardctl.model.assign import judge, judge_by_scope, owners_among
from shardctl.model.labels import Selector
from shardctl.model.lease import lease_name
from shardctl.model.names import keys_of
from shardctl.model.objects import StoredObject
from shardctl.model.relabel import Impossible, LabelEdit, relabelled, smallest_change
from shardctl.model.shard import Partition, Shard
from shardctl.ownership.shards import query_for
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
    with_related: bool = False


class ObjectMove(msgspec.Struct):
    object: ObjectName
    source: str | None = msgspec.field(name="from")
    labels: LabelEdit
    outcome: MoveResult
    reason: str | None = None
    owner: ObjectName | None = None  # set if the object moves only because its owner does


class LeftBehind(msgspec.Struct):
    object: ObjectName
    owner: ObjectName
    claim: str | None


class MovePlan:
    def __init__(self, client: Client, state: OperatorState, target: Shard, listing: Listing) -> None:
        self.target = target
        self._client = client
        self.state = state
        self.shards = list(state.shards.values())
        self.objects = {ObjectName.of(obj): obj for obj in listing.objects}
        self._other_kinds = listing.other_kinds
        self._verdicts = {ObjectName.of(obj): verdict for obj, verdict in verdicts(listing.objects, self.shards)}
        self._moves: dict[ObjectName, ObjectMove] = {}
        self.depths: dict[ObjectName, int] = {}  # how far below a selected object each owned one is
        self.left_behind: list[LeftBehind] = []  # owned objects that stay in their shard
        self.split_references: list[SplitReference] = []  # those that the move would cause
        self.advice: Advice | None = None  # the edits to Shards that are needed, if labels alone are not enough
        self.unseen = listing.refusals

    @property
    def moves(self) -> list[ObjectMove]:
        return list(self._moves.values())

    @classmethod
    async def prepare(cls, client: Client, selection: Selection, to: str, operator: str | None) -> "MovePlan":
        operators, _ = await read_operators(client)
        kind, serving = await find_served_kind(client, select_operator(operators, operator), selection.kind)
        state, name = find_shard(serving, to, lambda state: state.shards)
        shards = list(state.shards.values())
        if selection.names:
            objects = await each(selection.names, lambda name: find_object(client, kind, name, selection.namespace))
        else:
            objects, _ = await client.snapshot(query_for(kind, shards, selection.labels), selection.namespace)
        source = None
        if selection.source is not None:
            _, source = find_shard({state.operator: state}, selection.source, lambda state: state.shard_names)
        listing = await list_objects(
            client, state.kinds if objects else (), shards, references=state.may_split_references
        )
        listing.objects = list({ObjectName.of(obj): obj for obj in (*objects, *listing.objects)}.values())
        plan = cls(client, state, state.shards[name], listing)
        chosen = [obj for obj in objects if source is None or plan._is_from(obj, source)]
        while True:
            plan._choose(chosen)
            descendants = await find_descendants(client, keys_of(state.operator), chosen, listing.objects)
            if source and selection.with_owned:
                # An earlier run may have moved an owner, and been interrupted before it moved the owned objects.
                arrived = [obj for obj in objects if plan.arrived(obj)]
                theirs = await find_descendants(client, keys_of(state.operator), arrived, listing.objects)
                descendants += [one for one in theirs if plan._is_from(one.obj, source)]
            plan._add_descendants(descendants, take=selection.with_owned)
            if not (chosen := plan._find_related()) or not selection.with_related:
                break
        await plan._advise(listing.objects)
        return plan

    def _choose(self, chosen: list[StoredObject]) -> None:
        """Owners are planned first, because a follower can move only with its root."""
        for ref in sorted(map(ObjectName.of, chosen), key=lambda ref: self._verdicts[ref].depth):
            self.depths[ref], self._moves[ref] = self._verdicts[ref].depth, self._plan(ref)

    def _add_descendants(self, descendants: list[Descendant], *, take: bool) -> None:
        for obj, owner, depth in descendants:
            ref = ObjectName.of(obj)
            if ref in self._moves:
                continue
            root = self._verdicts[ref].root
            if take or (root and ObjectName.of(root) in self._moves):
                self.depths[ref] = depth
                self._moves[ref] = msgspec.structs.replace(self._plan(ref), owner=ObjectName.of(owner))
            elif self._verdicts[ref].winner != self.target.name:
                self.left_behind.append(LeftBehind(ref, ObjectName.of(owner), self.state.claim(obj)))
        self.left_behind = [left for left in self.left_behind if left.object not in self._moves]

    def _find_related(self) -> list[StoredObject]:
        """Find the references that the planned moves would split, and return what must move too to keep them whole."""
        moved = [
            relabelled(obj, self._moves[ref].labels) if ref in self._moves else obj for ref, obj in self.objects.items()
        ]
        before, after = (
            split_references(self.state, list(verdicts(objects, self.shards)), self._other_kinds)
            for objects in (self.objects.values(), moved)
        )
        self.split_references = newly_split(before, after)
        ends = (end for split in self.split_references for end in split.ends)
        roots = {ObjectName.of(self._verdicts[end].root or self.objects[end]) for end in ends}
        return [self.objects[ref] for ref in sorted(roots - self._moves.keys())]

    def _is_from(self, obj: StoredObject, shard: str) -> bool:
        """An object's claim counts too, so that a second run waits for the objects that the first had relabelled."""
        return shard in (self.state.claiming_shard(obj), self._verdicts[ObjectName.of(obj)].winner)

    async def _advise(self, everything: list[StoredObject]) -> None:
        refused = (
            self.objects[move.object] for move in self.with_outcome("refused") if self.goes_by_labels(move.object)
        )
        if stuck := [obj for obj in refused if isinstance(smallest_change(obj, self.target, self.shards), Impossible)]:
            namespaces = await namespace_labels(self._client)
            self.advice = advise_move(self.state, self.target.name, stuck, everything, namespaces)

    def with_outcome(self, *outcomes: MoveResult) -> list[ObjectMove]:
        return [move for move in self.moves if move.outcome in outcomes]

    @property
    def dead_claims(self) -> list[str]:
        """The claims that nothing can remove, because their instance is dead and no coordinator runs."""
        holders = {self.state.claimed_by(self.objects[move.object]) for move in self.with_outcome("planned")}
        dead = sorted(str(holder) for holder in holders if holder and not self.state.is_served(holder))
        return dead if self.state.coordinator is False else []

    async def confirm_target(self) -> None:
        """Wait for a renewal of each target Lease, and refuse the moves to a partition whose instance has died."""
        state = self.state
        names = {lease_name(state.operator, each): each for each in self.target.all_partitions if each in state.live}
        reading = await read_leases(self._client, names, prove=names)
        reread = {partition: reading.leases[name] for name, partition in names.items() if name in reading.leases}
        dead = {partition for name, partition in names.items() if name not in reading.live}
        self.state = dataclasses.replace(state, leases={**state.leases, **reread}, live=state.live - dead)
        for move in self.with_outcome("planned"):
            again = self._plan(move.object)
            move.outcome, move.reason = again.outcome, again.reason

    def goes_by_labels(self, ref: ObjectName) -> bool:
        return not (self._verdicts[ref].follows or self._verdicts[ref].keeps_claim)

    def _plan_without_labels(self, ref: ObjectName) -> ObjectMove:
        obj, verdict = self.objects[ref], self._verdicts[ref]
        claim, leading = self.state.claim(obj), self._moves.get(ObjectName.of(verdict.root)) if verdict.root else None
        if verdict.winner == self.target.name:
            return ObjectMove(ref, claim, {}, "unchanged" if self.arrived(obj) else "planned")
        if leading and leading.outcome != "refused":
            moved = relabelled(self.objects[leading.object], leading.labels)
            if judge(obj, self.shards, owners_among([*self._owners_of(ref), moved])).winner == self.target.name:
                return ObjectMove(ref, claim, {}, "planned")
            reason = f"It cannot follow {verdict.root}, as {self.target.name} lacks its kind or its namespace."
        elif leading:
            reason = f"It follows {verdict.root}, which is refused."
        elif verdict.keeps_claim:
            reason = f"The owner of {verdict.root or obj} is gone, so it keeps its claim until it is deleted."
        else:
            reason = f"It follows {verdict.root}, whatever its own labels are. Move that instead."
        return ObjectMove(ref, claim, {}, "refused", reason)

    def _owners_of(self, ref: ObjectName) -> Iterator[StoredObject]:
        while owner := self._verdicts[ref].follows:
            yield owner
            ref = ObjectName.of(owner)

    def _plan(self, ref: ObjectName) -> ObjectMove:
        if not self.goes_by_labels(ref):
            return self._plan_without_labels(ref)
        obj = self.objects[ref]
        claim = self.state.claim(obj)
        change = smallest_change(obj, self.target, self.shards)
        if isinstance(change, Impossible):
            return ObjectMove(ref, claim, {}, "refused", f"No change of labels can move it: {change.reason}.")
        if not change and self.arrived(obj):
            return ObjectMove(ref, claim, {}, "unchanged")
        assigned = judge_by_scope(relabelled(obj, change), self.shards).assigned
        if assigned and (remedy := self._why_unserved(assigned)):
            reason = f"{assigned} has no live instance, so nobody would serve it. {remedy}"
            return ObjectMove(ref, claim, change, "refused", reason)
        return ObjectMove(ref, claim, change, "planned")

    def _why_unserved(self, partition: Partition) -> str:
        """Empty if the partition has a live instance. If its Lease is unreadable, the Shard's condition decides."""
        if partition in self.state.unreadable:
            return self.state.condition(partition.shard, Cause.NO_LIVE_INSTANCE)
        return "" if self.state.is_served(partition) else how_to_serve(self.state, self.target)

    def arrived(self, obj: StoredObject) -> bool:
        if self.target.unmanaged:
            return self.state.claim(obj) is None
        return self.state.claiming_shard(obj) == self.target.name
