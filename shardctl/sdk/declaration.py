"""What an operator's author declares about a primary kind, as plain values."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from shardctl.model.errors import BadInput
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.objects import GroupKind, Json
from shardctl.sdk.crd_options import CrdOptions, listed

if TYPE_CHECKING:  # pydantic is slow to import
    from shardctl.sdk.schema.codec import Codec


@dataclass(frozen=True)
class Requeue:
    """Return this from `reconcile`, `finalize`, a timer or a daemon to run it again `after` so many seconds.

    `reconcile` and `finalize` run sooner if the object changes. A deletion waits while `finalize` returns it.
    """

    after: float = 0

    def __post_init__(self) -> None:
        if self.after != 0:
            check_seconds("Requeue's after", self.after)


@dataclass(frozen=True)
class Watch:
    """An entry of `reads` or `owns`, for when an (apiVersion, kind) pair does not say enough.

    Attributes:
        labels: A label selector, as a string or a dict. Only objects that match are watched.
        fields: A field selector, such as "metadata.name=settings". Only objects that match are watched.
        subresources: The subresources that hooks use, such as ["scale"], so that `shardctl rbac` grants them.
    """

    api_version: str
    kind: str
    labels: str | Mapping[str, Any] | None = field(default=None, kw_only=True)
    fields: str | None = field(default=None, kw_only=True)
    subresources: Sequence[str] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        check_kind(self.api_version, self.kind)
        Selector.coerce(self.labels)
        FieldSelector.parse(self.fields or "")
        names = listed(f"subresources of {self.kind}", self.subresources)
        object.__setattr__(self, "subresources", tuple(map(check_subresource, names)))


HookName = Literal["reconcile", "finalize", "handover", "validate"]
WatchIf = Callable[[str, str, bool], bool]  # takes an apiVersion, a kind, and whether the kind is namespaced
AnyHook = Callable[..., Awaitable[Requeue | None]]


@dataclass(frozen=True, eq=False)
class Timer:
    name: str
    every: float
    hook: AnyHook


AdmissionHook = Callable[..., Awaitable[None]]


@dataclass(frozen=True)
class Mapped:
    """The spec or the status of an older version: its model, and the functions to and from the main version's."""

    codec: "Codec"
    up: Callable[[Any], object]
    down: Callable[[Any], object]


@dataclass(frozen=True)
class Version:
    """A version of a kind that is served besides the main one."""

    spec: Mapped
    status: Mapped | None  # None if the status is the same as the main version's
    rules: tuple[Json, ...]


@dataclass(eq=False)
class Declaration:
    """A primary kind, and the hooks that have been registered for it."""

    api_version: str
    kind: str
    selector: Selector
    owns: tuple[Watch, ...]
    reads: tuple[Watch, ...]
    singleton: Literal["namespace", "cluster"] | None
    required_name: str | None
    resync: float | None
    timeout: float
    previous_finalizers: tuple[str, ...]
    owns_any: bool = False  # children may be of any kind, and `owns` names only the expected kinds
    watch_if: WatchIf | None = None
    spec: "Codec | None" = None
    status: "Codec | None" = None
    wake_on: tuple[str, ...] = ()  # paths such as "status.phase"
    crd: CrdOptions = field(default_factory=CrdOptions)
    sdk_ownership: bool = False  # delete only those children of a program that the Operator SDK would delete
    hooks: dict[HookName, AnyHook] = field(default_factory=dict)
    timers: list[Timer] = field(default_factory=list)
    daemons: dict[str, AnyHook] = field(default_factory=dict)
    versions: dict[str, Version] = field(default_factory=dict)  # by name, such as "v1alpha1"
    admit_hooks: list[AdmissionHook] = field(default_factory=list)
    default_hooks: list[AdmissionHook] = field(default_factory=list)

    @property
    def main_version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def needs_webhook(self) -> bool:
        return bool(self.versions or self.admit_hooks or self.default_hooks)

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind.of(self.api_version, self.kind)

    @property
    def has_background_work(self) -> bool:
        return bool(self.timers or self.daemons)

    @property
    def describes_crd(self) -> bool:
        """Whether the declaration has a model or a CRD option. If not, the CRD is probably written elsewhere."""
        return bool(self.spec or self.status or self.crd != CrdOptions())


def check_kind(api_version: object, kind: object) -> None:
    if not (isinstance(api_version, str) and isinstance(kind, str) and api_version and kind and "/" not in kind):
        raise BadInput(
            f"({api_version!r}, {kind!r}) is not a kind. Give its apiVersion and kind: ('apps/v1', 'Deployment')."
        )


def check_subresource(name: object) -> str:
    if not (isinstance(name, str) and name.isascii() and name.isalpha() and name.islower()):
        raise BadInput(f"{name!r} is not a subresource. Give one word in lower case, such as 'scale' or 'eviction'.")
    return name


def check_seconds(argument: str, seconds: float) -> float:
    if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise BadInput(f"{argument} is {seconds!r}. Give a positive number of seconds.")
    return seconds


def codec_for(part: str, kind: str, model: object) -> "Codec | None":
    if model is None:
        return None
    from pydantic import BaseModel  # imported late, as pydantic is slow to import

    from shardctl.sdk.schema.codec import codec_of

    if isinstance(model, BaseModel):
        raise BadInput(f"{part}= on {kind} takes the class, not an instance. Write {part}={type(model).__name__}.")
    name = getattr(model, "__name__", repr(model))
    if not (isinstance(model, type) and issubclass(model, BaseModel)) or model is BaseModel:
        raise BadInput(f"{part}={name} on {kind} is not a model. Give a class that derives from pydantic.BaseModel.")
    codec = codec_of(model, part)
    if codec.shape.type != "object":
        raise BadInput(f"{part}={name} on {kind} is not a map, as a {part} must be. Give a model with fields.")
    return codec
