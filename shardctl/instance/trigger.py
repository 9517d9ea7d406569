"""The key by which a primary object is queued, and the change that triggered its reconcile."""

from enum import StrEnum
from typing import NamedTuple, Protocol

from shardctl.model.objects import Key, Kind, StoredObject, path_of


class ObjectKey(NamedTuple):
    """Identifies a primary object by name. It has no uid, so an object that is created again has the same key."""

    kind: Kind
    namespace: str  # "" if it is cluster-scoped
    name: str

    @classmethod
    def of(cls, obj: StoredObject) -> "ObjectKey":
        return cls(obj.kind, obj.meta.namespace, obj.meta.name)

    @property
    def namespaced_name(self) -> Key:
        return self.namespace, self.name

    def __str__(self) -> str:
        return f"{self.kind.name} {path_of(self.namespaced_name)}"


class Reason(StrEnum):
    ADDED = "added"
    MODIFIED = "modified"
    DELETED = "deleted"
    LISTED = "listed"
    CLAIMED = "claimed"
    RELEASED = "released"
    REASSIGNED = "reassigned"
    RETRY = "retry"
    REQUEUE = "requeue"
    RESYNC = "resync"
    WOKEN = "woken"
    TIMER = "timer"
    DAEMON = "daemon"
    LEASE_LOST = "lease lost"
    LEASE_GIVEN_UP = "lease given up"


class _Change(Protocol):
    """The part of `kube.store.Change` that is used here. Modules that may not depend on the client import this file."""

    @property
    def obj(self) -> StoredObject: ...

    @property
    def verb(self) -> str: ...


class Trigger(NamedTuple):
    """Which object changed, and how."""

    kind: str
    namespace: str | None
    name: str
    change: str  # the value of a `Reason`

    @classmethod
    def of(cls, obj: StoredObject | ObjectKey, reason: Reason) -> "Trigger":
        namespace, name = obj.namespaced_name if isinstance(obj, ObjectKey) else obj.key
        return cls(obj.kind.name, namespace or None, name, reason.value)

    @classmethod
    def of_change(cls, change: _Change) -> "Trigger":
        return cls.of(change.obj, Reason(change.verb))

    def __str__(self) -> str:
        return f"{self.kind} {path_of((self.namespace or '', self.name))} {self.change}"
