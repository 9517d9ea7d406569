"""A primary kind, as its author registers hooks on it, and the typed object that those hooks may be given."""

import inspect
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from shardctl.model.errors import BadInput
from shardctl.model.objects import Json
from shardctl.sdk.declaration import AnyHook, Declaration, HookName, Requeue, Timer, check_seconds

if TYPE_CHECKING:  # declaring an operator needs no client, which is slow to import
    from shardctl.sdk.context import Context

ObjT = TypeVar("ObjT")  # what its hooks get: a dict, or an `Object`
_R = TypeVar("_R", bound=Awaitable[Requeue | None])
Hook = Callable[[ObjT, "Context"], _R]
SpecT = TypeVar("SpecT", covariant=True)
StatusT = TypeVar("StatusT", covariant=True, default=Json)


class Resource(Declaration, Generic[ObjT]):
    """A primary kind and its hooks. `Operator.resource` makes one."""

    def reconcile(self, hook: Hook[ObjT, _R]) -> Hook[ObjT, _R]:
        """Register the hook that brings the world in line with an object."""
        return self._register("reconcile", hook)

    def finalize(self, hook: Hook[ObjT, _R]) -> Hook[ObjT, _R]:
        """Register the hook that cleans up when an object is deleted."""
        return self._register("finalize", hook)

    def handover(self, hook: Hook[ObjT, _R]) -> Hook[ObjT, _R]:
        """Register the hook that closes what is held in memory when a living object leaves this instance."""
        return self._register("handover", hook)

    def validate(self, hook: Hook[ObjT, _R]) -> Hook[ObjT, _R]:
        """Register the hook that raises `Invalid` for an object that must not be reconciled."""
        return self._register("validate", hook)

    def timer(self, every: float | None = None) -> Callable[[Hook[ObjT, _R]], Hook[ObjT, _R]]:
        """Register a hook that runs for each object `every` so many seconds, between its other hooks."""
        if every is None or callable(every):
            raise BadInput(f"A timer of {self.kind} has no period. Write @….timer(every=SECONDS).")
        if isinstance(every, bool):
            raise BadInput(f"`every` on a timer of {self.kind} is {every}. Give a positive number of seconds.")
        seconds = check_seconds(f"`every` on a timer of {self.kind}", every)

        def register(hook: Hook[ObjT, _R]) -> Hook[ObjT, _R]:
            name = _unique(self._check("timer", hook), [timer.name for timer in self.timers])
            self.timers.append(Timer(name, seconds, hook))
            return hook

        return register

    def daemon(self, hook: Hook[ObjT, _R] | None = None) -> Hook[ObjT, _R]:
        """Register a hook that runs for as long as an object is served here, beside its other hooks."""
        if hook is None:
            raise BadInput(f"A daemon of {self.kind} takes no options. Write @….daemon, with no brackets.")
        self.daemons[_unique(self._check("daemon", hook), self.daemons)] = hook
        return hook

    def _register(self, name: HookName, hook: Hook[ObjT, _R]) -> Hook[ObjT, _R]:
        called = self._check(name, hook)
        if name in self.hooks:
            raise BadInput(f"{self.kind} has a {name} hook already, and {called} is a second. Merge them into one.")
        self.hooks[name] = hook
        return hook

    def _check(self, role: str, hook: AnyHook) -> str:
        """Refuse a function that cannot be a hook, and return its name."""
        called = getattr(hook, "__name__", repr(hook))
        is_async = inspect.iscoroutinefunction(hook)
        if not is_async:
            raise BadInput(
                f"The {role} hook of {self.kind}, {called}, is not async. Declare it with `async def`, "
                "and put its blocking calls in `await ctx.in_thread(...)`."
            )
        check_arguments(hook, f"The {role} hook of {self.kind}, {called},", "obj", "ctx")
        return called


def check_arguments(hook: Callable[..., object], what: str, *arguments: str) -> None:
    try:
        inspect.signature(hook).bind(*arguments)
    except TypeError:
        raise BadInput(f"{what} has the wrong arguments. Make it take ({', '.join(arguments)}).") from None


def _unique(name: str, taken: Collection[str]) -> str:
    """A name that no other hook has, as hooks that are made in a loop share theirs."""
    return f"{name}-{len(taken) + 1}" if name in taken else name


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
