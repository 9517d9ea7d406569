"""Tell what a hook has changed in the status that it read. Both are given as merge patches."""

from typing import Any

from shardctl.model.objects import Json


def changes(before: Json, after: Json) -> Json:
    """The part of `after` that `before` does not have, down to the single fields of maps."""
    changed = {}
    for key, value in after.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            if below := changes(before[key], value):
                changed[key] = below
        elif key not in before or before[key] != value or isinstance(before[key], bool) != isinstance(value, bool):
            changed[key] = value
    return changed


def followed_by(first: Any, second: Any) -> Any:
    """One patch after another. Unlike `merged`, it keeps each None."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: followed_by(first.get(key), value) for key, value in second.items()}


def by_type(conditions: Any) -> dict[str, Json] | None:
    """None unless it is a list of conditions, each with a type of its own."""
    if not isinstance(conditions, list):
        return None
    found = {each["type"]: each for each in conditions if isinstance(each, dict) and isinstance(each.get("type"), str)}
    return found if len(found) == len(conditions) else None


def rebased(stored: list[Json], before: dict[str, Json], after: dict[str, Json]) -> list[Json]:
    """The stored conditions, with those that a hook has added, changed or removed between `before` and `after`."""
    changed = {type: each for type, each in after.items() if before.get(type) != each}
    removed = before.keys() - after.keys()
    kept = [changed.pop(str(each.get("type")), each) for each in stored if str(each.get("type")) not in removed]
    return [*kept, *changed.values()]
