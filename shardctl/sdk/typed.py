"""What the hooks of a resource with `spec=` get in place of a dict."""

from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from shardctl.model.objects import Json

SpecT = TypeVar("SpecT", covariant=True)
StatusT = TypeVar("StatusT", covariant=True, default=Json)


@dataclass(frozen=True)
class Object(Generic[SpecT, StatusT]):
    """A primary object, read with its resource's models."""

    name: str
    namespace: str  # "" if it is cluster-scoped
    uid: str
    labels: dict[str, str]  # without shardctl's. Copy `ctx.labels`, which leaves out more
    annotations: dict[str, str] = field(repr=False)
    spec: SpecT = field(repr=False)
    # None only while the model refuses it, as when a required field is unwritten. With `Any` for that None, a status
    # whose fields all have defaults needs no check, and its fields are checked all the same.
    status: StatusT | Any = field(repr=False)
    raw: Json = field(repr=False)
