"""Convert values between the cluster's field names and a model's, and validate them as the API server does."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter

from shardctl.model.objects import Json
from shardctl.sdk.quantity import EXAMPLE, is_quantity
from shardctl.sdk.schema.patterns import matcher
from shardctl.sdk.schema.shape import FORMATS, INT_OR_STRING, LIST_TYPE, OPEN, Shape

_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a map",
}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_SIZES: dict[type, tuple[str, str]] = {
    str: ("Length", "characters"),
    list: ("Items", "items"),
    dict: ("Properties", "entries"),
}
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION = TypeAdapter(timedelta)


def for_model(shape: Shape, value: Any, path: str, problems: list[str]) -> Any:
    """Rename a stored value's keys for the model. Whatever the API server would refuse is added to `problems`."""
    if value is None and shape.nullable:
        return None
    if shape.quantity:
        if is_quantity(value):
            return str(value).strip()  # the models of the `kubernetes` package take only text
        problems.append(f"{path}: must be {EXAMPLE}")
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 and shape.type in ("integer", None):
        value = value if OPEN in shape.keywords else int(value)
    if wrong := next(_violations(shape, value), None):
        problems.append(f"{path}: must {wrong}")
    if isinstance(value, dict) and shape.fields is not None:
        return _fields_for_model(shape, value, path, problems)
    if isinstance(value, dict) and (element := shape.element) and shape.type == "object":
        kept = {key: each for key, each in value.items() if each is not None or element.nullable}
        return {key: for_model(element, each, f"{path}.{key}", problems) for key, each in kept.items()}
    if isinstance(value, list) and (element := shape.element):
        return [for_model(element, each, f"{path}[{index}]", problems) for index, each in enumerate(value)]
    if shape.keywords.get("format") == "duration" and not wrong:
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(r"([\d.]+)(ms|h|m|s)", value))
        return _DURATION.dump_python(timedelta(seconds=seconds), mode="json")
    return value


def for_cluster(shape: Shape, dumped: Any) -> Any:
    """Convert a model's dump, which has Python field names, to the form that is stored in the cluster."""
    if isinstance(dumped, dict) and shape.fields is not None:
        names = {field.name for field in shape.fields.values()}
        stored = {key: value for key, value in dumped.items() if key not in names and OPEN in shape.keywords}
        for key, field in shape.fields.items():
            needs_null = field.required or field.shape.default is not None
            if field.name in dumped and (dumped[field.name] is not None or needs_null):
                stored[key] = for_cluster(field.shape, dumped[field.name])
        return stored
    if isinstance(dumped, dict) and shape.element:
        return {key: for_cluster(shape.element, each) for key, each in dumped.items()}
    if isinstance(dumped, list) and shape.element:
        items = [for_cluster(shape.element, each) for each in dumped]
        return sorted(items) if shape.keywords.get(LIST_TYPE) == "set" else items
    if shape.keywords.get("format") == "duration" and dumped is not None:
        return f"{_DURATION.validate_python(dumped).total_seconds():f}".rstrip("0").rstrip(".") + "s"
    return dumped


def stored_path(shape: Shape, path: str, location: Sequence[str | int]) -> str:
    """Convert the `location` in a pydantic error to the field's path in the cluster."""
    for step in location:
        if shape.fields is not None:
            named = ((key, field.shape) for key, field in shape.fields.items() if step in (field.key, field.name))
            key, shape = next(named, (str(step), Shape({})))
            path += f".{key}"
        elif shape.element:
            path, shape = f"{path}[{step}]" if shape.type == "array" else f"{path}.{step}", shape.element
    return path


def _fields_for_model(shape: Shape, value: Json, path: str, problems: list[str]) -> Json:
    assert shape.fields is not None
    taken = {name for field in shape.fields.values() for name in (field.name, field.key)}
    others = [key for key in value if key not in shape.fields]
    if shape.closed:
        problems += [f"{path}.{key}: is not a known field" for key in others]
    found = {key: value[key] for key in others if OPEN in shape.keywords and key not in taken}
    for key, field in shape.fields.items():
        # The API server drops a null where none is allowed.
        if key in value and (value[key] is not None or field.shape.nullable):
            found[field.key] = for_model(field.shape, value[key], f"{path}.{key}", problems)
        elif field.required:
            problems.append(f"{path}.{key}: is required")
    return found


def _violations(shape: Shape, value: Any) -> Iterator[str]:
    """Yield what is wrong with a value, worded to follow "must".

    The caller takes only the first, so each check may assume that those before it have passed.
    """
    keywords, actual = shape.keywords, _TYPES.get(type(value))
    allowed = ("integer", "string") if INT_OR_STRING in keywords else (shape.type,) if shape.type else ()
    if allowed and actual not in allowed and (actual, shape.type) != ("integer", "number"):
        yield f"be {' or '.join(_WORDS[each] for each in allowed)}"
    if "integer" in allowed and actual == "integer" and not -(2**63) <= value < 2**63:
        yield "fit in 64 bits"
    if "enum" in keywords and value not in keywords["enum"]:
        yield f"be one of {', '.join(map(str, keywords['enum']))}"
    if actual in ("integer", "number"):
        yield from _out_of_bounds(keywords, value)
    if type(value) in _SIZES:
        suffix, things = _SIZES[type(value)]
        if len(value) < keywords.get(f"min{suffix}", 0):
            yield f"have at least {keywords[f'min{suffix}']} {things}"
        if len(value) > keywords.get(f"max{suffix}", len(value)):
            yield f"have at most {keywords[f'max{suffix}']} {things}"
    if (
        actual == "string"
        and "pattern" in keywords
        and (matches := matcher(keywords["pattern"]))
        and not matches(value)
    ):
        yield f"be {FORMATS[keywords['format']][1]}" if "format" in keywords else f"match {keywords['pattern']}"
    if actual == "array" and keywords.get(LIST_TYPE) == "set" and len(set(map(repr, value))) < len(value):
        yield "have no item twice"


def _out_of_bounds(keywords: Json, value: float) -> Iterator[str]:
    if (least := keywords.get("minimum")) is not None:
        exclusive = keywords.get("exclusiveMinimum")
        if value < least or (exclusive and value == least):
            yield f"be {'more than' if exclusive else 'at least'} {least}"
    if (most := keywords.get("maximum")) is not None:
        exclusive = keywords.get("exclusiveMaximum")
        if value > most or (exclusive and value == most):
            yield f"be {'less than' if exclusive else 'at most'} {most}"
    if isinstance(value, int) and isinstance(step := keywords.get("multipleOf"), int) and value % step:
        yield f"be a multiple of {step}"
