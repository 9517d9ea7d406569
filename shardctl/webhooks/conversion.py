"""Convert an object between the versions of its kind, and lose nothing.

Whatever would not survive the way back goes into an annotation: for the version that is left, the fields as they were,
and as the author's functions would return them. On the way back, a field that still has the second value has not been
edited, and gets the first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from shardctl.model.errors import Invalid, ShardctlError
from shardctl.model.objects import Json, path_of
from shardctl.sdk.declaration import Declaration
from shardctl.sdk.schema.codec import Codec
from shardctl.webhooks import models
from shardctl.webhooks.merging import differences, rebased
from shardctl.webhooks.names import KEPT_FIELDS

_MAX_ANNOTATIONS = 256 * 1024  # the API server's limit, in bytes


class CannotConvert(ShardctlError):
    """The message gives only the cause. `failure_message` adds the object and the remedy."""


class _Kept(msgspec.Struct):
    original: Json
    converted: Json


@dataclass(frozen=True)
class _Direction:
    source: Codec
    target: Codec
    function: Callable[[Any], object]

    def __call__(self, value: Json) -> Json:
        """Convert a spec or a status. If required fields are missing, so are the fields that are made from them."""
        filled = models.with_placeholders(self.source, value, 0)
        if filled == value:
            return self._run(value)
        if not value:
            return {}
        try:
            common: Json = _in_common(self._run(filled), self._run(models.with_placeholders(self.source, value, 1)))
            return common
        except CannotConvert:
            return self._run(value)  # its error is about the object, and not about a placeholder

    def _run(self, value: Json) -> Json:
        name = getattr(self.function, "__name__", "the conversion function")
        try:
            result = self.function(models.read_leniently(self.source, value))
            if isinstance(result, self.target.model):
                return models.dump_as_stored(self.target, result)
        except (Exception, SystemExit) as error:
            raise CannotConvert(self._invalid(value) or f"{name} failed: {models.describe(error)}") from None
        raise CannotConvert(f"{name} returned a {type(result).__name__}, and not a {self.target.model.__name__}")

    def _invalid(self, value: Json) -> str:
        try:
            self.source.read(value)
        except Exception as error:  # the author's validators may raise anything
            return str(error) if isinstance(error, Invalid) else ""
        return ""


def convert(resource: Declaration, obj: Json, version: str) -> Json:
    """The object at another version. `obj` is not changed, but the result may share parts with it."""
    source, main = version_of(obj), resource.main_version
    if source == version:
        return obj
    for name in (source, version):
        if name != main and name not in resource.versions:
            raise CannotConvert(f"the webhook's operator does not declare the version {name}")
    if main not in (source, version):
        return convert(resource, convert(resource, obj, main), version)
    annotations = dict(obj["metadata"].get("annotations") or {})
    kept = _parse(annotations.pop(KEPT_FIELDS, "{}"))
    earlier, lost = kept.pop(version, {}), {}
    kept.pop(source, None)
    result = obj | {"apiVersion": f"{resource.group_kind.group}/{version}"}
    older = resource.versions[version if source == main else source]
    for part, mapped, codec in (("spec", older.spec, resource.spec), ("status", older.status, resource.status)):
        if not (mapped and codec and isinstance(obj.get(part), dict)):
            continue
        up, down = _Direction(mapped.codec, codec, mapped.up), _Direction(codec, mapped.codec, mapped.down)
        there, back = (down, up) if source == main else (up, down)
        # Every version has the same conditions, so they are copied.
        copied = {key: value for key, value in obj[part].items() if (part, key) == ("status", "conditions")}
        value = {key: each for key, each in obj[part].items() if key not in copied}
        converted, missing = _convert_part(there, back, value, earlier.get(part))
        result[part] = converted | copied
        if missing.original or missing.converted:
            lost[part] = missing
    if kept := kept | ({source: lost} if lost else {}):
        annotations[KEPT_FIELDS] = msgspec.json.encode(kept, order="sorted").decode()
        if sum(len(key) + len(text.encode()) for key, text in annotations.items()) > _MAX_ANNOTATIONS:
            raise CannotConvert(f"the fields that {version} lacks do not fit in the 256 KiB of its annotations")
    metadata = {key: value for key, value in obj["metadata"].items() if key != "annotations"}
    return result | {"metadata": metadata | ({"annotations": annotations} if annotations else {})}


def failure_message(resource: Declaration | None, obj: Json, version: str, error: CannotConvert) -> str:
    name, source = path_of((obj["metadata"].get("namespace", ""), obj["metadata"].get("name", ""))), version_of(obj)
    remedy = "Roll out a webhook whose operator declares both versions."
    if resource and source == resource.main_version and version in resource.versions:
        remedy = f"Edit it as {source}, or make `down` accept it."
    elif resource and source in resource.versions and version in (resource.main_version, *resource.versions):
        # The API server converts a stored object before any write to it, so an edit is no remedy for that.
        remedy = "Correct the request or, if the object is stored like this, make `up` accept it."
    return f"Cannot convert {obj['kind']} {name} from {source} to {version}: {error!s:.1000}. {remedy}"


def version_of(obj: Json) -> str:
    return str(obj["apiVersion"]).rpartition("/")[2]


def _convert_part(there: _Direction, back: _Direction, value: Json, earlier: _Kept | None) -> tuple[Json, _Kept]:
    converted = there(value)
    if earlier:
        converted = rebased(earlier.original, earlier.converted, converted)
    if models.lacks_defaults(there.source, value):
        converted = models.without_defaults(there.target, converted)
    try:
        returned = back(converted)
    except CannotConvert:
        returned = {}  # that is reported if the way back is ever asked for
    return converted, _Kept(*differences(value, returned))


def _parse(annotation: str) -> dict[str, dict[str, _Kept]]:
    try:
        return msgspec.json.decode(annotation, type=dict[str, dict[str, _Kept]])
    except (msgspec.DecodeError, RecursionError):
        return {}  # someone has overwritten it, which must not make the object unreadable


def _in_common(one: Any, other: Any) -> Any:
    if isinstance(one, dict):
        both = (key for key in one if key in other and (one[key] == other[key] or _alike(one[key], other[key])))
        return {key: _in_common(one[key], other[key]) for key in both}
    return list(map(_in_common, one, other)) if isinstance(one, list) else one


def _alike(one: Any, other: Any) -> bool:
    """Whether both are maps, or lists of as many maps."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(isinstance(each, dict) for each in (*one, *other))
    return isinstance(one, dict) and isinstance(other, dict)
