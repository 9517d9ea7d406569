"""Keep an operator's marks from a program: out of the answers that it gets, and unchanged by what it writes.

Programs copy their object's labels into selectors and pod templates, where a claim would pin the object to its shard.
"""

import msgspec

from shardctl.kube.encoding import as_json, as_yaml
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json, Meta
from shardctl.proxy import protobuf
from shardctl.proxy.bodies import Body, Format, reading
from shardctl.proxy.lazy_json import fields, items, whole

_MAPS = {"labels": 11, "annotations": 12}  # with their numbers in protobuf
_PATCH = "$patch"


def hidden(answer: bytes, prefix: str) -> bytes:
    """An object, a list or a Table in JSON, without the labels and annotations that start with `prefix` and "/"."""
    if f"{prefix}/".encode() not in answer:
        return answer
    top = fields(answer)
    if "metadata" in top:
        top["metadata"] = _hidden_metadata(fields(top["metadata"]), f"{prefix}/")
    kind = str(whole(top.get("kind")))
    if kind.endswith("List") and "items" in top:
        top["items"] = [msgspec.Raw(hidden(bytes(item), prefix)) for item in items(top["items"])]
    elif kind == "Table" and "rows" in top:
        top["rows"] = [msgspec.Raw(hidden_within(bytes(row), prefix)) for row in items(top["rows"])]
    return msgspec.json.encode(top)


def hidden_within(wrapper: bytes, prefix: str) -> bytes:
    """The same for a watch event or a Table's row, which have the object as their `object`."""
    top = fields(wrapper)
    if isinstance(obj := top.get("object"), msgspec.Raw):
        top["object"] = msgspec.Raw(hidden(bytes(obj), prefix))
    return msgspec.json.encode(top)


def _hidden_metadata(metadata: Json, start: str) -> Json:
    for name in _MAPS.keys() & metadata.keys():
        metadata[name] = {key: value for key, value in fields(metadata[name]).items() if not key.startswith(start)}
    if "managedFields" in metadata:
        entries = (_hidden_entry(entry, f"f:{start}") for entry in items(metadata["managedFields"]))
        metadata["managedFields"] = [entry for entry in entries if entry is not None]
    return {name: value for name, value in metadata.items() if value not in ({}, [])}


def _hidden_entry(entry: msgspec.Raw, start: str) -> object:
    """None if the manager has nothing else."""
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


def keeping_hidden(body: Body, prefix: str, current: Meta | None) -> bytes:
    """The body of a write that leaves the hidden keys as `current` has them, which is None for a create."""
    keeper = _Keeper(f"{prefix}/", current or Meta())
    with reading():
        match body.format:
            case Format.PROTOBUF:
                return keeper.in_protobuf(body.data)
            case Format.JSON_PATCH:
                return as_json([kept for each in items(body.data) for kept in keeper.operation(fields(each))])
            case Format.MERGE_PATCH | Format.STRATEGIC_PATCH:
                return as_json(keeper.patch(body.top()))
            case Format.APPLY:  # it removes only what its manager has applied before
                top = _Keeper(f"{prefix}/", Meta()).whole_object(body.top())
                return as_yaml(top) if f"{prefix}/".encode() in as_json(body.top().get("metadata")) else body.data
        top = keeper.whole_object(body.top())
        return as_yaml(top) if body.format is Format.YAML else as_json(top)


class _Keeper:
    def __init__(self, start: str, current: Meta) -> None:
        self._start = start
        self._current = {"labels": current.labels, "annotations": current.annotations}

    def whole_object(self, top: Json) -> Json:
        return top | {"metadata": self._metadata(top.get("metadata"))}

    def in_protobuf(self, data: bytes) -> bytes:
        obj = protobuf.unwrap(data)
        metadata = obj.message(protobuf.METADATA)
        for name, number in _MAPS.items():
            theirs = [entry for entry in metadata.messages(number) if not entry.text(1).startswith(self._start)]
            ours = [protobuf.Message().replacing(1, key).replacing(2, value) for key, value in self._ours(name).items()]
            metadata = metadata.replacing(number, *theirs, *ours)
        return protobuf.rewrap(data, obj.replacing(protobuf.METADATA, metadata))

    def patch(self, top: Json) -> Json:
        if whole(top.get(_PATCH)) == "replace":
            return self.whole_object(top)
        metadata = fields(top.get("metadata"))
        if whole(metadata.get(_PATCH)) == "replace":
            return self.whole_object(top)
        if _is_null(top.get("metadata", {})) or any(key in (_PATCH, "$retainKeys") for key in (*top, *metadata)):
            raise _too_wide()
        for name in _MAPS.keys() & metadata.keys():
            given = fields(metadata[name])
            directive, retained = whole(given.pop(_PATCH, None)), whole(given.pop("$retainKeys", None))
            given = {} if directive == "delete" else self._theirs(given)
            if _is_null(metadata[name]) or directive in ("delete", "replace") or isinstance(retained, list):
                dropped = [key for key in self._theirs(self._current[name]) if key not in (retained or ())]
                given = dict.fromkeys(dropped) | given
            metadata[name] = given
        return top | {"metadata": metadata} if "metadata" in top else top

    def operation(self, operation: Json) -> list[Json]:
        """What one operation of a JSON patch becomes."""
        verb, path = whole(operation.get("op")), _parts(operation.get("path"))
        if verb in ("move", "copy"):
            if self._reaches(path) or self._reaches(_parts(operation.get("from"))):
                raise _too_wide()
            return [operation]
        match path:
            case ["metadata", name] if name in _MAPS and verb == "remove":
                ours = self._ours(name)
                return [operation | {"op": "replace", "value": ours} if ours else operation]
            case ["metadata", name] if name in _MAPS:
                value = operation.get("value")
                return [operation | {"value": self._map(name, value) if self._ours(name) or fields(value) else value}]
            case [] | ["metadata"] if verb == "remove":
                raise _too_wide()
            case ["metadata"]:
                return [operation | {"value": self._metadata(operation.get("value"))}]
            case []:
                return [operation | {"value": self.whole_object(fields(operation.get("value")))}]
        return [] if self._reaches(path) else [operation]

    def _reaches(self, path: list[str]) -> bool:
        """Whether a hidden key is at this path, or below it."""
        match path:
            case [] | ["metadata"] | ["metadata", "labels" | "annotations"]:
                return True
            case ["metadata", "labels" | "annotations", key, *_]:
                return key.startswith(self._start)
        return False

    def _metadata(self, given: object) -> Json:
        metadata = fields(given)
        maps = {name: self._map(name, metadata.pop(name, None)) for name in _MAPS}
        return metadata | {name: entries for name, entries in maps.items() if entries}

    def _map(self, name: str, given: object) -> Json:
        return self._theirs(fields(given)) | self._ours(name)

    def _ours(self, name: str) -> dict[str, str]:
        return {key: value for key, value in self._current[name].items() if key.startswith(self._start)}

    def _theirs(self, entries: Json) -> Json:
        return {key: value for key, value in entries.items() if not key.startswith(self._start)}


def _parts(pointer: object) -> list[str]:
    text = msgspec.convert(whole(pointer), str)
    if text and not text.startswith("/"):
        raise msgspec.DecodeError("A path must start with /")
    return [part.replace("~1", "/").replace("~0", "~") for part in text.split("/")[1:]]


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, msgspec.Raw) and bytes(value) == b"null")


def _too_wide() -> BadInput:
    return BadInput("This patch could change shardctl's own labels or annotations. Patch the keys one by one.")
