"""Hide shardctl's labels and annotations from a program: remove them from responses, and preserve them in writes.

Programs copy their object's labels into selectors and pod templates, where a claim would pin the object to its shard.
"""

import msgspec

from shardctl.kube.encoding import as_json, as_yaml
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json, Meta
from shardctl.proxy import protobuf
from shardctl.proxy.bodies import Body, Format, refusing_malformed
from shardctl.proxy.lazy_json import fields, items, whole

_MAPS = {"labels": 11, "annotations": 12}  # with their protobuf field numbers in ObjectMeta
_PATCH = "$patch"


def hide_keys(response: bytes, prefix: str) -> bytes:
    """An object, a list or a Table in JSON, without the labels and annotations that start with `prefix` and "/"."""
    if f"{prefix}/".encode() not in response:
        return response
    top = fields(response)
    if "metadata" in top:
        top["metadata"] = _hidden_metadata(fields(top["metadata"]), f"{prefix}/")
    kind = str(whole(top.get("kind")))
    if kind.endswith("List") and "items" in top:
        top["items"] = [msgspec.Raw(hide_keys(bytes(item), prefix)) for item in items(top["items"])]
    elif kind == "Table" and "rows" in top:
        top["rows"] = [msgspec.Raw(hide_keys_within(bytes(row), prefix)) for row in items(top["rows"])]
    return msgspec.json.encode(top)


def hide_keys_within(wrapper: bytes, prefix: str) -> bytes:
    """`hide_keys` for a watch event or a Table's row, which hold the object in their `object` field."""
    top = fields(wrapper)
    if isinstance(obj := top.get("object"), msgspec.Raw):
        top["object"] = msgspec.Raw(hide_keys(bytes(obj), prefix))
    return msgspec.json.encode(top)


def _hidden_metadata(metadata: Json, start: str) -> Json:
    for name in _MAPS.keys() & metadata.keys():
        metadata[name] = {key: value for key, value in fields(metadata[name]).items() if not key.startswith(start)}
    if "managedFields" in metadata:
        entries = (_hidden_entry(entry, f"f:{start}") for entry in items(metadata["managedFields"]))
        metadata["managedFields"] = [entry for entry in entries if entry is not None]
    return {name: value for name, value in metadata.items() if value not in ({}, [])}


def _hidden_entry(entry: msgspec.Raw, start: str) -> object:
    """A managedFields entry without the hidden keys, or None if its manager owns nothing else."""
    if start.encode() not in bytes(entry):
        return entry
    opened = fields(entry)
    owned = fields(opened.get("fieldsV1"))
    metadata = fields(owned.pop("f:metadata", None))
    for name in ("f:labels", "f:annotations"):
        left = {key: value for key, value in fields(metadata.pop(name, None)).items() if not key.startswith(start)}
        metadata |= {name: left} if left.keys() - {"."} else {}
    owned |= {"f:metadata": metadata} if metadata else {}
    return opened | {"fieldsV1": owned} if owned else None


def preserve_hidden_keys(body: Body, prefix: str, current: Meta | None) -> bytes:
    """Rewrite a write's body so that the hidden keys stay as they are in `current`, which is None for a create."""
    rewriter = _BodyRewriter(f"{prefix}/", current or Meta())
    with refusing_malformed():
        match body.format:
            case Format.PROTOBUF:
                return rewriter.in_protobuf(body.data)
            case Format.JSON_PATCH:
                return as_json([kept for each in items(body.data) for kept in rewriter.operation(fields(each))])
            case Format.MERGE_PATCH | Format.STRATEGIC_PATCH:
                return as_json(rewriter.patch(body.top()))
            case Format.APPLY:  # an apply removes only what its own manager applied before, so just omit the keys
                top = _BodyRewriter(f"{prefix}/", Meta()).whole_object(body.top())
                return as_yaml(top) if f"{prefix}/".encode() in as_json(body.top().get("metadata")) else body.data
        top = rewriter.whole_object(body.top())
        return as_yaml(top) if body.format is Format.YAML else as_json(top)


