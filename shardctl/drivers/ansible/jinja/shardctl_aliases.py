"""A Jinja extension that finds a map's key by its alias, so that the map need hold each key only once.

A subclass of dict would not do: Ansible makes a plain one of it for `loop`, `set_fact` and `combine`.
"""

import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, nodes
from jinja2.ext import Extension


@cache
def _aliases() -> dict[str, list[str]]:
    aliases: dict[str, list[str]] = json.loads(Path(os.environ["SHARDCTL_ALIASES"]).read_bytes())
    return aliases


def _key_in(container: Any, wanted: Any) -> Any:
    """The real key goes first: where a role has merged the spec over its defaults, the alias holds the default."""
    if isinstance(wanted, str) and isinstance(container, Mapping):
        return next((key for key in _aliases().get(wanted, ()) if key in container), wanted)
    return wanted


class Aliases(Extension):
    """For `map.alias`, `map[alias]`, `map.get(alias)`, `'alias' in map`, and the filters that take an attribute."""

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        attribute_of, item_of = environment.getattr, environment.getitem

        def attribute(obj: Any, name: str) -> Any:
            if name == "get" and isinstance(obj, Mapping):
                return lambda key, default=None: obj.get(_key_in(obj, key), default)
            return attribute_of(obj, _key_in(obj, name))

        class Generator(environment.code_generator_class):  # type: ignore[name-defined,misc]
            def visit_Compare(self, node: nodes.Compare, frame: Any) -> None:
                match node.expr, node.ops:
                    case nodes.Const(value=str(key)), [nodes.Operand(op="in" | "notin") as test] if key in _aliases():
                        self.write(f"({'not ' * (test.op == 'notin')}environment.holds_alias({key!r}, ")
                        self.visit(test.expr, frame)
                        self.write("))")
                    case _:
                        super().visit_Compare(node, frame)

        vars(environment).update(
            getattr=attribute,
            getitem=lambda obj, key: item_of(obj, _key_in(obj, key)),
            holds_alias=lambda alias, container: _key_in(container, alias) in container,
            code_generator_class=Generator,
        )
