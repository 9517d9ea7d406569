"""The objects in a release's manifest, and whether the live ones have drifted from them."""

import base64
import json
import re
from typing import Any

import yaml

from shardctl.model.errors import ShardctlError
from shardctl.model.objects import Json, merged

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    """It reads as Helm does. A repeated key, which charts often render, is no error."""

    bool_values = yaml.CSafeLoader.bool_values | {"y": True, "n": False}

    def number(self, node: yaml.ScalarNode) -> object:
        if ":" in node.value:  # 22:22 is not in base 60
            return node.value
        return self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)


_Loader.add_implicit_resolver(f"{_TAG}int", re.compile(r"0o[0-7]+$"), ["0"])
_Loader.add_implicit_resolver(f"{_TAG}bool", re.compile(r"[yYnN]$"), list("yYnN"))
_Loader.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]{1,2}$"), list("-+0123456789")
)
for _name in ("timestamp", "value", "binary"):
    _Loader.add_constructor(_TAG + _name, lambda _, node: node.value)
for _name in ("int", "float"):
    _Loader.add_constructor(_TAG + _name, _Loader.number)


def objects_in(manifest: str, release: str, namespace: str) -> list[Json]:
    """Each as Helm creates it, so that Helm knows it for the release's if it has to be created again."""
    try:
        # Through JSON, which makes text of a key such as 8080.
        documents = json.loads(json.dumps(list(yaml.load_all(manifest, _Loader))))
    except (yaml.YAMLError, ValueError, TypeError):  # their messages quote the line
        raise ShardctlError("The release's manifest is not plain YAML. Look at it with `helm get manifest`.") from None
    helms = {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": namespace},
    }
    objects = []
    for document in map(_without_nulls, filter(None, documents)):
        for obj in document.get("items", ()) if document.get("kind", "").endswith("List") else [document]:
            obj.pop("status", None)
            obj["metadata"] = merged(
                obj["metadata"], helms | {"namespace": obj["metadata"].get("namespace") or namespace}
            )
            objects.append(obj)
    return objects


def drifted(wanted: Json, live: Json) -> bool:
    """What others have added is no drift. A value that the server respells counts, and costs one apply."""
    wanted = {**wanted, "metadata": {**wanted["metadata"], "namespace": live["metadata"].get("namespace")}}
    if (wanted["apiVersion"], wanted["kind"]) == ("v1", "Secret"):
        text = wanted.pop("stringData", {})
        encoded = {key: base64.b64encode(str(value).encode()).decode() for key, value in text.items()}
        wanted["data"] = wanted.get("data", {}) | encoded
    return not _holds(live, wanted)


def _holds(live: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        within = live if isinstance(live, dict) else {}
        return all(_holds(within.get(key), value) for key, value in wanted.items())
    if live is None:
        return not wanted  # the server leaves out what is empty, false or zero
    if isinstance(wanted, list) and isinstance(live, list) and all(isinstance(each, dict) for each in wanted):
        return all(any(_holds(candidate, each) for candidate in live) for each in wanted)
    return bool(live == wanted or live == str(wanted))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
