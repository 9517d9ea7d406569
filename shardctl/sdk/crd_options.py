"""The arguments of `Operator.resource` that describe the parts of a CRD which a model cannot."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from shardctl.model.errors import BadInput
from shardctl.model.objects import Json

T = TypeVar("T")
Columns = Mapping[str, str] | Iterable[Mapping[str, Any]]
Rules = Mapping[str, str] | Iterable[str | Mapping[str, Any]]

NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_MAX_SELECTABLE = 8  # the API server's limit
_COLUMN_KEYS = {"name", "jsonPath", "type", "format", "description", "priority"}
_RULE_KEYS = {"rule", "message", "messageExpression", "reason", "fieldPath", "optionalOldSelf"}


@dataclass(frozen=True)
class CrdOptions:
    plural: str | None = None
    scope: str | None = None
    short_names: tuple[str, ...] = ()
    printer_columns: tuple[Json, ...] = ()  # as in a CRD, but the type may be missing
    selectable_fields: tuple[str, ...] = ()  # JSONPaths
    rules: tuple[Json, ...] = ()
    scale: tuple[str, ...] = ()  # JSONPaths of the desired replicas, the actual replicas, and optionally a selector

    @classmethod
    def parse(
        cls,
        kind: str,
        plural: str | None,
        scope: str | None,
        short_names: Iterable[str],
        printer_columns: Columns,
        selectable_fields: Iterable[str],
        rules: Rules,
        scale: Iterable[str],
    ) -> "CrdOptions":
        short = listed(f"short_names on {kind}", short_names)
        for name in short if plural is None else (plural, *short):
            if not (isinstance(name, str) and NAME.fullmatch(name)):
                raise BadInput(f"{name!r} cannot be a name for {kind}. Use lower-case letters, digits and hyphens.")
        if scope not in (None, "Namespaced", "Cluster"):
            raise BadInput(f"scope={scope!r} on {kind} is not valid. Give 'Namespaced' or 'Cluster'.")
        selectable = tuple(dict.fromkeys(map(_json_path, listed(f"selectable_fields on {kind}", selectable_fields))))
        if len(selectable) > _MAX_SELECTABLE:
            raise BadInput(f"{kind} has {len(selectable)} selectable_fields. Keep {_MAX_SELECTABLE} at most.")
        paths = tuple(map(_json_path, listed(f"scale on {kind}", scale)))
        if [path.split(".")[1] for path in paths[:2]] not in ([], ["spec", "status"]) or len(paths) > 3:
            raise BadInput(f"scale on {kind} is not understood. Write it like ['spec.replicas', 'status.replicas'].")
        return cls(plural, scope, short, _columns(kind, printer_columns), selectable, parse_rules(kind, rules), paths)


def listed(argument: str, given: Iterable[T]) -> tuple[T, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise BadInput(f"{argument} takes a list. Write [{given!r}].")
    return tuple(given)


def _json_path(path: object) -> str:
    if not isinstance(path, str) or not path.strip(". "):
        raise BadInput(f"{path!r} is not the path of a field. Write it like 'spec.region'.")
    return "." + path.strip().removeprefix(".")


def _columns(kind: str, given: Columns) -> tuple[Json, ...]:
    if isinstance(given, Mapping):
        given = [{"name": name, "jsonPath": path} for name, path in given.items()]
    columns = list(given) if isinstance(given, Iterable) else [given]
    for column in columns:
        if not (isinstance(column, Mapping) and {"name", "jsonPath"} <= column.keys() <= _COLUMN_KEYS):
            raise BadInput(
                f"printer_columns on {kind} is not understood. Write it like {{'Size': 'status.size'}}, "
                "or as a list of a CRD's columns, each with a name and a jsonPath."
            )
    return tuple({**column, "jsonPath": _json_path(column["jsonPath"])} for column in columns)


def parse_rules(kind: str, given: Rules) -> tuple[Json, ...]:
    if isinstance(given, Mapping):
        given = [given] if "rule" in given else [{"rule": rule, "message": text} for rule, text in given.items()]
    rules = [{"rule": rule} if isinstance(rule, str) else rule for rule in listed(f"rules on {kind}", given)]
    for rule in rules:
        if not (isinstance(rule, Mapping) and str(rule.get("rule", "")).strip() and rule.keys() <= _RULE_KEYS):
            raise BadInput(
                f"rules on {kind} holds {rule!r}. Write it like {{'self.min <= self.max': 'min is above max'}}, "
                "or as a list of a CRD's rules."
            )
    return tuple(map(dict, rules))
