"""Set apart the fields that a later release has written, and that this one has no name for."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from msgspec import inspect

from shardctl.model.objects import Json

_shape = cache(inspect.type_info)


def split_unknown(value: Json, struct: type, stand_ins: Mapping[type, Json]) -> tuple[Json, list[str]]:
    """`value` with only what `struct` declares, at any depth, and the paths of the fields that were left out.

    A struct that has unknown fields and nothing else is replaced by its entry in `stand_ins`, if it has one.
    """
    unknown: list[str] = []

    def known(node: Any, shape: inspect.Type, path: str) -> Any:
        match shape, node:
            case inspect.UnionType(types=(inner, _)), _:  # each is optional, with None last
                return known(node, inner, path)
            case inspect.ListType(item_type=inner), list():
                return [known(item, inner, f"{path}[{index}]") for index, item in enumerate(node)]
            case inspect.StructType(cls=cls, fields=fields), dict():
                types = {each.encode_name: each.type for each in fields}
                unknown.extend(f"{path}.{key}"[1:] for key in node if key not in types)
                kept = {key: known(item, types[key], f"{path}.{key}") for key, item in node.items() if key in types}
                emptied = len(kept) < len(node) and not any(kept.values())
                return stand_ins.get(cls, kept) if emptied else kept
        return node

    return known(value, _shape(struct), ""), unknown
