"""A model's JSON Schema from pydantic, with extra keywords for what a CRD needs or cannot hold."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, NoDefault
from pydantic_core import core_schema

from shardctl.model.objects import Json
from shardctl.sdk.builtin_models import builtin_base, quantity_fields

READ_AS = "x-read-as"  # a field's validation alias
WRITTEN_AS = "x-written-as"  # a field's serialization alias
FROZEN = "x-frozen"
FLAW = "x-flaw"  # why a CRD cannot hold the type
_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


def json_schema(model: type[BaseModel]) -> Json:
    """The model's schema. Its properties and defaults use the fields' Python names, not their aliases."""
    return model.model_json_schema(by_alias=False, schema_generator=_Generator)


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def model_schema(self, schema: core_schema.ModelSchema) -> Json:
        """Leave out Kubernetes' own descriptions. With them, one pod template is too large for `kubectl apply`."""
        found, model = super().model_schema(schema), schema["cls"]
        if base := builtin_base(model):
            if model is base:
                found.pop("description", None)
            for name, field in base.model_fields.items():
                if name in found["properties"] and model.model_fields[name].annotation == field.annotation:
                    node = {key: value for key, value in found["properties"][name].items() if key != "description"}
                    found["properties"][name] = _as_quantities(node) if name in quantity_fields(base) else node
        return found

    def model_field_schema(self, schema: core_schema.ModelField) -> Json:
        return super().model_field_schema(schema) | _field_keywords(schema)

    def dataclass_field_schema(self, schema: core_schema.DataclassField) -> Json:
        return super().dataclass_field_schema(schema) | _field_keywords(schema)

    def typed_dict_field_schema(self, schema: core_schema.TypedDictField) -> Json:
        return super().typed_dict_field_schema(schema) | _field_keywords(schema)

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        """Use a default factory only if it is a class, such as `list`. A function may return a new value each time."""
        factory: Any = schema.get("default_factory")
        if isinstance(factory, type) and not schema.get("default_factory_takes_data"):
            try:
                return {} if issubclass(factory, BaseModel) else factory()
            except (TypeError, ValueError):
                return NoDefault
        return super().get_default_value(schema)

    def str_schema(self, schema: core_schema.StringSchema) -> Json:
        found, pattern = super().str_schema(schema), schema.get("pattern")
        if isinstance(pattern, re.Pattern):
            flags = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
            found["pattern"] = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        return found

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> Json:
        if schema.get("tz_constraint") == "naive":
            return {FLAW: "a time with no zone, and a CRD's times have one. Use datetime"}
        return super().datetime_schema(schema)

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Json:
        return {FLAW: "a Decimal, which a CRD cannot hold. Use float, or str with a pattern"}

    def dict_schema(self, schema: core_schema.DictSchema) -> Json:
        found = super().dict_schema(schema)
        if "keys_schema" in schema and self.generate_inner(schema["keys_schema"]) not in ({}, {"type": "string"}):
            found[FLAW] = "a dict whose keys are not plain str, and a CRD cannot check keys. Use a validator for them"
            found["additionalProperties"] = next(iter(found.pop("patternProperties", {}).values()), None) or found.get(
                "additionalProperties", True
            )
        return found

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        name = getattr(schema.get("cls"), "__name__", schema["type"])
        return {FLAW: f"of a type that has no form in JSON ({name}). Use a model, or a plain type"}


def _field_keywords(field: Mapping[str, Any]) -> Json:
    found = {READ_AS: field.get("validation_alias"), WRITTEN_AS: field.get("serialization_alias")}
    return {keyword: value for keyword, value in (found | {FROZEN: field.get("frozen")}).items() if value}


def _as_quantities(node: Json) -> Json:
    """Mark the text in a field as a quantity. The field may be optional, and may be a list or a map."""
    if "anyOf" in node:
        return node | {"anyOf": [*map(_as_quantities, node["anyOf"])]}
    if inner := next((keyword for keyword in ("items", "additionalProperties") if keyword in node), None):
        return node | {inner: _as_quantities(node[inner])}
    return node | {"format": "quantity"} if node.get("type") == "string" else node
