"""`Operator`, on which an author declares the primary kinds and the hooks of the whole process."""

import inspect
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack, overload

from shardctl.model.errors import BadInput
from shardctl.model.labels import Selector
from shardctl.model.names import check_name
from shardctl.model.objects import GroupKind, Json
from shardctl.sdk.crd_options import Columns, CrdOptions, Rules, listed
from shardctl.sdk.declaration import Watch, WatchIf, check_kind, check_seconds, codec_for
from shardctl.sdk.resource import Resource, check_arguments

if TYPE_CHECKING:  # declaring an operator needs neither the client nor pydantic, which are slow to import
    from pydantic import BaseModel

    from shardctl.sdk.reader import Reader
    from shardctl.sdk.resource import Object

# A handover waits for the running hook, so a hook that hangs must be cancelled eventually. Five minutes is Helm's
# default timeout, and ten times the timeout of one API request.
DEFAULT_TIMEOUT = 300.0
_FIELD_PATH = re.compile(r"\.?(status|spec|metadata)(\.[\w-]+)*")
_VERSION = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+!-]{0,62}")

Lifespan = Callable[["Reader"], AsyncIterator[Any]]
_Spec = TypeVar("_Spec", bound="BaseModel")
_Status = TypeVar("_Status", bound="BaseModel")
_L = TypeVar("_L", bound=Lifespan)
_P = TypeVar("_P", bound=Callable[[], None])


class _Options(TypedDict, total=False):
    """The arguments of `resource` that do not change the type of its hooks."""

    selector: str | Mapping[str, Any] | None
    owns: Iterable[tuple[str, str] | Watch]
    reads: Iterable[tuple[str, str] | Watch]
    singleton: Literal["namespace", "cluster"] | None
    required_name: str | None
    resync: float | None
    timeout: float
    previous_finalizers: Iterable[str]
    owns_any: bool
    watch_if: WatchIf | None
    sdk_ownership: bool
    wake_on: Iterable[str]
    plural: str | None
    scope: Literal["Namespaced", "Cluster"] | None
    short_names: Iterable[str]
    printer_columns: Columns
    selectable_fields: Iterable[str]
    rules: Rules
    scale: Iterable[str]


