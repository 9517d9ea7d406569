"""A model's shape in the cluster: each field's JSON name, and the constraints that the API server can check."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from shardctl.model.errors import BadInput
from shardctl.model.objects import Json
from shardctl.sdk.schema.json_schema import FLAW, FROZEN, READ_AS, WRITTEN_AS
from shardctl.sdk.schema.patterns import matcher

OPEN = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING = "x-kubernetes-int-or-string"
LIST_TYPE = "x-kubernetes-list-type"

_KEPT = (
    *("type", "description", "enum", "pattern", "minLength", "maxLength", "minimum", "maximum", "multipleOf"),
    *("minItems", "maxItems", "minProperties", "maxProperties"),
)
_DATE = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])-[0-9]{2}-[0-9]{2}"
_HOUR = "([01][0-9]|2[0-3]):[0-5][0-9]"
# The API server and pydantic each accept forms that the other refuses. These patterns match what both accept.
FORMATS = {
    "date-time": (rf"^{_DATE}T{_HOUR}:[0-5][0-9](\.[0-9]+)?(Z|[+-]{_HOUR})$", "a time such as 2030-01-31T12:00:00Z"),
    "date": (f"^{_DATE}$", "a date such as 2030-01-31"),
    "duration": (r"^([0-9]{1,9}(\.[0-9]{1,9})?(h|m|s|ms)){1,4}$", "a duration such as 1h30m"),
    "uuid": ("^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$", "a UUID"),
}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}


class Field(NamedTuple):
    name: str  # the attribute's name in Python
    key: str  # the key from which the model reads the field: its alias, or else its name
    shape: "Shape"
    required: bool
    frozen: bool


@dataclass(frozen=True)
class Shape:
    keywords: Json  # the CRD schema's keywords, except those that the attributes below represent
    fields: dict[str, Field] | None = None  # for a model: its fields, by their names in the cluster
    element: "Shape | None" = None  # for a list or a map: the shape of its values
    nullable: bool = False
    closed: bool = False  # the model forbids other fields
    quantity: bool = False
    default: Any = None  # as the model dumps it
    # Why no CRD can be generated. The model still works with a CRD written by hand.
    flaws: tuple[str, ...] = field(default=())

    @property
    def type(self) -> str | None:
        return self.keywords.get("type")


ANY = Shape({OPEN: True}, nullable=True)


def camel_case(name: str) -> str:
    """`replica_count` is `replicaCount`, and `from_` is `from`."""
    return re.sub(r"_+([^_]?)", lambda found: found[1].upper(), name)


def shape_of(schema: Json, name: str) -> Shape:
    """Convert the result of `json_schema` to a `Shape`. `name` is the model's name, for error messages."""
    return _Reader(schema.get("$defs", {})).read(schema, name, ())


class _Reader:
    """In each method, `path` names the field in error messages, and `within` lists the enclosing models."""

    def __init__(self, definitions: Json) -> None:
        self._definitions = definitions

    def read(self, node: Json | bool, path: str, within: tuple[str, ...]) -> Shape:
        if isinstance(node, bool):
            return ANY
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            if name in within:
                raise BadInput(
                    f"{path} makes {self._definitions[name].get('title', name)} recursive, which a CRD cannot hold. "
                    "Flatten it, or give the field the type dict[str, Any]."
                )
            beside = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
            return self.read(self._definitions[name] | beside, path, (*within, name))
        if choices := node.get("anyOf") or node.get("oneOf"):
            shape = self._union(node, choices, path, within)
        elif "enum" in node or "const" in node:
            shape = _enum(node, path)
        elif node.get("type") == "object":
            shape = self._object(node, path, within)
        elif node.get("type") == "array":
            shape = self._list(node, path, within)
        else:
            shape = _scalar(node, path)
        flaws = (*shape.flaws, f"{path} is {node[FLAW]}.") if FLAW in node else shape.flaws
        # A SecretStr's default is dumped as asterisks.
        secret = any(each.get("writeOnly") for each in (node, *(choices or ())))
        return replace(shape, default=None if secret else node.get("default"), flaws=flaws)

    def _object(self, node: Json, path: str, within: tuple[str, ...]) -> Shape:
        others = node.get("additionalProperties")
        if "properties" not in node and isinstance(others, dict) and others:
            return Shape(_keywords(node), element=self.read(others, f"{path}[…]", within))
        if "properties" not in node:
            return Shape(_keywords(node) | {OPEN: True})
        fields: dict[str, Field] = {}
        for name, child in node["properties"].items():
            alias = _alias(child.get(READ_AS), f"{path}.{name}")
            stored = alias or child.get(WRITTEN_AS) or camel_case(name)
            if stored in fields:
                raise BadInput(f"{path}.{name} and {fields[stored].name} are both {stored} in the cluster. Rename one.")
            shape = self.read(child, f"{path}.{name}", within)
            fields[stored] = Field(name, alias or name, shape, name in node.get("required", ()), FROZEN in child)
        return Shape(_keywords(node) | ({OPEN: True} if others else {}), fields, closed=others is False)

    def _list(self, node: Json, path: str, within: tuple[str, ...]) -> Shape:
        first, *others = [self.read(item, f"{path}[…]", within) for item in node.get("prefixItems", ())] or [
            self.read(node.get("items", True), f"{path}[…]", within)
        ]
        if any(other != first for other in others):
            return _mixed(
                [first, *others], f"{path} is a tuple of several types, which a CRD cannot hold. Use a model."
            )
        if not node.get("uniqueItems"):
            return Shape(_keywords(node), element=first)
        if first.type not in _TYPES.values() or first.nullable:
            flaw = f"{path} is a set, and a CRD's sets hold only plain values of one type. Use a list."
            return Shape(_keywords(node), element=first, flaws=(flaw,))
        return Shape(_keywords(node) | {LIST_TYPE: "set"}, element=first)

    def _union(self, node: Json, choices: list[Json], path: str, within: tuple[str, ...]) -> Shape:
        beside = {key: value for key, value in node.items() if key not in ("anyOf", "oneOf", "default", FLAW)}
        shapes = [self.read(choice | beside, path, within) for choice in choices if choice.get("type") != "null"]
        nullable = len(shapes) < len(choices) or any(shape.nullable for shape in shapes)
        shape = shapes[0] if len(shapes) == 1 else _either(shapes, _keywords(beside), path)
        return replace(shape, nullable=nullable or shape.nullable)


