"""What an operator's author declares."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from shardctl.library.declaration import Declaration, HookName, Requeue, Watch, WatchIf, check_kind, check_seconds
from shardctl.model.errors import BadInput
from shardctl.model.labels import Selector
from shardctl.model.names import check_name
from shardctl.model.objects import GroupKind, Json

if TYPE_CHECKING:  # declaring an operator needs no client, which is slow to import
    from shardctl.library.context import Context
    from shardctl.library.reader import Reader

# A handover waits for the running hook, so one that hangs must end some time. Five minutes is what Helm allows a
# release, and ten times the limit on one API request.
DEFAULT_TIMEOUT = 300.0


Hook = Callable[[Json, "Context"], Awaitable[Requeue | None]]
Lifespan = Callable[["Reader"], AsyncIterator[Any]]
_H = TypeVar("_H", bound=Hook)
_L = TypeVar("_L", bound=Lifespan)
_P = TypeVar("_P", bound=Callable[[], None])


class Resource(Declaration):
    """A primary kind and its hooks. `Operator.resource` makes one."""

    def reconcile(self, hook: _H) -> _H:
        """Register the hook that brings the world in line with an object."""
        return self._register("reconcile", hook)

    def finalize(self, hook: _H) -> _H:
        """Register the hook that cleans up when an object is deleted."""
        return self._register("finalize", hook)

    def handover(self, hook: _H) -> _H:
        """Register the hook that closes what is held in memory when a living object leaves this instance."""
        return self._register("handover", hook)

    def validate(self, hook: _H) -> _H:
        """Register the hook that raises `Invalid` for an object that must not be reconciled."""
        return self._register("validate", hook)

    def _register(self, name: HookName, hook: _H) -> _H:
        called = getattr(hook, "__name__", repr(hook))
        is_async = inspect.iscoroutinefunction(hook)
        if not is_async:
            raise BadInput(f"The {name} hook of {self.kind}, {called}, is not async. Declare it with `async def`.")
        _check_arguments(hook, f"The {name} hook of {self.kind}, {called},", "obj", "ctx")
        if name in self.hooks:
            raise BadInput(f"{self.kind} has a {name} hook already, and {called} is a second. Merge them into one.")
        self.hooks[name] = hook
        return hook


class Operator:
    """A named program that reconciles some kinds. `shardctl run` serves one shard of it."""

    def __init__(self, name: str) -> None:
        self.name = check_name("operator", name)
        self.resources: list[Resource] = []
        self.lifespan_hook: Lifespan | None = None
        self.preflight_hooks: list[Callable[[], None]] = []

    def resource(
        self,
        api_version: str,
        kind: str,
        *,
        selector: str | Mapping[str, Any] | None = None,
        owns: Iterable[tuple[str, str] | Watch] = (),
        reads: Iterable[tuple[str, str] | Watch] = (),
        singleton: Literal["namespace", "cluster"] | None = None,
        required_name: str | None = None,
        resync: float | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        previous_finalizers: Iterable[str] = (),
        owns_any: bool = False,
        watch_if: WatchIf | None = None,
    ) -> Resource:
        """Declare a primary kind."""
        check_kind(api_version, kind)
        if any(other.group_kind == GroupKind.of(api_version, kind) for other in self.resources):
            raise BadInput(f"The operator {self.name} declares {kind} twice. Keep one call to resource() for it.")
        if singleton not in (None, "namespace", "cluster"):
            raise BadInput(f"singleton={singleton!r} on {kind} means nothing. Give 'namespace' or 'cluster'.")
        if isinstance(previous_finalizers, str):
            raise BadInput(f"previous_finalizers on {kind} takes a list. Write [{previous_finalizers!r}].")
        if watch_if and not owns_any:
            raise BadInput(f"watch_if on {kind} chooses among kinds found at run time. Add owns_any=True, or drop it.")
        parsed = Selector.coerce(selector)
        if selector is not None and not parsed:
            raise BadInput(f"The selector of {kind} is empty. Fill it in, or leave it out.")
        resource = Resource(
            api_version,
            kind,
            parsed,
            _watches("owns", owns),
            _watches("reads", reads),
            singleton,
            required_name,
            None if resync is None else check_seconds("resync", resync),
            check_seconds("timeout", timeout),
            tuple(previous_finalizers),
            owns_any,
            watch_if,
        )
        self.resources.append(resource)
        return resource

    def lifespan(self, hook: _L) -> _L:
        """Register an async generator that runs around the process's life. What it yields is `ctx.state`."""
        yields = inspect.isasyncgenfunction(hook)
        if not yields:
            raise BadInput("The lifespan hook must be an `async def` that yields once, with no other decorator.")
        _check_arguments(hook, "The lifespan hook", "reader")
        if self.lifespan_hook:
            raise BadInput(f"The operator {self.name} has a lifespan hook already. Merge the two into one.")
        self.lifespan_hook = hook
        return hook

    def preflight(self, hook: _P) -> _P:
        """Register a function that raises if this machine cannot serve. It runs before anything is written."""
        if inspect.iscoroutinefunction(hook):
            raise BadInput("A preflight hook is a plain function. Declare it with `def`, not `async def`.")
        _check_arguments(hook, "The preflight hook")
        self.preflight_hooks.append(hook)
        return hook


def check_complete(operator: Operator) -> None:
    if not operator.resources:
        raise BadInput(f"The operator {operator.name} has no kinds. Declare one with operator.resource(...).")
    for resource in operator.resources:
        if "reconcile" not in resource.hooks:
            raise BadInput(f"{resource.kind} has no reconcile hook. Register one with its resource's @….reconcile.")


def _watches(argument: str, entries: Iterable[tuple[str, str] | Watch]) -> tuple[Watch, ...]:
    watches = []
    for entry in entries:
        if not isinstance(entry, Watch) and not (isinstance(entry, tuple | list) and len(entry) == 2):
            raise BadInput(f"{argument} takes a list of pairs, such as [('v1', 'ConfigMap')], but holds {entry!r}.")
        watches.append(entry if isinstance(entry, Watch) else Watch(*entry))
    return tuple(watches)


def _check_arguments(hook: Callable[..., object], what: str, *arguments: str) -> None:
    try:
        inspect.signature(hook).bind(*arguments)
    except TypeError:
        raise BadInput(f"{what} has the wrong arguments. Make it take ({', '.join(arguments)}).") from None
