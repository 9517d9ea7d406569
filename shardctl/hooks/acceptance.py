"""Check an object against `required_name`, `singleton`, its spec model and `validate` before it is reconciled.

No admission webhook is involved. The result goes into the object's Accepted condition.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from shardctl.children.served_parent import TooEarly
from shardctl.hooks.calling import argument, run_hook
from shardctl.instance.outcomes import error_text
from shardctl.instance.trigger import Trigger
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Query
from shardctl.kube.store import Change
from shardctl.model.conditions import ACCEPTED, find_condition
from shardctl.model.errors import Invalid
from shardctl.model.namespaces import EVERYWHERE, Namespaces
from shardctl.model.objects import StoredObject
from shardctl.sdk.context import Context
from shardctl.sdk.primary import PrimaryKind
from shardctl.sdk.served import Dependents, ServedObject

# The oldest singleton wins, and creationTimestamp has a resolution of one second. After waiting this long, no other
# object can still be created with the same timestamp.
_TIE_SECONDS = 1.0


@dataclass(frozen=True)
class Refusal:
    reason: str
    message: str


def _creation_order(obj: StoredObject) -> tuple[str, str, str]:
    return obj.meta.creation_timestamp or "", obj.meta.name, obj.meta.namespace


class Singleton:
    """Finds the one object of a singleton kind that is reconciled: the oldest, whichever shard owns it."""

    def __init__(self, cache_group: CacheGroup, primary: PrimaryKind, dependents: Dependents) -> None:
        self.cache = Cache(cache_group, "singleton", Query(primary.kind, metadata_only=True), self._changed)
        self._client = cache_group.client
        self._resource = primary.resource
        self._dependents = dependents

    def cover(self, namespaces: Namespaces) -> None:
        self.cache.cover(EVERYWHERE if self._resource.singleton == "cluster" else namespaces)

    async def winner(self, served: ServedObject, *, already_accepted: bool) -> StoredObject:
        """Return the oldest object. A stale cache could let two win, so a new winner is confirmed by a live list."""
        obj = served.obj
        namespace = self._namespace_of(obj)
        served.depend_on((self, namespace))
        winner = self._oldest(self._cached(namespace), obj)
        if not self.cache.synced(obj.meta.namespace) or (winner.meta.uid == obj.meta.uid and not already_accepted):
            others, _ = await self._client.snapshot(self.cache.query, namespace)
            winner = self._oldest(others, obj)
        return winner

    def _namespace_of(self, obj: StoredObject) -> str | None:
        """The namespace in which the object must be the only one. None means the whole cluster."""
        return obj.meta.namespace if self._resource.singleton == "namespace" else None

    def _cached(self, namespace: str | None) -> Iterable[StoredObject]:
        return self.cache.store if namespace is None else self.cache.store.within(namespace)

    def _oldest(self, others: Iterable[StoredObject], obj: StoredObject) -> StoredObject:
        # An object with the wrong name is never accepted, so it must not block one with the right name.
        eligible = (other for other in others if self._resource.required_name in (None, other.meta.name))
        return min([obj, *eligible], key=_creation_order)

    def _changed(self, change: Change) -> None:
        """When the oldest object is created or deleted, enqueue the objects whose acceptance depends on it."""
        obj, namespace = change.obj, self._namespace_of(change.obj)
        waiting = self._dependents.get((self, namespace))
        if waiting and not (change.old and change.new) and self._oldest(self._cached(namespace), obj) is obj:
            for served in waiting:
                served.enqueue(Trigger.of_change(change))


def is_accepted_without_hooks(primary: PrimaryKind, obj: StoredObject) -> bool:
    """Whether the object is certain to be accepted, judging without an API request or a hook."""
    if primary.resource.spec is None or primary.has_rules_beyond_spec:
        return not primary.has_rules
    try:
        primary.resource.spec.read(obj.to_dict().get("spec"))
    except Exception:  # an operator's validator may raise anything, and the reconcile will report it
        return False
    return True


def can_defer_accepted(primary: PrimaryKind, obj: StoredObject) -> bool:
    """Whether Accepted=True can go with the hook's own status write, which saves a request.

    An Accepted=False that is already on the object must be corrected before the hook runs.
    """
    if primary.resource.spec is None or primary.has_rules_beyond_spec:
        return False
    earlier = find_condition(obj.to_dict(), ACCEPTED)
    return earlier is None or earlier.get("status") == "True"


async def check_acceptance(
    served: ServedObject, obj: StoredObject, ctx: Context, singleton: Singleton | None
) -> Refusal | None:
    """Why the object is refused, or None if it is accepted."""
    resource = served.primary.resource
    if resource.required_name not in (None, obj.meta.name):
        name = resource.required_name
        return Refusal("WrongName", f"A {resource.kind} must be named {name}. Copy this one to that name.")
    if singleton:
        earlier = find_condition(obj.to_dict(), ACCEPTED)
        early = served.owned.since + _TIE_SECONDS - time.monotonic()
        if early > 0 and earlier is None:
            raise TooEarly(early)
        accepted = earlier is not None and earlier.get("status") == "True"
        winner = await singleton.winner(served, already_accepted=accepted)
        if winner.meta.uid != obj.meta.uid:
            return Refusal(
                "Duplicate",
                f"There can be one {resource.kind} in a {resource.singleton}, and {winner.path} came first. "
                "Make your changes in that one. This one is not reconciled while that one exists.",
            )
    try:
        if resource.spec:
            argument(served, obj, ctx)
        await run_hook("validate", served, obj, ctx)
    except Invalid as error:
        return Refusal("Invalid", ctx.redactor.redact(error_text(error)))
    return None