class _BodyRewriter:
    def __init__(self, prefix: str, current: Meta) -> None:
        self._prefix = prefix
        self._current = {"labels": current.labels, "annotations": current.annotations}

    def whole_object(self, top: Json) -> Json:
        return top | {"metadata": self._metadata(top.get("metadata"))}

    def in_protobuf(self, data: bytes) -> bytes:
        obj = protobuf.unwrap(data)
        metadata = obj.message(protobuf.METADATA)
        for name, number in _MAPS.items():
            theirs = [entry for entry in metadata.messages(number) if not entry.text(1).startswith(self._prefix)]
            ours = [
                protobuf.Message().replacing(1, key).replacing(2, value)
                for key, value in self._hidden_keys(name).items()
            ]
            metadata = metadata.replacing(number, *theirs, *ours)
        return protobuf.rewrap(data, obj.replacing(protobuf.METADATA, metadata))

    def patch(self, top: Json) -> Json:
        if whole(top.get(_PATCH)) == "replace":
            return self.whole_object(top)
        metadata = fields(top.get("metadata"))
        if whole(metadata.get(_PATCH)) == "replace":
            return self.whole_object(top)
        if _is_null(top.get("metadata", {})) or any(key in (_PATCH, "$retainKeys") for key in (*top, *metadata)):
            raise _unsafe_patch()
        for name in _MAPS.keys() & metadata.keys():
            given = fields(metadata[name])
            directive, retained = whole(given.pop(_PATCH, None)), whole(given.pop("$retainKeys", None))
            given = {} if directive == "delete" else self._other_keys(given)
            if _is_null(metadata[name]) or directive in ("delete", "replace") or isinstance(retained, list):
                dropped = [key for key in self._other_keys(self._current[name]) if key not in (retained or ())]
                given = dict.fromkeys(dropped) | given
            metadata[name] = given
        return top | {"metadata": metadata} if "metadata" in top else top

    def operation(self, operation: Json) -> list[Json]:
        """What one operation of a JSON patch becomes."""
        verb, path = whole(operation.get("op")), _parts(operation.get("path"))
        if verb in ("move", "copy"):
            if self._covers_hidden_key(path) or self._covers_hidden_key(_parts(operation.get("from"))):
                raise _unsafe_patch()
            return [operation]
        match path:
            case ["metadata", name] if name in _MAPS and verb == "remove":
                ours = self._hidden_keys(name)
                return [operation | {"op": "replace", "value": ours} if ours else operation]
            case ["metadata", name] if name in _MAPS:
                value = operation.get("value")
                return [
                    operation | {"value": self._map(name, value) if self._hidden_keys(name) or fields(value) else value}
                ]
            case [] | ["metadata"] if verb == "remove":
                raise _unsafe_patch()
            case ["metadata"]:
                return [operation | {"value": self._metadata(operation.get("value"))}]
            case []:
                return [operation | {"value": self.whole_object(fields(operation.get("value")))}]
        return [] if self._covers_hidden_key(path) else [operation]

    def _covers_hidden_key(self, path: list[str]) -> bool:
        """Whether a hidden key is at this path, or below it."""
        match path:
            case [] | ["metadata"] | ["metadata", "labels" | "annotations"]:
                return True
            case ["metadata", "labels" | "annotations", key, *_]:
                return key.startswith(self._prefix)
        return False

    def _metadata(self, given: object) -> Json:
        metadata = fields(given)
        maps = {name: self._map(name, metadata.pop(name, None)) for name in _MAPS}
        return metadata | {name: entries for name, entries in maps.items() if entries}

    def _map(self, name: str, given: object) -> Json:
        return self._other_keys(fields(given)) | self._hidden_keys(name)

    def _hidden_keys(self, name: str) -> dict[str, str]:
        return {key: value for key, value in self._current[name].items() if key.startswith(self._prefix)}

    def _other_keys(self, entries: Json) -> Json:
        return {key: value for key, value in entries.items() if not key.startswith(self._prefix)}


def _parts(pointer: object) -> list[str]:
    text = msgspec.convert(whole(pointer), str)
    if text and not text.startswith("/"):
        raise msgspec.DecodeError("A path must start with /")
    return [part.replace("~1", "/").replace("~0", "~") for part in text.split("/")[1:]]


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, msgspec.Raw) and bytes(value) == b"null")


def _unsafe_patch() -> BadInput:
    return BadInput("This patch could change shardctl's own labels or annotations. Patch the keys one by one.")
