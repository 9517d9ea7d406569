"""Turn a spec's `Field(frozen=True)` into CEL transition rules.

The API server runs a transition rule only if the value that it is on exists before and after the update. A rule on the
field itself would let the field be removed and then set again. So each rule goes on the spec, or on the entry of a map
or a list, that contains the field.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from shardctl.model.objects import Json
from shardctl.sdk.schema.shape import LIST_TYPE, Shape
from shardctl.sdk.schema.structural import RULES

Path = tuple[str, ...]

# The API server's limit on the estimated cost of one rule, and on the real cost of all rules in one request.
_BUDGET = 10_000_000
_COST_OF_COMPARING, _COST_OF_A_STEP = 40, 20  # upper bounds, in the same units
_NAME = re.compile(r"[a-zA-Z_./-][a-zA-Z0-9_./-]*")
_ESCAPES = {"__": "__underscores__", ".": "__dot__", "-": "__dash__", "/": "__slash__"}
_RESERVED = re.compile(
    "true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace|return|var|void"
    "|while"
)


def with_frozen_rules(spec: Shape, name: str) -> Shape:
    """Add the rules, or else flaws that say why the API server would refuse them. `name` is the model's name."""
    costs: list[int] = []
    spec = _add_rules(spec, name, 1, costs)
    if sum(costs) <= _BUDGET:
        return spec
    flaw = (
        f"Checking the frozen fields in {name}'s maps and lists would cost more than the API server allows. "
        "Lower their max_length, or freeze a whole map or list."
    )
    return replace(spec, flaws=(*spec.flaws, flaw))


def _add_rules(shape: Shape, where: str, count: int, costs: list[int]) -> Shape:
    """`shape` is the spec or an entry, of which one object can have `count`."""
    rules, flaws = [], []
    for path in _frozen_paths(shape):
        if all(map(_NAME.fullmatch, path)):
            rules.append(_rule(path))
            costs.append(count * (_COST_OF_COMPARING + _COST_OF_A_STEP * len(path)))
        else:
            flaws.append(f"{where}.{'.'.join(path)} is frozen, and CEL cannot name it. Change its alias.")
    keywords = shape.keywords | ({RULES: [*shape.keywords.get(RULES, ()), *rules]} if rules else {})
    return _add_to_entries(replace(shape, keywords=keywords, flaws=(*shape.flaws, *flaws)), where, count, costs)


def _add_to_entries(shape: Shape, where: str, count: int, costs: list[int]) -> Shape:
    if not _has_frozen(shape):
        return shape
    if shape.element is None:
        fields = {
            key: field._replace(shape=_add_to_entries(field.shape, f"{where}.{field.name}", count, costs))
            for key, field in (shape.fields or {}).items()
            if not field.frozen
        }
        return replace(shape, fields=(shape.fields or {}) | fields)
    most = shape.keywords.get("maxItems", shape.keywords.get("maxProperties"))
    if shape.type == "array" and shape.keywords.get(LIST_TYPE) != "map":
        flaw = (
            f"{where} is a list whose items have a frozen field, and the API server cannot tell which old item a new "
            "one replaces. Use a dict by name, or freeze the whole list."
        )
    elif most is None:
        flaw = (
            f"{where} has entries with a frozen field, and the API server checks only a limited number of entries. "
            "Give it a limit, such as Field(max_length=100)."
        )
    else:
        return replace(shape, element=_add_rules(shape.element, f"{where}[…]", count * most, costs))
    return replace(shape, flaws=(*shape.flaws, flaw))


def _has_frozen(shape: Shape) -> bool:
    if shape.element:
        return _has_frozen(shape.element)
    return any(field.frozen or _has_frozen(field.shape) for field in (shape.fields or {}).values())


def _frozen_paths(shape: Shape) -> Iterator[Path]:
    """The frozen fields in a model and its nested models. The rule for one also covers everything inside it."""
    for key, field in (shape.fields or {}).items():
        yield from [(key,)] if field.frozen else ((key, *rest) for rest in _frozen_paths(field.shape))


def _rule(path: Path) -> Json:
    steps = [_escaped(key) for key in path]
    # Without `dyn`, a rule cannot name a field that has no single type, such as a Quantity.
    new, old = "dyn(self)", "dyn(oldSelf)"
    field, is_set, was_set = ".".join(steps), _is_set(new, steps), _is_set(old, steps)
    # The estimated cost of comparing values of unknown size is over any budget, but these lists have a known size.
    rule = f"{was_set} ? {is_set} && [{new}.{field}] == [{old}.{field}] : !({is_set})"
    if len(steps) > 1:  # an optional model can be added later, with any values
        rule = f"!({_is_set(old, steps[:-1])}) || ({rule})"
    field_path = "".join(f".{key}" if key.isalnum() else f"['{key}']" for key in path)
    return {"rule": rule, "message": f"{'.'.join(path)} is immutable", "fieldPath": field_path}


def _is_set(root: str, steps: list[str]) -> str:
    return " && ".join(f"has({'.'.join([root, *steps[: depth + 1]])})" for depth in range(len(steps)))


def _escaped(key: str) -> str:
    return f"__{key}__" if _RESERVED.fullmatch(key) else re.sub(r"__|[./-]", lambda found: _ESCAPES[found[0]], key)
