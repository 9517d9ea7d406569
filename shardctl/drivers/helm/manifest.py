"""The objects in a release's manifest."""

from collections.abc import Iterator
from typing import Any

import yaml

from shardctl.drivers.helm.go_yaml import load_all
from shardctl.model.errors import ShardctlError
from shardctl.model.manifests import secret_data
from shardctl.model.objects import Json, merged

_RELEASE_NAME, _RELEASE_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
_POLICY = "helm.sh/resource-policy"


def objects_in(manifest: str, release: str, namespace: str) -> list[Json]:
    """The manifest's objects, with the marks that Helm adds. Helm then accepts one that we have created again."""
    helms = {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {_RELEASE_NAME: release, _RELEASE_NAMESPACE: namespace},
    }
    objects = {}
    for document in documents_in(manifest):
        obj = {key: value for key, value in document.items() if key != "status"}
        place = {"namespace": obj["metadata"].get("namespace") or namespace}
        obj["metadata"] = merged(obj["metadata"], helms | place)
        if (obj["apiVersion"], obj["kind"]) == ("v1", "Secret") and (text := obj.pop("stringData", None)):
            obj["data"] = secret_data(obj, {key: str(value or "") for key, value in text.items()})
        objects[identity(obj)] = obj  # an upgrade accepts an object twice, and the last one stays
    return list(objects.values())


def documents_in(manifest: str) -> list[Json]:
    """The objects as they are written, with the items of a List in its place."""
    try:
        return [obj for document in load_all(manifest) for obj in _flattened(document, {})]
    except (yaml.YAMLError, ValueError, TypeError, LookupError):  # their messages quote the line
        raise ShardctlError("The release's manifest is not plain YAML. Look at it with `helm get manifest`.") from None


def identity(obj: Json) -> tuple[str, str, str, str]:
    """The arguments that name an object to `Context.get`."""
    return obj["apiVersion"], obj["kind"], obj["metadata"]["name"], obj["metadata"]["namespace"]


def is_kept(obj: Json) -> bool:
    return str(_annotations(obj).get(_POLICY)).strip().lower() == "keep"


def as_kept(obj: Json) -> Json:
    return obj | {"metadata": merged(obj["metadata"], {"annotations": {_POLICY: "keep"}})}


def is_taken(live: Json, wanted: Json, parent_uid: str) -> bool:
    """Whether the object that has the name of `wanted` is not its release's, or has a controller that is new to it."""
    if any(_annotations(live).get(key) != _annotations(wanted)[key] for key in (_RELEASE_NAME, _RELEASE_NAMESPACE)):
        return True
    return bool(_controllers(live) - _controllers(wanted) - {parent_uid})


def _controllers(obj: Json) -> set[str]:
    return {each.get("uid") for each in obj["metadata"].get("ownerReferences") or () if each.get("controller")}


def _annotations(obj: Json) -> Json:
    return obj["metadata"].get("annotations") or {}


def _flattened(document: Any, defaults: Json) -> Iterator[Json]:
    if not isinstance(document, dict):
        return
    document = defaults | document
    api_version, kind, metadata = document.get("apiVersion"), document.get("kind"), document.get("metadata")
    if isinstance(document.get("items"), list):  # a kind's name says nothing: an AccessList is one object
        for item in document["items"]:
            yield from _flattened(item, {"apiVersion": api_version, "kind": str(kind).removesuffix("List")})
    elif api_version and kind and isinstance(metadata, dict) and metadata.get("name"):
        yield document
