"""Whether an object may be reconciled: `required_name`, `singleton`, the model and `validate`, with no webhook."""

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

# creationTimestamp counts whole seconds. After one more, no object can appear with the same timestamp as this one.
_SAME_SECOND = 1.0


@dataclass(frozen=True)
class Refusal:
    reason: str
    message: str


def _seniority(obj: StoredObject) -> tuple[str, str, str]:
    return obj.meta.creation_timestamp or "", obj.meta.name, obj.meta.namespace


class Singleton:
    """Finds which object of a singleton kind counts, among all of them, whichever shard owns them."""

    def __init__(self, cache_group: CacheGroup, primary: PrimaryKind, dependents: Dependents) -> None:
        self.cache = Cache(cache_group, "singleton", Query(primary.kind, metadata_only=True), self._changed)
        self._client = cache_group.client
        self._resource = primary.resource
        self._dependents = dependents

    def cover(self, namespaces: Namespaces) -> None:
        self.cache.cover(EVERYWHERE if self._resource.singleton == "cluster" else namespaces)

    async def winner(self, served: ServedObject, *, trusted: bool) -> StoredObject:
        """A cache that lags could let two win, so a new winner is confirmed by a live list unless `trusted`."""
        obj = served.obj
        domain = self._domain(obj)
        served.depend_on((self, domain))
        winner = self._oldest(self._cached(domain), obj)
        if not self.cache.synced(obj.meta.namespace) or (winner.meta.uid == obj.meta.uid and not trusted):
            rivals, _ = await self._client.snapshot(self.cache.query, domain)
            winner = self._oldest(rivals, obj)
        return winner

    def _domain(self, obj: StoredObject) -> str | None:
        return obj.meta.namespace if self._resource.singleton == "namespace" else None

    def _cached(self, domain: str | None) -> Iterable[StoredObject]:
        return self.cache.store if domain is None else self.cache.store.within(domain)

    def _oldest(self, rivals: Iterable[StoredObject], obj: StoredObject) -> StoredObject:
        # One with the wrong name can never be served, so it must not keep the right one out.
        eligible = (rival for rival in rivals if self._resource.required_name in (None, rival.meta.name))
        return min([obj, *eligible], key=_seniority)

    def _changed(self, change: Change) -> None:
        obj, domain = change.obj, self._domain(change.obj)
        waiting = self._dependents.get((self, domain))
        if waiting and not (change.old and change.new) and self._oldest(self._cached(domain), obj) is obj:
            for served in waiting:
                served.enqueue(Trigger.of_change(change))


def is_accepted_without_hooks(primary: PrimaryKind, obj: StoredObject) -> bool:
    """Whether it is known to be accepted with no request and no hook, so that its claim can bring the finalizer."""
    if primary.resource.spec is None or primary.has_rules_beyond_spec:
        return not primary.has_rules
    try:
        primary.resource.spec.read(obj.to_dict().get("spec"))
    except Exception:  # the author's validators may raise anything, which the object's reconcile reports
        return False
    return True


def may_announce_late(primary: PrimaryKind, obj: StoredObject) -> bool:
    """Whether Accepted=True can wait for the hook's own status write. A false one is corrected at once."""
    if primary.resource.spec is None or primary.has_rules_beyond_spec:
        return False
    earlier = find_condition(obj.to_dict(), ACCEPTED)
    return earlier is None or earlier.get("status") == "True"


async def examine(served: ServedObject, obj: StoredObject, ctx: Context, singleton: Singleton | None) -> Refusal | None:
    """Why the object is refused, or None if it is accepted."""
    resource = served.primary.resource
    if resource.required_name not in (None, obj.meta.name):
        name = resource.required_name
        return Refusal("WrongName", f"A {resource.kind} must be named {name}. Copy this one to that name.")
    if singleton:
        earlier = find_condition(obj.to_dict(), ACCEPTED)
        early = served.owned.since + _SAME_SECOND - time.monotonic()
        if early > 0 and earlier is None:
            raise TooEarly(early)
        winner = await singleton.winner(served, trusted=earlier is not None and earlier.get("status") == "True")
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
