"""Whether an object may be reconciled: `required_name`, `singleton`, the model and `validate`, with no webhook."""

import time
from dataclasses import dataclass

from shardctl.hooks.calling import argument, run_hook
from shardctl.hooks.served import ServedObject, TooEarly
from shardctl.hooks.singleton import Singleton
from shardctl.instance.outcomes import error_text
from shardctl.model.conditions import ACCEPTED, find_condition
from shardctl.model.errors import Invalid
from shardctl.model.objects import StoredObject
from shardctl.sdk.context import Context
from shardctl.sdk.primary import PrimaryKind

# creationTimestamp counts whole seconds. After one more, no object can appear that ties with this one.
_TIE_SECONDS = 1.0


@dataclass(frozen=True)
class Refusal:
    reason: str
    message: str


def accepts_at_sight(primary: PrimaryKind, obj: StoredObject) -> bool:
    """Whether it is known to be accepted with no request and no hook, so that its claim can bring the finalizer."""
    if primary.resource.spec is None or primary.has_rules_beyond_spec:
        return not primary.has_rules
    try:
        primary.resource.spec.read(obj.to_dict().get("spec"))
    except Exception:  # the author's validators may raise anything, which the object's turn reports
        return False
    return True


def may_announce_late(primary: PrimaryKind, obj: StoredObject) -> bool:
    """Whether Accepted=True can wait for the hook's own status write. A false one is put right at once."""
    if primary.resource.spec is None or primary.has_rules_beyond_spec:
        return False
    earlier = find_condition(obj.to_dict(), ACCEPTED)
    return earlier is None or earlier.get("status") == "True"


async def examine(served: ServedObject, obj: StoredObject, ctx: Context, singleton: Singleton | None) -> Refusal | None:
    """Why the object is refused, or None if it is accepted."""
    resource = served.primary.resource
    if resource.required_name not in (None, obj.meta.name):
        name = resource.required_name
        return Refusal("WrongName", f"A {resource.kind} must be named {name}. Copy this one to that name.")
    if singleton:
        earlier = find_condition(obj.to_dict(), ACCEPTED)
        early = served.owned.since + _TIE_SECONDS - time.monotonic()
        if early > 0 and earlier is None:
            raise TooEarly(early)
        winner = await singleton.winner(served, trusted=earlier is not None and earlier.get("status") == "True")
        if winner.meta.uid != obj.meta.uid:
            return Refusal(
                "Duplicate",
                f"There can be one {resource.kind} in a {resource.singleton}, and {winner.path} came first. "
                "Make your changes in that one. This one is not reconciled while that one exists.",
            )
    try:
        if resource.spec:
            argument(served, obj, ctx)
        await run_hook("validate", served, obj, ctx)
    except Invalid as error:
        return Refusal("Invalid", ctx.witness.redact(error_text(error)))
    return None
