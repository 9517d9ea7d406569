"""A model's JSON Schema from pydantic, with extra keywords for aliases and for types that a CRD cannot hold."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, NoDefault
from pydantic_core import core_schema

from shardctl.model.objects import Json

READ_AS = "x-read-as"  # a field's validation alias
WRITTEN_AS = "x-written-as"  # a field's serialization alias
FLAW = "x-flaw"  # why a CRD cannot hold the type
_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


def json_schema(model: type[BaseModel]) -> Json:
    """The model's schema. Its properties and defaults use the fields' Python names, not their aliases."""
    return model.model_json_schema(by_alias=False, schema_generator=_Generator)


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def model_field_schema(self, schema: core_schema.ModelField) -> Json:
        return super().model_field_schema(schema) | _aliases(schema)

    def dataclass_field_schema(self, schema: core_schema.DataclassField) -> Json:
        return super().dataclass_field_schema(schema) | _aliases(schema)

    def typed_dict_field_schema(self, schema: core_schema.TypedDictField) -> Json:
        return super().typed_dict_field_schema(schema) | _aliases(schema)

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


def _aliases(field: Mapping[str, Any]) -> Json:
    found = {READ_AS: field.get("validation_alias"), WRITTEN_AS: field.get("serialization_alias")}
    return {keyword: alias for keyword, alias in found.items() if alias}
