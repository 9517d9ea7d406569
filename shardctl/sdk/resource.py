"""`Resource`, on which an author registers the hooks of a primary kind, and `Object`, which typed hooks are given."""

import inspect
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from shardctl.model.errors import BadInput
from shardctl.model.objects import Json
from shardctl.sdk.crd_options import NAME, Rules, parse_rules
from shardctl.sdk.declaration import (
    AnyHook,
    Declaration,
    HookName,
    Mapped,
    Requeue,
    Timer,
    Version,
    check_seconds,
    codec_for,
)

if TYPE_CHECKING:  # declaring an operator needs no client, which is slow to import
    from pydantic import BaseModel

    from shardctl.sdk.admission import AdmissionContext
    from shardctl.sdk.context import Context

ObjT = TypeVar("ObjT")  # the first argument of a resource's hooks: a dict, or an `Object`
_R = TypeVar("_R", bound=Awaitable[Requeue | None])
Hook = Callable[[ObjT, "Context"], _R]
_N = TypeVar("_N", bound=Awaitable[None])
_OldSpec = TypeVar("_OldSpec", bound="BaseModel")
_OldStatus = TypeVar("_OldStatus", bound="BaseModel", default="BaseModel")
SpecT = TypeVar("SpecT", covariant=True)
StatusT = TypeVar("StatusT", covariant=True, default=Json)


class Resource(Declaration, Generic[ObjT]):
    """A primary kind, as `Operator.resource` returns it. Its methods are decorators that register hooks.

    Each hook is `async def hook(obj, ctx)`. `obj` is a dict, or an `Object` if the kind has a `spec` model, and `ctx`
    is a `Context`. Except for daemons, no two hooks run at once for one object.
    """

    def reconcile(self, hook: Hook[ObjT, _R]) -> Hook[ObjT, _R]:
        """Register the hook that makes the cluster match an object. Every resource needs one.

        It runs when this instance gains the object, and when the object's spec, labels, annotations or children change,
        or something under `reads` that the hook has read. It may return `Requeue` to run again later. An error is
        retried with backoff, except a `PermanentError`, which waits for the next change.
        """
        return self._register("reconcile", hook)

    def finalize(self, hook: Hook[ObjT, _R]) -> Hook[ObjT, _R]:
        """Register the hook that cleans up when an object is deleted. It never runs on a move.

        Objects get a finalizer, which is removed once the hook returns None. It is retried like `reconcile`.
        """
        return self._register("finalize", hook)

    def handover(self, hook: Hook[ObjT, _R]) -> Hook[ObjT, _R]:
        """Register the hook that releases in-memory state when an object leaves this instance without being deleted.

        It runs on a move, a shutdown or a lost Lease, if the object was reconciled here. Its errors block nothing, and
        its writes fail if the object has already been lost.
        """
        return self._register("handover", hook)

    def validate(self, hook: Hook[ObjT, _R]) -> Hook[ObjT, _R]:
        """Register the hook that runs before each reconcile, and raises `Invalid` to refuse the object.

        A refused object gets the condition Accepted=False and is not reconciled. Its children stay as they are.
        """
        return self._register("validate", hook)

    def timer(self, every: float | None = None) -> Callable[[Hook[ObjT, _R]], Hook[ObjT, _R]]:
        """Register a hook that runs for each object every so many seconds: `@resource.timer(every=30)`.

        It first runs after the object's first reconcile on this instance, and never at the same time as another hook or
        timer of that object. It cannot call `ctx.prune`. A resource may have several timers.
        """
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
        """Register a hook that runs for as long as this instance serves an object, alongside its other hooks.

        It starts after the first successful reconcile, and its `obj` is kept up to date in place. It is restarted with
        backoff if it fails, and cancelled when the object is moved, paused or deleted. It must let that cancellation
        through. It cannot call `ctx.prune`. A resource may have several daemons.
        """
        if hook is None:
            raise BadInput(f"A daemon of {self.kind} takes no options. Write @….daemon, with no brackets.")
        self.daemons[_unique(self._check("daemon", hook), self.daemons)] = hook
        return hook

    def admit(
        self, hook: Callable[[ObjT, ObjT | None, "AdmissionContext"], _N]
    ) -> Callable[[ObjT, ObjT | None, "AdmissionContext"], _N]:
        """Register `async def hook(new, old, ctx)`, which raises `Invalid` to refuse a write before it is stored.

        `old` is None on create. `shardctl webhook` runs it. A resource may have several, which run in order.
        """
        self._check("admit", hook, ("new", "old", "ctx"))
        self.admit_hooks.append(hook)
        return hook

    def default(self, hook: Callable[[ObjT, "AdmissionContext"], _N]) -> Callable[[ObjT, "AdmissionContext"], _N]:
        """Register `async def hook(new, ctx)`, which changes `new.spec` in place before an object is stored.

        `shardctl webhook` runs it, before the `admit` hooks. A resource may have several, which run in order.
        """
        self._check("default", hook, ("new", "ctx"))
        self.default_hooks.append(hook)
        return hook

    def version(
        self,
        name: str,
        *,
        spec: type[_OldSpec],
        up: Callable[[_OldSpec], "BaseModel"],
        down: Callable[[Any], _OldSpec],
        status: type[_OldStatus] | None = None,
        status_up: Callable[[_OldStatus], "BaseModel"] | None = None,
        status_down: Callable[[Any], _OldStatus] | None = None,
        rules: Rules = (),
    ) -> None:
        """Serve the kind at another version too. Hooks see only the main version, which is the one that is stored.

        Args:
            name: The version, such as "v1alpha1".
            spec: A pydantic model of the spec at that version.
            up: A plain function from that model to the main version's.
            down: A plain function from the main version's model to that one. What it leaves out is not lost.
            status: A model of the status at that version, if it differs from the main version's.
            status_up: Like `up`, for the status.
            status_down: Like `down`, for the status.
            rules: CEL rules on the spec at that version.
        """
        if not (isinstance(name, str) and NAME.fullmatch(name)):
            raise BadInput(f"{name!r:.100} cannot be a version of {self.kind}. Give it with no group: 'v1alpha1'.")
        if name == self.main_version or name in self.versions:
            raise BadInput(f"{self.kind} has the version {name} already. Declare each version once.")
        mapped = self._mapped(name, "spec", spec, {"up": up, "down": down})
        functions = {"status_up": status_up, "status_down": status_down}
        mapped_status = self._mapped(name, "status", status, functions) if status or status_up or status_down else None
        self.versions[name] = Version(mapped, mapped_status, parse_rules(self.kind, rules))

    def _mapped(self, version: str, part: str, model: object, functions: dict[str, Any]) -> Mapped:
        where = f"{self.kind} {version}"
        if (self.spec if part == "spec" else self.status) is None:
            raise BadInput(f"{self.kind} has no {part} model to convert {version} to. Add {part}= to its resource().")
        if (codec := codec_for(part, where, model)) is None:
            raise BadInput(f"{where} has no {part} model. Add {part}= to its version().")
        for argument, function in functions.items():
            if not callable(function) or inspect.iscoroutinefunction(function):
                raise BadInput(f"{argument}= on {where} must be a plain function, declared with `def`.")
            check_arguments(function, f"{argument}= on {where}", part)
        return Mapped(codec, *functions.values())

    def _register(self, name: HookName, hook: Hook[ObjT, _R]) -> Hook[ObjT, _R]:
        called = self._check(name, hook)
        if name in self.hooks:
            raise BadInput(f"{self.kind} has a {name} hook already, and {called} is a second. Merge them into one.")
        self.hooks[name] = hook
        return hook

    def _check(self, role: str, hook: AnyHook, arguments: tuple[str, ...] = ("obj", "ctx")) -> str:
        """Raise `BadInput` if the function cannot be a hook, and otherwise return its name."""
        called = getattr(hook, "__name__", repr(hook))
        is_async = inspect.iscoroutinefunction(hook)
        if not is_async:
            in_thread = "asyncio.to_thread" if role in ("admit", "default") else "ctx.in_thread"
            raise BadInput(
                f"The {role} hook of {self.kind}, {called}, is not async. Declare it with `async def`, "
                f"and put its blocking calls in `await {in_thread}(...)`."
            )
        check_arguments(hook, f"The {role} hook of {self.kind}, {called},", *arguments)
        return called


