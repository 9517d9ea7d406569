"""Convert a `Shape` to a CRD's structural schema."""

import math
from collections.abc import Iterator

from shardctl.model.objects import Json
from shardctl.sdk import quantity
from shardctl.sdk.schema.shape import Shape
from shardctl.sdk.schema.values import for_cluster, for_model

RULES = "x-kubernetes-validations"
_QUANTITY = {
    "pattern": quantity.PATTERN,
    "maxLength": quantity.MAX_LENGTH,
    # No boolean, list or map satisfies these.
    "not": {"enum": [True, False]},
    "minItems": 1,
    "maxItems": 0,
    "minProperties": 1,
    "maxProperties": 0,
}


def flaws(shape: Shape) -> Iterator[str]:
    yield from shape.flaws
    for inner in [shape.element] if shape.element else [field.shape for field in (shape.fields or {}).values()]:
        yield from flaws(inner)


def structural(shape: Shape) -> Json:
    schema = dict(shape.keywords)
    if shape.type in ("integer", "number"):
        _fix_fractions(schema)
    if shape.quantity:
        schema |= _QUANTITY
    if "format" in schema:
        # The API server accepts a list for a string that has a format. No list satisfies both of these bounds.
        schema |= {"minItems": 1, "maxItems": 0}
    if (default := _default(shape)) is not None:
        schema["default"] = default
    if shape.nullable:
        schema["nullable"] = True
    if shape.fields is not None:
        if required := [key for key, field in shape.fields.items() if field.required]:
            schema["required"] = required
        schema["properties"] = {key: _property(field.shape, field.required) for key, field in shape.fields.items()}
    elif shape.element:
        schema["items" if shape.type == "array" else "additionalProperties"] = structural(shape.element)
    if shape.nullable and "enum" in schema:
        schema["allOf"] = [{"enum": schema.pop("enum")}]  # a plain enum refuses null, even if it lists it
    return schema


def _property(shape: Shape, required: bool) -> Json:
    schema = structural(shape)
    if "allOf" in schema and not required and shape.default is None:
        # The API server drops a null from a field that is not nullable, and the model then defaults to None anyway. So
        # a plain enum will do, which is the only kind that `kubectl explain` shows.
        schema |= schema.pop("allOf")[0]
        del schema["nullable"]
    return schema


def _default(shape: Shape) -> object:
    """The default for the CRD. The API server rejects an invalid default, so only the model applies such a one."""
    if shape.default is None:
        return None
    default = for_cluster(shape, shape.default)
    problems: list[str] = []
    for_model(shape, default, "", problems)
    return None if problems else default


def _fix_fractions(schema: Json) -> None:
    """The API server truncates a fractional bound when it checks a whole number. Add a CEL rule where that matters."""
    if schema.get("multipleOf", 1) % 1:
        del schema["multipleOf"]
    for bound, exclusive, sign, words in (
        ("minimum", "exclusiveMinimum", ">", "more than"),
        ("maximum", "exclusiveMaximum", "<", "less than"),
    ):
        limit = schema.get(bound, 0)
        if math.isinf(limit):
            del schema[bound]
            schema.pop(exclusive, None)
        elif limit % 1:
            strict, cut_outwards = exclusive in schema, (limit > 0) == (bound == "minimum")
            if strict != cut_outwards:
                schema.pop(exclusive, None)
                rule = f"self {sign}{'' if strict else '='} {limit!r}"
                message = f"must be {words} {'' if strict else 'or equal to '}{limit!r}"
                schema[RULES] = [*schema.get(RULES, ()), {"rule": rule, "message": message}]
