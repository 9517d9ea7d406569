"""Record each change to a Site's label, claim and status, from a watch on the API server."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from shardctl.kube.client import Query, connect
from shardctl.kube.credentials import Source
from shardctl.kube.watch import ListWatch
from shardctl.model.errors import ApiError
from shardctl.model.names import keys_of
from shardctl.model.objects import StoredObject
from shardctl.testing.loop import LoopThread
from shardctl.testing.waiting import wait_for


class State(NamedTuple):
    team: str
    claim: str
    served_by: str
    phase: str


class DemoHistory:
    """Each state that each Site has been in, with the time at which the watch reported it."""

    def __init__(self) -> None:
        self.states: dict[str, list[tuple[float, State]]] = {}
        self.watching = False

    def latest(self, name: str) -> State:
        return self.states[name][-1][1]

    def listed(self, objects: list[StoredObject]) -> None:
        for obj in objects:
            self.changed(obj, deleted=False)

    def changed(self, obj: StoredObject, *, deleted: bool) -> None:
        labels, states = obj.meta.labels, self.states.setdefault(obj.meta.name, [])
        claim = labels.get(keys_of("sites").claim, "")
        state = State(labels.get("team", ""), claim, obj.field("status.servedBy"), obj.field("status.phase"))
        if not states or states[-1][1] != state:
            states.append((time.monotonic(), state))

    def connected(self) -> None:
        self.watching = True

    def failed(self, error: ApiError) -> None:
        self.watching = False


@contextlib.contextmanager
def recording(kubeconfig: Path) -> Iterator[DemoHistory]:
    history = DemoHistory()

    async def watch() -> None:
        async with connect(Source(str(kubeconfig))) as client:
            kind = await client.discovery.kind("demo.shardctl.io/v1", "Site")
            await ListWatch(client, Query(kind), None, history).run()

    with contextlib.closing(LoopThread()) as thread:
        thread.submit(watch())
        wait_for(lambda: history.watching, what="the watch on Sites")
        yield history


def describe(before: State | None, after: State) -> str:
    """The change between two states, for the timeline."""
    if before is None:
        return "created"
    if after.team != before.team:
        return "relabelled" + (f" while {after.served_by} reconciles" if after.phase == "Building" else "")
    if after.claim != before.claim:
        return f"{after.claim} claims it" if after.claim else f"{before.claim} releases it"
    return f"{after.served_by} {'starts' if after.phase == 'Building' else 'ends'} its reconcile"


def one_owner(states: list[State]) -> bool:
    """Whether each reconcile ran from start to end under its own shard's claim."""
    building = [state for state in states if state.phase == "Building"]
    return all(state.claim.partition(".")[0] == state.served_by for state in building)
