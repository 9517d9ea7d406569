"""Read and write the objects in a release's manifest."""

import base64
import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from shardctl.model.errors import ShardctlError
from shardctl.model.go_yaml import from_yaml, to_yaml
from shardctl.model.manifests import secret_data
from shardctl.model.objects import GroupKind, Json, merged

_RELEASE_NAME, _RELEASE_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
_POLICY = "helm.sh/resource-policy"
_ORIGINAL = "# shardctl.io/original: "  # part of the stored format
_SUBSTITUTED = re.compile(rf"^{re.escape(_ORIGINAL)}(\S+)\n(?:(?!---).*\n)*", re.MULTILINE)


def objects_in(manifest: str, release: str, namespace: str) -> list[Json]:
    """The manifest's objects, with the metadata that Helm adds. Helm rejects a recreated object that lacks it."""
    added_by_helm = {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {_RELEASE_NAME: release, _RELEASE_NAMESPACE: namespace},
    }
    objects = {}
    for document in documents_in(manifest):
        obj = {key: value for key, value in document.items() if key != "status"}
        place = {"namespace": obj["metadata"].get("namespace") or namespace}
        obj["metadata"] = merged(obj["metadata"], added_by_helm | place)
        if (obj["apiVersion"], obj["kind"]) == ("v1", "Secret") and (text := obj.pop("stringData", None)):
            obj["data"] = secret_data(obj, {key: str(value or "") for key, value in text.items()})
        objects[identity(obj)] = obj  # a manifest may list an object twice, and the last one counts
    return list(objects.values())


def documents_in(manifest: str) -> list[Json]:
    """The objects as they are written, with each List replaced by its items."""
    try:
        return [obj for document in from_yaml(manifest) for obj in _flattened(document, {})]
    except yaml.YAMLError:  # its message may quote a Secret
        raise ShardctlError("The release's manifest is not plain YAML. Look at it with `helm get manifest`.") from None


def as_manifest(objects: Iterable[Json]) -> str:
    return "".join(f"---\n{to_yaml(obj)}" for obj in objects)


def with_substitute(obj: Json, substitute: Json | None) -> str:
    """A document that Helm reads as `substitute`, or as empty, and that `with_originals` turns back into `obj`."""
    if substitute == obj:
        return as_manifest([obj])
    original = base64.b64encode(to_yaml(obj).encode()).decode()
    return f"---\n{_ORIGINAL}{original}\n{to_yaml(substitute) if substitute else ''}"


def with_originals(manifest: str) -> str:
    return _SUBSTITUTED.sub(lambda found: base64.b64decode(found[1]).decode(), manifest)


def identity(obj: Json) -> tuple[str, str, str, str]:
    """The arguments that name an object to `Context.get`."""
    return obj["apiVersion"], obj["kind"], obj["metadata"]["name"], obj["metadata"]["namespace"]


def describes(obj: Json, live: Json) -> bool:
    """Whether a manifest's object is the live one, at any version. A cluster-scoped one may name any namespace."""
    kinds = {GroupKind.of(each["apiVersion"], each["kind"]) for each in (obj, live)}
    name, namespace = obj["metadata"]["name"], obj["metadata"]["namespace"]
    return len(kinds) == 1 and (name, namespace) == (
        live["metadata"]["name"],
        live["metadata"].get("namespace", namespace),
    )


def is_kept(obj: Json) -> bool:
    return str(_annotations(obj).get(_POLICY)).strip().lower() == "keep"


def as_kept(obj: Json) -> Json:
    return obj | {"metadata": merged(obj["metadata"], {"annotations": {_POLICY: "keep"}})}


def is_taken(live: Json, wanted: Json, parent_uid: str) -> bool:
    """Whether the live object no longer belongs to the release of `wanted`, or has gained another controller."""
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
    if isinstance(document.get("items"), list):  # the kind's name cannot decide this: an AccessList is one object
        for item in document["items"]:
            yield from _flattened(item, {"apiVersion": api_version, "kind": str(kind).removesuffix("List")})
    elif api_version and kind and isinstance(metadata, dict) and metadata.get("name"):
        yield document
