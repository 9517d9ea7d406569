"""Delete children: those that a run no longer wants, and those that garbage collection cannot reach."""

import contextlib
from collections.abc import Collection, Iterable

from shardctl.kube.client import Query
from shardctl.library.children.family import Family, keeps_changing
from shardctl.model.child_marks import Hold, created_mark, hold_on, is_left_to_finalizer, without_parent
from shardctl.model.errors import ApiError, UnknownKind
from shardctl.model.labels import Selector
from shardctl.model.namespaces import NAMESPACE, Namespaces, SomeNamespaces
from shardctl.model.objects import GroupKind, Key, Kind, StoredObject
from shardctl.model.parentage import Tie
from shardctl.model.propagation import Propagation, rules_out_orphan


async def prune(family: Family, wanted: Collection[tuple[GroupKind, Key]]) -> None:
    parent = family.served.as_parent
    if parent.propagation and not parent.propagation.deletes:
        return
    stamped = family.cached()
    staying = [
        child
        for child in stamped
        if (child.kind.group_kind, child.key) in wanted
        or hold_on(child, parent) is Hold.NONE
        or child.meta.annotations.get(family.marks.applied) == created_mark(parent)
    ]
    uids = {child.meta.uid for child in staying}
    for child in stamped:
        unwanted = child.meta.uid not in uids and not child.meta.deletion_timestamp
        if unwanted and await _may_delete(family, child, staying):
            await family.delete(child)


async def shows_no_orphaning(family: Family) -> bool:
    """Whether a child proves that the deletion of its parent was not one that orphans."""
    parent = family.served.obj
    home = SomeNamespaces.of(parent.meta.namespace) if parent.meta.namespace else family.state.instance.namespaces()
    for kind in family.caches:
        for child in await _stamped(family, kind, home):
            if rules_out_orphan(child, parent) and family.judge(child).tie is not Tie.FOREIGN:
                return True
    return False


async def sweep(family: Family) -> list[StoredObject]:
    """Do what the deletion's policy asks of the finalizer, and return the children that the parent must wait for."""
    parent = family.served.as_parent
    policy = parent.propagation or Propagation.UNKNOWN
    stamped = [child for kind in family.caches for child in await _stamped(family, kind, _places(family, kind, policy))]
    if policy is Propagation.ORPHAN:
        for child in stamped:
            await _orphan(family, child)
        return []
    staying = [child for child in stamped if hold_on(child, parent) is Hold.NONE]
    waited_for = []
    for child in stamped:
        if not is_left_to_finalizer(child, parent) or not await _may_delete(family, child, staying):
            continue
        if policy is Propagation.UNKNOWN:
            await family.warn(
                "ChildKept",
                f"{child} is kept: no instance saw {parent.obj} being deleted, and nothing shows that its children "
                "were to go with it. Find out whether anything still uses it.",
            )
            continue
        if not child.meta.deletion_timestamp:
            await family.delete(child, policy)
        holds_parent = (child.kind, child.meta.name) == (NAMESPACE, parent.obj.meta.namespace)
        if policy is Propagation.FOREGROUND and not holds_parent:
            waited_for.append(child)
    return waited_for


async def _may_delete(family: Family, child: StoredObject, staying: Iterable[StoredObject]) -> bool:
    verdict = family.judge(child)
    if verdict.tie is not Tie.OURS:
        await family.report_kept(child, verdict)
        return False
    if child.kind == NAMESPACE and (inside := next((it for it in staying if it.key[0] == child.meta.name), None)):
        await family.warn("ChildKept", f"{child} is kept: it holds {inside}, which must stay.")
        return False
    return True


async def _orphan(family: Family, child: StoredObject) -> None:
    """The collector misses a child that a running hook made just as the parent was deleted."""
    parent = family.served.as_parent
    if parent.is_owner_of(child) and family.judge(child).tie is not Tie.FOREIGN:
        references = without_parent(child.outline()["metadata"]["ownerReferences"], parent)
        patch = {"metadata": {"resourceVersion": child.meta.resource_version, "ownerReferences": references}}
        try:
            await family.client.patch(child.kind, child.key, patch, family.guard)
        except ApiError as error:
            if not error.outdated:
                raise
            if (live := await family.client.get(child.kind, child.key)) and parent.is_owner_of(live):
                raise keeps_changing(child) from None


def _places(family: Family, kind: Kind, policy: Propagation) -> Namespaces | None:
    """Where to look. None: the collector sees to every child of the kind."""
    home, scope = family.served.obj.meta.namespace, family.state.instance.namespaces()
    if policy is not Propagation.BACKGROUND or kind.resource == "secrets":  # a Helm release's have no reference
        return scope | SomeNamespaces.of(home) if home else scope
    if not home:
        return None
    return SomeNamespaces(scope.names - {home}) if isinstance(scope, SomeNamespaces) else scope


async def _stamped(family: Family, kind: Kind, namespaces: Namespaces | None) -> list[StoredObject]:
    """List the parent's children from the API server, whichever partition has stamped them."""
    if namespaces is None:
        return []
    stamp = Selector.equal(family.marks.parent, family.served.parent)
    try:
        return await family.client.find(Query(kind, stamp, metadata_only=True), namespaces)
    except ApiError as error:
        if error.status != 404:
            raise
    with contextlib.suppress(UnknownKind):  # a kind that has gone has no objects
        if (other := await family.client.discovery.preferred(kind.group_kind)) != kind:
            return await family.client.find(Query(other, stamp, metadata_only=True), namespaces)
    return []