def _either(shapes: list[Shape], beside: Json, path: str) -> Shape:
    types = {shape.type for shape in shapes}
    flaws = tuple(flaw for shape in shapes for flaw in shape.flaws)
    if all("enum" in shape.keywords for shape in shapes):
        return _enum(beside | {"enum": [value for shape in shapes for value in shape.keywords["enum"]]}, path)
    if len(shapes) == 2 and types == {"integer", "string"}:
        number, text = sorted(shapes, key=lambda shape: str(shape.type))
        if "enum" not in number.keywords:
            # Bounds do not apply to a string, nor a pattern to a number, so one schema can have both.
            keywords = {key: value for key, value in (number.keywords | text.keywords).items() if key != "type"}
            if words := keywords.pop("enum", None):
                keywords["pattern"] = (
                    f"^({'|'.join(re.sub(r'([^ -~]|[A-Za-z0-9 ])|(.)', _escaped, w) for w in words)})$"
                )
            keywords.pop("format", None)
            return Shape(keywords | {INT_OR_STRING: True}, flaws=flaws)
    if types == {"integer", "number"} or len(types) == 1:
        alike = [replace(shape, keywords=shape.keywords | {"type": max(map(str, types))}) for shape in shapes]
        if all(shape == alike[0] for shape in alike):
            return alike[0]
    return _mixed(
        shapes,
        f"{path} is a union that a CRD cannot hold. It can hold `X | None`, `int | str` and unions of Literals. "
        "Give each choice an optional field of its own, or use Any.",
    )


def _escaped(found: re.Match[str]) -> str:
    return found[1] or f"\\{found[2]}"


def _mixed(shapes: list[Shape], flaw: str) -> Shape:
    """The shape of a value that may have several types.

    Raises `BadInput` if one of them contains a model, because there is no way to tell whose field names to convert.
    """
    if any(map(_has_model, shapes)):
        raise BadInput(flaw)
    return replace(ANY, flaws=(flaw,))


def _has_model(shape: Shape) -> bool:
    return shape.fields is not None or (shape.element is not None and _has_model(shape.element))


def _enum(node: Json, path: str) -> Shape:
    given = node["enum"] if "enum" in node else [node["const"]]
    values = [value for value in given if value is not None]
    types = {_TYPES.get(type(value)) for value in values}
    keywords = {key: value for key, value in _keywords(node).items() if key != "type"} | {"enum": values}
    if types == {"integer", "number"}:
        types = {"number"}
    if len(types) == 1 and None not in types:
        return Shape({"type": types.pop(), **keywords}, nullable=None in given)
    if types == {"integer", "string"}:
        return Shape(keywords | {INT_OR_STRING: True}, nullable=None in given)
    return _mixed([], f"{path} has choices of several types, which a CRD cannot hold. Make them all text.")


def _scalar(node: Json, path: str) -> Shape:
    keywords = _keywords(node)
    if node.get("type") == "null":
        return _mixed([], f"{path} can only be None. Give it a type.")
    if "type" not in node:
        return replace(ANY, keywords=keywords | ANY.keywords)
    if node.get("format") == "quantity":
        # Only a field with no type takes both 0.5 and "500m". `structural` refuses the other types.
        return Shape({key: value for key, value in keywords.items() if key != "type"} | {OPEN: True}, quantity=True)
    if (format := re.sub(r"\d", "", node.get("format", ""))) in FORMATS:
        keywords |= {"format": format, "pattern": FORMATS[format][0]}
    if "pattern" in keywords and not matcher(keywords["pattern"]):
        flaw = (
            f"{path} has the pattern {keywords.pop('pattern')!r}, which the API server does not accept. "
            "Write it in the syntax of Go's regexp, which has no look-around or back-references, or use a validator."
        )
        return Shape(keywords, flaws=(flaw,))
    return Shape(keywords)


def _keywords(node: Json) -> Json:
    keywords = {key: node[key] for key in _KEPT if key in node}
    keywords |= {key: value for key, value in node.items() if key.startswith("x-kubernetes-")}
    for bound, exclusive, tighter in (("minimum", "exclusiveMinimum", max), ("maximum", "exclusiveMaximum", min)):
        if exclusive in node and tighter(node[key] for key in (bound, exclusive) if key in node) == node[exclusive]:
            keywords |= {bound: node[exclusive], exclusive: True}
    return keywords


def _alias(alias: str | list[Any] | None, path: str) -> str | None:
    """The field's alias. Of several choices, the first that is a plain name and not a path."""
    if alias is None or isinstance(alias, str):
        return alias
    for choice in alias if isinstance(alias[0], list) else [alias]:
        if len(choice) == 1:
            return str(choice[0])
    raise BadInput(f"{path} has an AliasPath, and a CRD's field has one name. Use a nested model.")
