"""Read a stored spec or status into the author's model, and write a status from one."""

import contextlib
from functools import cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec
from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError

from shardctl.model.errors import BadInput, Invalid
from shardctl.model.objects import Json
from shardctl.sdk.schema.frozen import with_frozen_rules
from shardctl.sdk.schema.json_schema import json_schema
from shardctl.sdk.schema.shape import OPEN, shape_of
from shardctl.sdk.schema.values import for_cluster, for_model, stored_path

_PROBLEMS_SHOWN = 10


class Codec:
    """Converts between one model and the cluster's JSON. `part`, such as "spec", starts the field paths in errors."""

    def __init__(self, model: type[BaseModel], part: str) -> None:
        self.model = model
        self._part = part
        try:
            model.model_rebuild()
            self.shape = shape_of(json_schema(model), model.__name__)
        except (PydanticUserError, PydanticUndefinedAnnotation) as error:
            raise BadInput(f"{model.__name__} is not complete: {error.message}. Define its parts before it.") from None
        if part == "spec":  # a status starts empty, so a frozen field in it could never be set
            self.shape = with_frozen_rules(self.shape, model.__name__)

    def read(self, stored: Any) -> BaseModel:
        """Validate a stored value. Raises `Invalid` with the path of each wrong field, and quotes no value."""
        problems: list[str] = []
        given = self._given(stored, problems)
        if not problems:
            try:
                return self.model.model_validate_json(msgspec.json.encode(given), by_alias=True)
            except ValidationError as error:
                for each in error.errors():
                    message = each["msg"].removeprefix("Value error, ")
                    problems.append(f"{stored_path(self.shape, self._part, each['loc'])}: {message}")
            except SystemExit as error:
                raise RuntimeError(f"A validator of {self.model.__name__} raised SystemExit.") from error
        more = f"; and {len(problems) - _PROBLEMS_SHOWN} more" if len(problems) > _PROBLEMS_SHOWN else ""
        raise Invalid("; ".join(problems[:_PROBLEMS_SHOWN]) + more)

    def read_unchecked(self, stored: Any) -> BaseModel:
        """Build the model without validation. An invalid value is kept as it is, and not replaced by a default."""
        given = self._given(stored, [])
        return _unchecked(self.model, given if isinstance(given, dict) else {})

    def dump(self, value: BaseModel) -> Any:
        return for_cluster(self.shape, value.model_dump(mode="json", by_alias=False))

    def patch(self, value: BaseModel, stored: Json) -> Json:
        """The merge patch that replaces the fields which have been set in `value`, and leaves the others."""
        dumped = value.model_dump(mode="json", by_alias=False)
        if self.shape.fields is None:
            return {key: _replacing(stored.get(key), each) for key, each in for_cluster(self.shape, dumped).items()}
        # pydantic does not count a field as set if it was changed in place, as by appending to a list.
        chosen = value.model_fields_set | value.model_dump(by_alias=False, exclude_defaults=True).keys()
        given = for_cluster(self.shape, {name: each for name, each in dumped.items() if name in chosen})
        removed = {key: None for key, field in self.shape.fields.items() if field.name in chosen & dumped.keys()}
        return removed | {key: _replacing(stored.get(key), each) for key, each in given.items()}

    def _given(self, stored: Any, problems: list[str]) -> Any:
        fields = self.shape.fields
        if (
            self._part == "status"
            and isinstance(stored, dict)
            and fields is not None
            and OPEN not in self.shape.keywords
        ):
            stored = {key: value for key, value in stored.items() if key in fields}  # drop `conditions` and the like
        return for_model(self.shape, {} if stored is None else stored, self._part, problems)


@cache
def codec_of(model: type[BaseModel], part: str) -> Codec:
    return Codec(model, part)


def _replacing(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: _replacing(old.get(key), value) for key, value in new.items()}


def _unchecked(model: type[BaseModel], given: Json) -> BaseModel:
    values: Json = {}
    for name, field in model.model_fields.items():
        key = field.validation_alias if isinstance(field.validation_alias, str) else name
        if key in given:
            values[name] = _convert_leniently(field.annotation, given[key])
    return model.model_construct(**values)


def _convert_leniently(annotation: Any, value: Any) -> Any:
    with contextlib.suppress(Exception):  # the author's validators may raise anything
        return TypeAdapter(annotation).validate_json(msgspec.json.encode(value), by_alias=True)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return _unchecked(annotation, value) if isinstance(value, dict) else value
    inner = [each for each in get_args(annotation) if each not in (type(None), ...)]
    if inner and get_origin(annotation) in (Annotated, Union, UnionType):
        return _convert_leniently(inner[0], value)
    if inner and isinstance(value, list):
        return [_convert_leniently(inner[0], each) for each in value]
    if inner and isinstance(value, dict):
        return {key: _convert_leniently(inner[-1], each) for key, each in value.items()}
    return value
