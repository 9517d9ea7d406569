"""What an object's own status says: its conditions, and which generation they are about."""

import msgspec

from shardctl.model.conditions import conditions_of
from shardctl.model.objects import StoredObject

_MAX_TEXT = 1000


class Condition(msgspec.Struct, rename="camel"):
    type: str
    status: str
    reason: str
    message: str
    observed_generation: int | None


class ObjectStatus(msgspec.Struct, rename="camel"):
    generation: int
    observed_generation: int | None  # the status's own, or else the latest among its conditions
    behind: bool
    conditions: list[Condition]

    @classmethod
    def of(cls, obj: StoredObject) -> "ObjectStatus":
        """A CRD may give its status any shape."""
        outline = obj.outline()
        conditions = [
            Condition(
                _text(each.get("type")),
                _text(each.get("status")),
                _text(each.get("reason")),
                _text(each.get("message")),
                _observed_generation(each),
            )
            for each in conditions_of(outline)
        ]
        observed = _observed_generation(outline.get("status"))
        if observed is None:
            observed = max(filter(None, (each.observed_generation for each in conditions)), default=None)
        # With no status subresource, the write that records a generation raises it by one.
        current = obj.meta.generation - (0 if obj.kind.has_status else 1)
        return cls(obj.meta.generation, observed, observed is not None and observed < current, conditions)


def _text(value: object) -> str:
    return str(value)[:_MAX_TEXT] if isinstance(value, str | int | float) else ""


def _observed_generation(holder: object) -> int | None:
    match holder:
        case {"observedGeneration": int(generation)}:
            return generation
    return None
