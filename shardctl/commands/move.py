"""Carry out `shardctl move`: relabel the objects, and wait until the shard has claimed them."""

import asyncio
from collections.abc import Callable

import tenacity

from shardctl.commands.explanation import ownership_problems
from shardctl.commands.move_plan import MovePlan, MoveResult, ObjectMove
from shardctl.commands.reading import read_operators
from shardctl.health.problems import ObjectName
from shardctl.kube.client import Client
from shardctl.model.assign import judge
from shardctl.model.errors import ApiError, ShardctlError
from shardctl.model.objects import StoredObject
from shardctl.model.relabel import Impossible, smallest_change
from shardctl.ownership.claims import edit_metadata
from shardctl.ownership.owners import Owners
from shardctl.tasks import each


class Mover:
    def __init__(self, client: Client, plan: MovePlan) -> None:
        self._client = client
        self._plan = plan
        self._owners = Owners(client)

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
        planned = self._plan.with_outcome("planned")
        for depth in sorted({0, *self._plan.depths.values()}):
            await each([move for move in planned if self._plan.depths.get(move.object, 0) == depth], run_one, at_once)

    async def _relabel(self, move: ObjectMove) -> bool:
        """False means that the object is gone."""
        obj: StoredObject | None = self._plan.objects[move.object]
        while obj:
            change = (
                smallest_change(obj, self._plan.target, self._plan.shards)
                if self._plan.goes_by_labels(move.object)
                else {}
            )
            if isinstance(change, Impossible):
                raise ShardctlError(f"It has changed, and now {change.reason}.")
            move.labels = change
            if done := await edit_metadata(self._client, obj, {"labels": change}, None) if change else obj:
                self._plan.objects[move.object] = done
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
        if (await self._owners.judge(obj, self._plan.shards)).winner != self._plan.target.name:
            raise ShardctlError("Something has changed its labels back. If a GitOps tool owns them, change them there.")
        return "moved" if self._plan.arrived(obj) else "planned"

    async def _reread(self, ref: ObjectName) -> StoredObject | None:
        known = self._plan.objects[ref]
        obj = await self._client.get(known.kind, known.key)
        if obj is None or obj.meta.uid != known.meta.uid:
            return None
        self._plan.objects[ref] = obj
        return obj

    async def _diagnose(self, ref: ObjectName) -> str:
        try:
            state = (await read_operators(self._client))[0].get(self._plan.state.operator, self._plan.state)
        except ShardctlError as error:
            return str(error)
        obj = self._plan.objects[ref]
        problems = ownership_problems(obj, state, judge(obj, state.shards.values(), self._owners.find))
        return " ".join(map(str, problems))
