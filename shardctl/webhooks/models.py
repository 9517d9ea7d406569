"""Move a spec or a status between JSON and its model, where the JSON may lack fields.

To work out a server-side apply, the API server converts objects from which it has removed fields, even required ones,
and looks at which fields come back. So a field that is missing must neither fail nor come back as its default.
"""

from functools import cache
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, ValidationError

from shardctl.instance.outcomes import error_text
from shardctl.model.errors import Invalid
from shardctl.model.objects import Json
from shardctl.sdk.schema.codec import Codec
from shardctl.sdk.schema.structural import structural
from shardctl.sdk.schema.values import for_cluster


def read_leniently(codec: Codec, value: Any) -> BaseModel:
    """A stored object may be older than the model's constraints."""
    try:
        return codec.read(value)
    except Invalid:
        return codec.read_unchecked(value)


def dump(codec: Codec, model: BaseModel) -> Json:
    dumped: Json = for_cluster(codec.shape, _plain(model, exclude_defaults=False))
    return dumped


def dump_as_stored(codec: Codec, model: BaseModel) -> Json:
    """Like `dump`, but without the defaults that only the model applies, such as those of a `default_factory`."""
    chosen = for_cluster(codec.shape, _plain(model, exclude_defaults=True))
    dumped: Json = _without_model_defaults(_schema(codec), dump(codec, model), chosen)
    return dumped


def with_placeholders(codec: Codec, value: Json, choice: int) -> Json:
    """The value, with something made up for each required field that it lacks. Each `choice` makes up other values."""
    filled: Json = _filled(_schema(codec), value, choice)
    return filled


def lacks_defaults(codec: Codec, value: Json) -> bool:
    """Whether a field is missing that the CRD has a default for. That is never so in a stored object."""
    return _lacks_defaults(_schema(codec), value)


def without_defaults(codec: Codec, value: Json) -> Json:
    stripped: Json = _without_defaults(_schema(codec), value)
    return stripped


def describe(error: BaseException) -> str:
    """An error of the author's code as one line. pydantic's own text would quote values."""
    if isinstance(error, ValidationError):
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:10])
        return f"{error.title} is not valid: {'; '.join(problems)}"
    text, name = error_text(error), type(error).__name__
    return text if isinstance(error, Invalid) or text == name else f"{name}: {text}"


@cache
def _schema(codec: Codec) -> Json:
    return structural(codec.shape)


def _plain(model: BaseModel, *, exclude_defaults: bool) -> Any:
    options: Json = {"by_alias": False, "exclude_defaults": exclude_defaults, "warnings": False}
    return _revealed(model.model_dump(mode="json", **options), model.model_dump(**options))


def _revealed(dumped: Any, objects: Any) -> Any:
    """pydantic dumps a SecretStr as asterisks, which must not replace the value in the cluster."""
    if isinstance(objects, SecretStr | SecretBytes | Secret):
        value = objects.get_secret_value()
        return value.decode() if isinstance(value, bytes) else value
    if isinstance(dumped, dict) and isinstance(objects, dict):
        return {key: _revealed(value, objects.get(key)) for key, value in dumped.items()}
    if isinstance(dumped, list) and isinstance(objects, list | tuple) and len(dumped) == len(objects):
        return list(map(_revealed, dumped, objects))
    return dumped


def _below(schema: Json, key: str) -> Json:
    below: Json = schema.get("properties", {}).get(key) or schema.get("additionalProperties") or {}
    return below


def _without_model_defaults(schema: Json, value: Any, chosen: Any) -> Any:
    if isinstance(value, dict) and isinstance(chosen, dict):
        kept = (key for key in value if key in chosen or "default" in _below(schema, key))
        return {key: _without_model_defaults(_below(schema, key), value[key], chosen.get(key)) for key in kept}
    if isinstance(value, list) and isinstance(chosen, list):
        return [_without_model_defaults(schema.get("items", {}), *pair) for pair in zip(value, chosen, strict=True)]
    return value


def _without_defaults(schema: Json, value: Any) -> Any:
    if isinstance(value, dict):
        kept = (key for key in value if _below(schema, key).get("default", ...) != value[key])
        return {key: _without_defaults(_below(schema, key), value[key]) for key in kept}
    return value


def _lacks_defaults(schema: Json, value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    missing = any("default" in below and key not in value for key, below in schema.get("properties", {}).items())
    return missing or any(_lacks_defaults(_below(schema, key), each) for key, each in value.items())


def _filled(schema: Json, value: Any, choice: int) -> Any:
    if isinstance(value, list):
        return [_filled(schema.get("items", {}), each, choice) for each in value]
    if not isinstance(value, dict):
        return value
    missing = {key: _placeholder(_below(schema, key), choice) for key in schema.get("required", ()) if key not in value}
    return {key: _filled(_below(schema, key), each, choice) for key, each in (value | missing).items()}


def _placeholder(schema: Json, choice: int) -> Any:
    if allowed := schema.get("enum"):
        return allowed[choice % len(allowed)]
    match schema.get("type"):
        case "object":
            return {}
        case "array":
            return [_placeholder(schema["items"], choice)]
        case "boolean":
            return bool(choice)
        case "integer" | "number":
            return min(schema.get("minimum", 0) + 1 + choice, schema.get("maximum", 2**31))
    return str(1 + choice) * schema.get("minLength", 1)
