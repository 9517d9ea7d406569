"""A primary kind, once discovery has said what its declaration means in this cluster."""

from dataclasses import dataclass
from functools import cached_property

from shardctl.children.kinds import with_declared
from shardctl.kube.client import Client, Query
from shardctl.model.errors import BadInput, UnknownKind
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.names import Marks
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.step import is_paused
from shardctl.sdk.declaration import Declaration, Watch

_ROOM_FOR_ANNOTATIONS, _ROOM_FOR_OBJECT = 250_000, 1_400_000  # bytes, a little short of Kubernetes' limits


@dataclass(frozen=True, eq=False)
class PrimaryKind:
    resource: Declaration
    kind: Kind
    marks: Marks
    owns: dict[Kind, Query]
    reads: tuple[Query, ...]

    @classmethod
    async def resolve(cls, client: Client, resource: Declaration, marks: Marks) -> "PrimaryKind":
        async def query(watch: Watch) -> Query:
            kind = await client.discovery.kind(watch.api_version, watch.kind)
            return Query(kind, Selector.coerce(watch.labels), FieldSelector.parse(watch.fields or ""))

        kind = await client.discovery.kind(resource.api_version, resource.kind)
        if resource.singleton == "namespace" and not kind.namespaced:
            raise BadInput(f"{kind.name} is cluster-scoped, so it has no namespace. Use singleton='cluster'.")
        if resource.crd.scope not in (None, actual := "Namespaced" if kind.namespaced else "Cluster"):
            raise BadInput(f"{kind.name} is {actual} in this cluster. Write scope={actual!r}, or leave scope out.")
        owns = {}
        for watch in resource.owns:
            try:
                child = await query(watch)
                owns[child.kind] = child
            except UnknownKind:
                if not resource.owns_any:  # what a chart might make need not exist in this cluster
                    raise
        return cls(resource, kind, marks, owns, tuple([await query(watch) for watch in resource.reads]))

    @property
    def watched_from_the_start(self) -> dict[Kind, Query]:
        return {} if self.resource.owns_any else self.owns

    @cached_property
    def kinds_note(self) -> str:
        return with_declared("", self.watched_from_the_start)

    def annotations_due(self, obj: StoredObject) -> dict[str, str]:
        """What makes the object list the kinds under `owns`, for a version of the operator that lacks one of them."""
        note = obj.meta.annotations.get(self.marks.kinds, "")
        if not self.kinds_note or note == self.kinds_note:
            return {}
        due = with_declared(note, self.watched_from_the_start)
        others = sum(len(key.encode()) + len(value.encode()) for key, value in obj.meta.annotations.items())
        has_room = others + len(due) < _ROOM_FOR_ANNOTATIONS and len(obj.raw) < _ROOM_FOR_OBJECT
        return {self.marks.kinds: due} if due != note and has_room else {}

    @property
    def has_rules(self) -> bool:
        """Whether an object must be accepted before it is reconciled."""
        return self.resource.spec is not None or self.has_rules_beyond_spec

    @property
    def has_rules_beyond_spec(self) -> bool:
        return bool("validate" in self.resource.hooks or self.resource.required_name or self.resource.singleton)

    def halted(self, obj: StoredObject) -> bool:
        """Whether it is paused or being deleted, so that no daemon may run for it."""
        return bool(obj.meta.deletion_timestamp) or is_paused(obj)

    def our_finalizers(self, obj: StoredObject) -> list[str]:
        ours = (self.marks.finalizer, *self.resource.previous_finalizers)
        return [name for name in obj.meta.finalizers if name in ours]

    def finalizers_due(self, obj: StoredObject, *, needed: bool = False) -> list[str] | None:
        """What a living object's finalizers should be changed to, if anything."""
        ours = self.our_finalizers(obj)
        needed = needed or bool(ours) or "finalize" in self.resource.hooks
        # Garbage collection does not reach from a namespaced parent to a cluster-scoped child.
        needed = needed or (self.kind.namespaced and not all(kind.namespaced for kind in self.watched_from_the_start))
        if not needed or obj.meta.deletion_timestamp or ours == [self.marks.finalizer]:
            return None
        return [name for name in obj.meta.finalizers if name not in ours] + [self.marks.finalizer]

    def wakes(self, old: StoredObject, new: StoredObject) -> bool:
        if self.edited(old, new) or (self.kinds_note and _lost(self.marks.kinds, old, new)):
            return True
        return any(old.field(path) != new.field(path) for path in self.resource.wake_on)

    def edited(self, old: StoredObject, new: StoredObject) -> bool:
        """Whether a change is more than status, finalizers and shardctl's own annotations."""
        before, after = old.meta, new.meta
        if before.labels != after.labels or before.deletion_timestamp != after.deletion_timestamp:
            return True
        own = {self.marks.restamp: "", self.marks.kinds: "", self.marks.propagation: ""}
        if before.annotations != after.annotations and before.annotations | own != after.annotations | own:
            return True
        if before.generation and (self.kind.has_status or before.generation == after.generation):
            return before.generation != after.generation
        # With no status subresource a status write raises the generation, and some kinds have no generation at all.
        return _body(old) != _body(new)


def _lost(annotation: str, old: StoredObject, new: StoredObject) -> bool:
    return annotation in old.meta.annotations and annotation not in new.meta.annotations


def _body(obj: StoredObject) -> dict[str, object]:
    return {
        key: value for key, value in obj.to_dict().items() if key not in ("apiVersion", "kind", "metadata", "status")
    }