def check_arguments(hook: Callable[..., object], what: str, *arguments: str) -> None:
    try:
        inspect.signature(hook).bind(*arguments)
    except TypeError:
        raise BadInput(f"{what} has the wrong arguments. Make it take ({', '.join(arguments)}).") from None


def _unique(name: str, taken: Collection[str]) -> str:
    """Add a number to the name if it is taken. Hooks that are defined in a loop all have the same name."""
    return f"{name}-{len(taken) + 1}" if name in taken else name


@dataclass(frozen=True)
class Object(Generic[SpecT, StatusT]):
    """A primary object, as the hooks of a resource with a `spec` model get it.

    Attributes:
        name: The object's name.
        namespace: Its namespace, or "" if it is cluster-scoped.
        uid: Its uid.
        labels: Its labels, without shardctl's. To label a child, copy `ctx.labels` instead.
        annotations: Its annotations.
        spec: Its spec, as the `spec` model.
        status: Its status, as the `status` model, or as a dict if there is no model. It is None while the stored status
            does not fit the model, as when a required field has not been written yet.
        raw: The whole object, as a dict.
    """

    name: str
    namespace: str
    uid: str
    labels: dict[str, str]
    annotations: dict[str, str] = field(repr=False)
    spec: SpecT = field(repr=False)
    # `Any` stands for None here, so that a type checker checks the model's fields without demanding a test for None.
    status: StatusT | Any = field(repr=False)
    raw: Json = field(repr=False)