class Operator:
    """A Kubernetes operator: the kinds that it reconciles, and their hooks. `shardctl run` serves one shard of it.

    `name` must be a DNS label. It is part of the keys of the operator's labels, and of the names of its Shards and
    Leases. `version` is the version of the operator's own code, such as "1.4.0", for `shardctl status` and the metrics.
    """

    def __init__(self, name: str, version: str | None = None) -> None:
        self.name = check_name("operator", name)
        self.version = None if version is None else _check_version(version)
        self.resources: list[Resource[Any]] = []
        self.lifespan_hook: Lifespan | None = None
        self.preflight_hooks: list[Callable[[], None]] = []

    @overload
    def resource(
        self, api_version: str, kind: str, *, spec: type[_Spec], status: type[_Status], **options: Unpack[_Options]
    ) -> "Resource[Object[_Spec, _Status]]": ...

    @overload
    def resource(
        self, api_version: str, kind: str, *, spec: type[_Spec], status: None = None, **options: Unpack[_Options]
    ) -> "Resource[Object[_Spec, Json]]": ...

    @overload
    def resource(
        self,
        api_version: str,
        kind: str,
        *,
        spec: None = None,
        status: "type[BaseModel] | None" = None,
        **options: Unpack[_Options],
    ) -> Resource[Json]: ...

    def resource(
        self,
        api_version: str,
        kind: str,
        *,
        spec: "type[BaseModel] | None" = None,
        status: "type[BaseModel] | None" = None,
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
        sdk_ownership: bool = False,
        wake_on: Iterable[str] = (),
        plural: str | None = None,
        scope: Literal["Namespaced", "Cluster"] | None = None,
        short_names: Iterable[str] = (),
        printer_columns: Columns = (),
        selectable_fields: Iterable[str] = (),
        rules: Rules = (),
        scale: Iterable[str] = (),
    ) -> Resource[Any]:
        """Declare a kind that this operator reconciles, and return the `Resource` on which to register its hooks.

        The arguments from `plural` on describe the CRD that `shardctl crd` generates.

        Args:
            api_version: The group and version, such as "example.com/v1".
            kind: The kind, such as "Cache".
            spec: A pydantic model of the spec. With it, hooks get an `Object` instead of a dict, and an object whose
                spec is invalid is not reconciled.
            status: A pydantic model of the status. Give each field a default.
            selector: A label selector, as a string or a dict, that objects of this kind must match.
            owns: The kinds of children, each an (apiVersion, kind) pair or a `Watch`. A change to a child triggers a
                reconcile of its parent.
            reads: Other kinds to watch. A change triggers a reconcile of the objects whose `reconcile` has read it.
            singleton: Reconcile only the oldest object in each "namespace", or in the "cluster".
            required_name: The only name that an object may have.
            resync: Seconds between reconciles when nothing changes. By default there are none.
            timeout: Seconds after which a hook or a timer is cancelled and retried.
            previous_finalizers: The finalizers of an earlier operator, which this one replaces with its own.
            owns_any: Allow children of any kind. `ctx.proxy()` needs this.
            watch_if: With `owns_any`, a function of (apiVersion, kind, namespaced) that says whether to watch a kind.
            sdk_ownership: Of the children that a program creates, delete with the parent only those that the Operator
                SDK would delete.
            wake_on: Field paths, such as "status.phase", at which a change also triggers a reconcile.
            plural: The plural name. By default it is derived from the kind.
            scope: "Namespaced", which is the default, or "Cluster".
            short_names: Short names for kubectl.
            printer_columns: Columns for `kubectl get`, such as {"Size": "status.size"}, or a list as in a CRD.
            selectable_fields: Paths that field selectors may use, such as ["spec.region"].
            rules: CEL rules on the spec, such as {"self.min <= self.max": "min is above max"}, or a list as in a CRD.
            scale: Paths for the scale subresource: ["spec.replicas", "status.replicas"], and optionally a selector's.
        """
        check_kind(api_version, kind)
        if any(other.group_kind == GroupKind.of(api_version, kind) for other in self.resources):
            raise BadInput(f"The operator {self.name} declares {kind} twice. Keep one call to resource() for it.")
        if singleton not in (None, "namespace", "cluster"):
            raise BadInput(f"singleton={singleton!r} on {kind} is not valid. Give 'namespace' or 'cluster'.")
        if isinstance(previous_finalizers, str):
            raise BadInput(f"previous_finalizers on {kind} takes a list. Write [{previous_finalizers!r}].")
        if watch_if and not owns_any:
            raise BadInput(f"watch_if on {kind} chooses among kinds found at run time. Add owns_any=True, or drop it.")
        parsed = Selector.coerce(selector)
        if selector is not None and not parsed:
            raise BadInput(f"The selector of {kind} is empty. Fill it in, or leave it out.")
        resource: Resource[Any] = Resource(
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
            codec_for("spec", kind, spec),
            codec_for("status", kind, status),
            _wake_on(kind, wake_on),
            CrdOptions.parse(kind, plural, scope, short_names, printer_columns, selectable_fields, rules, scale),
            sdk_ownership=sdk_ownership,
        )
        if resource.describes_crd:
            from shardctl.sdk.crd import check_paths

            check_paths(resource)
        self.resources.append(resource)
        return resource

    def lifespan(self, hook: _L) -> _L:
        """Register `async def hook(reader)`, a generator that yields once, to set up and clean up the process.

        The code before the `yield` runs at the start, on a standby instance too, and the code after it runs at the end.
        The value that it yields is `ctx.state` in every hook.
        """
        yields = inspect.isasyncgenfunction(hook)
        if not yields:
            raise BadInput("The lifespan hook must be an `async def` that yields once, with no other decorator.")
        check_arguments(hook, "The lifespan hook", "reader")
        if self.lifespan_hook:
            raise BadInput(f"The operator {self.name} has a lifespan hook already. Merge the two into one.")
        self.lifespan_hook = hook
        return hook

    def preflight(self, hook: _P) -> _P:
        """Register a plain function with no arguments, which raises if this machine cannot run the operator.

        It runs at the start, before anything is written to the cluster.
        """
        if inspect.iscoroutinefunction(hook):
            raise BadInput("A preflight hook is a plain function. Declare it with `def`, not `async def`.")
        check_arguments(hook, "The preflight hook")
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


def _check_version(version: object) -> str:
    if not (isinstance(version, str) and _VERSION.fullmatch(version.strip())):
        raise BadInput(
            f"version={version!r:.100} is not valid. Give text such as '1.4.0', of at most 63 letters, digits, "
            "'.', '_', '+', '!' and '-'."
        )
    return version.strip()


def _wake_on(kind: str, given: Iterable[str]) -> tuple[str, ...]:
    paths = listed(f"wake_on on {kind}", given)
    for path in paths:
        if not (isinstance(path, str) and _FIELD_PATH.fullmatch(path.strip())):
            raise BadInput(f"wake_on on {kind} holds {path!r}. Give a path with no list in it, such as 'status.phase'.")
    return tuple(path.strip().removeprefix(".") for path in paths)
