"""Find and validate the Shards among the documents of a file, for `check -f` and `plan -f`."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from shardctl.model.errors import BadInput
from shardctl.model.names import MAX_SHARD_NAME, check_name
from shardctl.model.namespaces import NOWHERE
from shardctl.model.objects import GroupKind, Json
from shardctl.model.shard import NOT_CREATED, SHARD, Shard
from shardctl.model.suggestions import did_you_mean

MAX_SHARDS = 2000  # `check -f` compares every pair

_TOP = ("apiVersion", "kind", "metadata", "spec", "status")
_FIELDS = (
    *("operator", "kinds", "selector", "fieldSelector", "namespaces", "namespaceSelector", "percent", "priority"),
    *("partitions", "external", "drainSeconds", "group", "kind", "matchLabels", "matchExpressions", "key", "values"),
    "hashBy",
)
_NOT_TEXT = {bool: "a boolean", int: "a number", float: "a number", type(None): "null"}


@dataclass
class Manifests:
    shards: dict[str, Shard] = field(default_factory=dict)  # by object name
    places: dict[str, str] = field(default_factory=dict)  # the file and document of each Shard
    namespaced: dict[GroupKind, bool] = field(default_factory=dict)  # for the kinds whose CRD is among the documents

    def add(self, documents: list[object], source: str) -> None:
        for number, document in enumerate(documents, 1):
            for place, manifest in flatten(document, f"{source}, document {number}"):
                try:
                    self._add(manifest, place)
                except BadInput as error:
                    raise BadInput(f"{place}: {error}") from None

    def _add(self, manifest: Json, place: str) -> None:
        spec = _mapping(manifest.get("spec"))
        if manifest.get("kind") == "CustomResourceDefinition" and spec.get("scope") in ("Cluster", "Namespaced"):
            kind = GroupKind(str(spec.get("group")), str(_mapping(spec.get("names")).get("kind")))
            self.namespaced[kind] = spec["scope"] == "Namespaced"
        elif _meant_as_shard(manifest):
            shard = _read(manifest)
            name = shard.object_name
            if self.shards.setdefault(name, shard) != shard:
                raise BadInput(f"the Shard {name} is also in {self.places[name]}, with another spec. Keep one.")
            self.places.setdefault(name, place)
            if len(self.shards) > MAX_SHARDS:
                raise BadInput(f"that makes more than {MAX_SHARDS:,} Shards. Give one operator's at a time.")


def flatten(document: object, place: str) -> Iterator[tuple[str, Json]]:
    """Each manifest in a document, which may be a list, with its place for an error message."""
    items = document.get("items") if isinstance(document, dict) else document
    if isinstance(items, list):
        for number, item in enumerate(items, 1):
            yield from flatten(item, f"{place}, item {number}")
    elif isinstance(document, dict):
        yield place, document


def _mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _meant_as_shard(manifest: Json) -> bool:
    """A typo in `kind` or `apiVersion` must not hide a Shard from the check."""
    version = manifest.get("apiVersion")
    return (
        str(version).startswith("shardctl.io")
        or (manifest.get("kind") == SHARD.name and version is None)
        or {"operator", "kinds"} <= _mapping(manifest.get("spec")).keys()
    )


def _read(manifest: Json) -> Shard:
    for key in manifest:
        if key not in _TOP:
            remedy = " Indent it under spec." if key in _FIELDS else did_you_mean(str(key), _TOP) or " Remove it."
            raise BadInput(f"a Shard has no field {key!r:.100} at its top level.{remedy}")
    if (manifest.get("apiVersion"), manifest.get("kind")) != (SHARD.api_version, SHARD.name):
        raise BadInput(f"this looks like a Shard. Give it 'apiVersion: {SHARD.api_version}' and 'kind: {SHARD.name}'.")
    for path, value in _string_fields({"metadata": manifest.get("metadata"), "spec": manifest.get("spec")}, ""):
        if type(value) in _NOT_TEXT:
            raise BadInput(f"YAML reads {path} as {_NOT_TEXT[type(value)]}, and it must be text. Put it in quotes.")
    name = _mapping(manifest.get("metadata")).get("name")
    if not isinstance(name, str):
        raise BadInput("the Shard has no name. Set metadata.name to <operator>.<shard>.")
    check_name("shard", name.rpartition(".")[2], MAX_SHARD_NAME)
    for key in ("selector", "fieldSelector", "namespaces", "namespaceSelector"):
        if (
            _mapping(manifest.get("spec")).get(key, "") is None
        ):  # the API server would drop the null, and widen the scope
            raise BadInput(f"spec.{key} is empty. Fill it in, or leave it out if you mean to match everything.")
    try:
        shard = Shard.from_manifest({**manifest, "status": None})
    except BadInput as error:
        raise BadInput(_reword(str(error))) from None
    return dataclasses.replace(shard, created=NOT_CREATED, resolved=NOWHERE)


def _string_fields(node: Any, path: str) -> Iterator[tuple[str, object]]:
    """Every label value and namespace name, with its path. These must be strings."""
    if isinstance(node, dict):
        children = [(f"{path}.{key}".lstrip("."), value) for key, value in node.items()]
    else:
        children = [(f"{path}[{index}]", value) for index, value in enumerate(node)] if isinstance(node, list) else []
    if path.endswith((".matchLabels", "metadata.labels", ".values", "spec.namespaces")):
        yield from children
    elif path != "metadata.managedFields":
        for below, value in children:
            yield from _string_fields(value, below)


def _reword(message: str) -> str:
    """Turn msgspec's validation error into a message with a remedy."""
    found = re.fullmatch(
        r"(Object contains unknown|Object missing required) field `(.*?)`(?: - at `\$\.(.*)`)?\.", message
    )
    if not found:
        return re.sub(r"(.*) - at `\$\.(.*)`\.", r"\2 is wrong. \1.", message)
    name, where = found[2], found[3] or "the Shard"
    if "missing" in found[1]:
        return f"{where} lacks the field {name!r}. Add it."
    if where.lower().endswith("selector"):
        remedy = did_you_mean(name, ("matchLabels", "matchExpressions")) or " Put labels under matchLabels."
    else:
        remedy = " Check its indentation." if name in _FIELDS else did_you_mean(name, _FIELDS) or " Remove it."
    return f"{where} has no field {name!r:.100}.{remedy}"
