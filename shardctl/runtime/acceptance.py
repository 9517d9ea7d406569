"""Whether an object may be reconciled: `required_name`, `singleton` and `validate`, with no webhook."""

import time
from dataclasses import dataclass

from shardctl.model.conditions import find_condition
from shardctl.model.errors import Invalid
from shardctl.model.objects import StoredObject
from shardctl.runtime.context import Context
from shardctl.runtime.held import Held
from shardctl.runtime.hooks import run_hook
from shardctl.runtime.operator import Requeue
from shardctl.runtime.singleton import Singleton

ACCEPTED = "Accepted"
# creationTimestamp counts whole seconds. After one more, no object can appear that ties with this one.
_TIE_SECONDS = 1.0


@dataclass(frozen=True)
class Refusal:
    reason: str
    message: str


async def examine(held: Held, obj: StoredObject, ctx: Context, singleton: Singleton | None) -> Refusal | Requeue | None:
    """None means that it is accepted, and `Requeue` that it is too early to say."""
    resource = held.ref[0].resource
    if resource.required_name not in (None, obj.meta.name):
        name = resource.required_name
        return Refusal("WrongName", f"A {resource.kind} must be named {name}. Create it again under that name.")
    if singleton:
        earlier = find_condition(obj.to_dict(), ACCEPTED)
        early = held.since + _TIE_SECONDS - time.monotonic()
        if early > 0 and earlier is None:
            return Requeue(early)
        winner = await singleton.winner(held, trusted=earlier is not None and earlier.get("status") == "True")
        if winner.meta.uid != obj.meta.uid:
            return Refusal(
                "Duplicate",
                f"There can be one {resource.kind} in a {resource.singleton}, and {winner.path} came first. "
                "Delete this one, or delete that one to let this one take over.",
            )
    try:
        await run_hook("validate", held, obj, ctx)
    except Invalid as error:
        return Refusal("Invalid", str(error))
    return None
