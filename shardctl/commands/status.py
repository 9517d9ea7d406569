"""`shardctl status` and `shardctl check`: read the cluster, once or repeatedly."""

import asyncio
import time
from collections.abc import Callable

from shardctl.commands.listing import verdicts
from shardctl.commands.lookup import select_operator
from shardctl.commands.reading import list_objects, read_events, read_operators
from shardctl.commands.status_report import Status, namespaces_with_useful_events, status_of
from shardctl.kube.client import Client
from shardctl.model.errors import ShardctlError
from shardctl.model.failure_event import HOOK_FAILING


async def read_status(client: Client, operator: str | None, namespace: str | None) -> Status:
    operators, coordinator = await read_operators(client)
    statuses = []
    for state in select_operator(operators, operator).values():
        references = state.may_split_references
        listing = await list_objects(client, state.kinds, state.shards.values(), namespace, references=references)
        judged = list(verdicts(listing.objects, state.shards.values()))
        if namespace:
            listing.objects = [obj for obj in listing.objects if obj.meta.namespace == namespace]
        namespaces = namespaces_with_useful_events(state, listing)
        events = await read_events(client, state.operator, namespaces, "reason", HOOK_FAILING)
        statuses.append(status_of(state, listing, judged, events, namespace))
    return Status(coordinator, statuses)


async def follow_status(
    client: Client, operator: str | None, namespace: str | None, show: Callable[[Status | ShardctlError], None]
) -> None:
    """Show the status whenever it changes. An error ends the command only if the very first read fails."""
    shown: Status | str | None = None
    while True:
        began = time.monotonic()
        try:
            if (status := await read_status(client, operator, namespace)) != shown:
                show(shown := status)
            # A large cluster is read less often, to limit the load on the API server.
            pause = 4 * (time.monotonic() - began)
        except ShardctlError as error:
            if shown is None:
                raise
            if not isinstance(shown, str):
                show(error)
            shown, pause = str(error), 0
        await asyncio.sleep(max(pause, 1))
