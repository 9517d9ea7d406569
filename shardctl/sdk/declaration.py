"""What an operator's author says of a primary kind, as plain values."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from shardctl.model.errors import BadInput
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.objects import GroupKind
from shardctl.sdk.crd_options import CrdOptions, listed

if TYPE_CHECKING:  # pydantic is slow to import
    from shardctl.sdk.schema.codec import Codec


@dataclass(frozen=True)
class Requeue:
    """Return it from `reconcile` or `finalize` to run again after so many seconds, or sooner on a change."""

    after: float = 0

    def __post_init__(self) -> None:
        if self.after != 0:
            check_seconds("Requeue's after", self.after)


@dataclass(frozen=True)
class Watch:
    """An entry of `reads` or `owns` that watches only some objects of its kind, or names its subresources."""

    api_version: str
    kind: str
    labels: str | Mapping[str, Any] | None = field(default=None, kw_only=True)
    fields: str | None = field(default=None, kw_only=True)
    subresources: Sequence[str] = field(default=(), kw_only=True)  # those that hooks use, for `shardctl rbac`

    def __post_init__(self) -> None:
        check_kind(self.api_version, self.kind)
        Selector.coerce(self.labels)
        FieldSelector.parse(self.fields or "")
        names = listed(f"subresources of {self.kind}", self.subresources)
        object.__setattr__(self, "subresources", tuple(map(check_subresource, names)))


HookName = Literal["reconcile", "finalize", "handover", "validate"]
WatchIf = Callable[[str, str, bool], bool]  # apiVersion, kind, and whether it is namespaced
AnyHook = Callable[..., Awaitable[Requeue | None]]


@dataclass(frozen=True, eq=False)
class Timer:
    name: str
    every: float
    hook: AnyHook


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
    owns_any: bool = False  # the kinds of children are found at run time, and `owns` only names those foreseen
    watch_if: WatchIf | None = None
    spec: "Codec | None" = None
    status: "Codec | None" = None
    wake_on: tuple[str, ...] = ()  # paths such as "status.phase"
    crd: CrdOptions = field(default_factory=CrdOptions)
    sdk_ownership: bool = False  # what a program behind the proxy makes is deleted only as by the Operator SDK
    hooks: dict[HookName, AnyHook] = field(default_factory=dict)
    timers: list[Timer] = field(default_factory=list)
    daemons: dict[str, AnyHook] = field(default_factory=dict)

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind.of(self.api_version, self.kind)

    @property
    def has_background_work(self) -> bool:
        return bool(self.timers or self.daemons)

    @property
    def describes_crd(self) -> bool:
        """Whether the declaration says enough for a CRD. If not, the CRD may well be someone else's."""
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
