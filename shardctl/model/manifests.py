"""A child's manifest, as a hook gives it."""

import base64
from typing import Any

import msgspec

from shardctl.model.errors import BadInput
from shardctl.model.names import MetadataKeys
from shardctl.model.objects import Json, Kind, Meta, Owner, StoredObject

_SET_BY_THE_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


def cleaned(kind: Kind, namespace: str, manifest: Json, keys: MetadataKeys) -> Json:
    """The manifest without the fields that the server or shardctl sets. Its digest is part of the stored format."""
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in _SET_BY_THE_SERVER}
    metadata.pop("namespace", None)
    if namespace:
        metadata["namespace"] = namespace
    for part in ("labels", "annotations"):
        if metadata.get(part):
            own = f"{keys.prefix}/"
            metadata[part] = {key: value for key, value in metadata[part].items() if not key.startswith(own)}
    wanted = {**manifest, "metadata": metadata}
    if kind.resource == "secrets" and (text := wanted.pop("stringData", None)):
        # The server moves stringData to `data`, where we would own no field and so could not detect an edit.
        if not all(isinstance(value, str) for value in text.values()):
            raise BadInput(f"Secret {metadata['name']} has a value in stringData that is not text. Use str().")
        wanted["data"] = secret_data(wanted, text)
    return wanted


def secret_data(secret: Json, string_data: dict[str, str]) -> Json:
    """The Secret's `data`, once the server has moved `stringData` into it."""
    encoded = {name: base64.b64encode(value.encode()).decode() for name, value in string_data.items()}
    return (secret.get("data") or {}) | encoded


def outline_of(kind: Kind, manifest: Json) -> StoredObject:
    """An object with only the manifest's name, annotations and owners, which are not validated here."""
    metadata = manifest["metadata"]
    references = metadata.get("ownerReferences") or ()
    meta = Meta(
        str(metadata["name"]),
        metadata.get("namespace", ""),
        annotations=metadata.get("annotations") or {},
        owner_references=tuple(Owner(each.get("kind"), each.get("name"), each.get("uid")) for each in references),
    )
    return StoredObject(kind, meta, b"{}")


def places_of_label(manifest: Json, label: str) -> list[str]:
    """The fields of a `spec` that have the label, such as a selector or the labels of a pod template."""
    if label.encode() not in msgspec.json.encode(manifest.get("spec")):
        return []
    found = []
    waiting: list[tuple[str, Any]] = [("spec", manifest["spec"])]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict):
            if label in value or value.get("key") == label:
                found.append(path)
            waiting += [(f"{path}.{key}", below) for key, below in value.items()]
        elif isinstance(value, list):
            waiting += [(f"{path}[{index}]", below) for index, below in enumerate(value)]
    return sorted(found)
