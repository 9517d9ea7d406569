"""What an operator's author says of a primary kind, as plain values."""

import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from shardctl.model.errors import BadInput
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.objects import GroupKind


@dataclass(frozen=True)
class Requeue:
    """Return it from `reconcile` or `finalize` to run again after so many seconds, or sooner on a change."""

    after: float = 0

    def __post_init__(self) -> None:
        if self.after != 0:
            check_seconds("Requeue's after", self.after)


@dataclass(frozen=True)
class Watch:
    """An entry of `reads` or `owns` that watches only some objects of its kind."""

    api_version: str
    kind: str
    labels: str | Mapping[str, Any] | None = field(default=None, kw_only=True)
    fields: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_kind(self.api_version, self.kind)
        Selector.coerce(self.labels)
        FieldSelector.parse(self.fields or "")


HookName = Literal["reconcile", "finalize", "handover", "validate"]
WatchIf = Callable[[str, str, bool], bool]  # apiVersion, kind, and whether it is namespaced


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
    hooks: dict[HookName, Callable[..., Awaitable[Requeue | None]]] = field(default_factory=dict)

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind.of(self.api_version, self.kind)


def check_kind(api_version: object, kind: object) -> None:
    if not (isinstance(api_version, str) and isinstance(kind, str) and api_version and kind and "/" not in kind):
        raise BadInput(
            f"({api_version!r}, {kind!r}) is not a kind. Give its apiVersion and kind: ('apps/v1', 'Deployment')."
        )


def check_seconds(argument: str, seconds: float) -> float:
    if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise BadInput(f"{argument} is {seconds!r}. Give a positive number of seconds.")
    return seconds
