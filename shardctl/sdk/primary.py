"""A primary kind's declaration, with its kinds resolved through the cluster's API discovery."""

from dataclasses import dataclass

from shardctl.children.served_parent import ParentKind
from shardctl.kube.client import Client, Query
from shardctl.model.errors import BadInput, UnknownKind
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.names import MetadataKeys
from shardctl.model.objects import StoredObject
from shardctl.model.step import is_paused
from shardctl.sdk.declaration import Declaration, Watch


@dataclass(frozen=True, eq=False)
class PrimaryKind(ParentKind):
    resource: Declaration
    reads: tuple[Query, ...]

    @classmethod
    async def resolve(cls, client: Client, resource: Declaration, keys: MetadataKeys) -> "PrimaryKind":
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
                if not resource.owns_any:  # a chart may name optional kinds that this cluster lacks
                    raise
        return cls(
            kind,
            keys,
            owns,
            resource.owns_any,
            resource.watch_if,
            resource.sdk_ownership,
            "finalize" in resource.hooks,
            resource.previous_finalizers,
            resource,
            tuple([await query(watch) for watch in resource.reads]),
        )

    @property
    def has_rules(self) -> bool:
        """Whether an object must be validated, and get the condition Accepted, before it is reconciled."""
        return self.resource.spec is not None or self.has_rules_beyond_spec

    @property
    def has_rules_beyond_spec(self) -> bool:
        return bool("validate" in self.resource.hooks or self.resource.required_name or self.resource.singleton)

    def halted(self, obj: StoredObject) -> bool:
        """Whether the object is paused or being deleted, so that no daemon may run for it."""
        return bool(obj.meta.deletion_timestamp) or is_paused(obj)

    def triggers_reconcile(self, old: StoredObject, new: StoredObject) -> bool:
        if self.edited(old, new) or (self.kinds_annotation and _lost(self.keys.kinds, old, new)):
            return True
        return any(old.field(path) != new.field(path) for path in self.resource.wake_on)

    def edited(self, old: StoredObject, new: StoredObject) -> bool:
        """Whether anything has changed other than the status, the finalizers and shardctl's own annotations."""
        before, after = old.meta, new.meta
        if before.labels != after.labels or before.deletion_timestamp != after.deletion_timestamp:
            return True
        own = {self.keys.release_marker: "", self.keys.kinds: "", self.keys.propagation: ""}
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
