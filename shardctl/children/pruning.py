"""Delete the children that `reconcile` no longer applies, and those that the garbage collector cannot delete.

A "former kind" is a kind of child that the parent's kinds annotation lists, and that is not under `owns`. Another
version of the operator created those children, such as a canary that was rolled back.
"""

import contextlib
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from shardctl.children.children import Children, keeps_changing
from shardctl.children.kinds import without_kinds
from shardctl.children.metadata import Cleanup, cleanup_of, is_left_to_finalizer, is_prunable, without_parent
from shardctl.children.parentage import ChildOwnership
from shardctl.children.propagation import Propagation, rules_out_orphan
from shardctl.children.versions import version_patch
from shardctl.model.errors import ApiError, UnknownKind
from shardctl.model.namespaces import NAMESPACE, Namespaces, SomeNamespaces
from shardctl.model.objects import GroupKind, Key, Kind, StoredObject

_FORMER_KINDS = "former kinds"  # the name under which failures are reported


async def prune(children: Children, wanted: Collection[tuple[GroupKind, Key]]) -> None:
    parent = children.served.as_parent
    if parent.propagation and not parent.propagation.deletes:
        return
    labeled = children.cached()
    staying = [
        child for child in labeled if (child.kind.group_kind, child.key) in wanted or not is_prunable(child, parent)
    ]
    uids = {child.meta.uid for child in staying}
    for child in labeled:
        unwanted = child.meta.uid not in uids and not child.meta.deletion_timestamp
        if unwanted and await _may_delete(children, child, staying):
            await children.delete(child)


async def prune_former_kinds(children: Children, *, pruned: bool) -> bool:
    """Delete the children of former kinds if the hook called `prune`, and warn of those that are kept.

    Return False if some cannot be listed or deleted. The caller must then try again later.
    """
    served = children.served
    if not served.former_kinds or served.former_kinds_done == (served.kinds_annotation, pruned):
        served.recovered(_FORMER_KINDS)
        return True
    parent, former, found = served.as_parent, served.former_kinds, await _find_former_children(children)
    undeclared = served.undeclared_kinds
    kept = (child for child in found.children if child.kind.group_kind in undeclared or not is_prunable(child, parent))
    staying = [*children.cached(), *kept]
    left: set[GroupKind] = set()
    for child in found.children:
        if cleanup_of(child, parent) is Cleanup.NONE or child.meta.deletion_timestamp:
            continue
        if child.kind.group_kind in undeclared:
            await _report_undeclared(children, child)
        elif not (pruned and is_prunable(child, parent)) or (child.kind == NAMESPACE and found.errors):
            reason = "`prune` cannot delete it" if pruned else "the reconcile hook does not call `prune`"
            await children.warn(
                "ChildKept", f"{child} is kept: its kind is no longer under `owns`, and {reason}. Nothing updates it."
            )
        elif await _may_delete(children, child, staying):
            try:
                await children.delete(child)
                continue
            except ApiError as error:
                found.errors[child.kind.group_kind] = error
        left.add(child.kind.group_kind)
    if done := former - left - found.errors.keys():
        await children.annotate_parent({children.keys.kinds: without_kinds(served.kinds_annotation, done) or None})
    message = {kind: await _report_inaccessible(children, kind, error) for kind, error in found.errors.items()}
    # A 403 is no failure for an undeclared kind, because its children are kept anyway.
    if failed := [
        message[kind] for kind, error in found.errors.items() if kind not in undeclared or error.status != 403
    ]:
        served.failed(_FORMER_KINDS, " ".join(failed))
        return False
    served.former_kinds_done = served.kinds_annotation, pruned
    served.recovered(_FORMER_KINDS)
    return True


async def shows_no_orphaning(children: Children) -> bool:
    """Whether any child proves that the parent was not deleted with the policy Orphan."""
    parent = children.served.obj
    own_namespace = SomeNamespaces.of(parent.meta.namespace) if parent.meta.namespace else children.scope
    for kind in children.caches:
        for child in await children.listed(kind, own_namespace):
            if rules_out_orphan(child, parent) and children.classify(child).ownership is not ChildOwnership.FOREIGN:
                return True
    return False


async def sweep(children: Children) -> list[StoredObject]:
    """The finalizer's work: delete or orphan the children that the garbage collector does not handle.

    Return the children that must be gone before the finalizer is removed.
    """
    parent = children.served.as_parent
    policy = parent.propagation or Propagation.UNKNOWN
    former_children = await _find_former_children(children)
    labeled = former_children.children
    for kind in children.caches:
        if (namespaces := _namespaces_to_sweep(children, kind, policy)) is not None:
            labeled += await children.listed(kind, namespaces)
    for former, error in former_children.errors.items():
        await _report_or_raise(children, former, error)
    if policy is Propagation.ORPHAN:
        for child in labeled:
            await _orphan(children, child)
        return []
    undeclared = children.served.undeclared_kinds
    staying = [
        child for child in labeled if cleanup_of(child, parent) is Cleanup.NONE or child.kind.group_kind in undeclared
    ]
    waited_for = []
    for child in labeled:
        if not is_left_to_finalizer(child, parent) or not await _may_delete(children, child, staying):
            continue
        if child.kind.group_kind in undeclared:
            await _report_undeclared(children, child)
            continue
        if policy is Propagation.UNKNOWN:
            await children.warn(
                "ChildKept",
                f"{child} is kept: no instance saw {parent.obj} being deleted, and nothing shows that its children "
                "were to go with it. Find out whether anything still uses it.",
            )
            continue
        if not child.meta.deletion_timestamp:
            try:
                await children.delete(child, policy)
            except ApiError as error:
                await _report_or_raise(children, child.kind.group_kind, error)
                continue
        holds_parent = (child.kind, child.meta.name) == (NAMESPACE, parent.obj.meta.namespace)
        if policy is Propagation.FOREGROUND and not holds_parent:
            waited_for.append(child)
    return waited_for


async def _report_or_raise(children: Children, kind: GroupKind, error: ApiError) -> None:
    """Report a 403 for a former kind, and raise any other error.

    The permissions for that kind may have been removed with the version that used it, and must not block a deletion.
    """
    if error.status != 403 or kind not in children.served.former_kinds:
        raise error
    await _report_inaccessible(children, kind, error)


async def _may_delete(children: Children, child: StoredObject, staying: Iterable[StoredObject]) -> bool:
    parentage = children.classify(child)
    if parentage.ownership is not ChildOwnership.OURS:
        await children.report_kept(child, parentage)
        return False
    if child.kind == NAMESPACE and (inside := next((it for it in staying if it.key[0] == child.meta.name), None)):
        await children.warn("ChildKept", f"{child} is kept: it holds {inside}, which must stay.")
        return False
    return True


async def _orphan(children: Children, child: StoredObject) -> None:
    """Remove the child's ownerReference. The garbage collector misses a child created during the deletion."""
    parent = children.served.as_parent
    if parent.is_owner_of(child) and children.classify(child).ownership is not ChildOwnership.FOREIGN:
        references = without_parent(child.to_dict()["metadata"]["ownerReferences"], parent)
        patch = {"metadata": {"resourceVersion": child.meta.resource_version, "ownerReferences": references}}
        try:
            await children.client.patch(child.kind, child.key, patch, children.guard)
        except ApiError as error:
            if not error.outdated:
                raise
            if (live := await children.client.get(child.kind, child.key)) and parent.is_owner_of(live):
                raise keeps_changing(child) from None


def _namespaces_to_sweep(children: Children, kind: Kind, policy: Propagation) -> Namespaces | None:
    """The namespaces in which the finalizer must list this kind. None if the garbage collector handles every child."""
    own_namespace, scope = children.served.obj.meta.namespace, children.scope
    if policy is not Propagation.BACKGROUND or kind.resource == "secrets":  # Helm's Secrets have no ownerReference
        return scope | SomeNamespaces.of(own_namespace) if own_namespace else scope
    if not own_namespace:
        return None
    return SomeNamespaces(scope.names - {own_namespace}) if isinstance(scope, SomeNamespaces) else scope


@dataclass
class _FormerChildren:
    children: list[StoredObject] = field(default_factory=list)  # every object that has the parent's label
    errors: dict[GroupKind, ApiError] = field(default_factory=dict)


async def _find_former_children(children: Children) -> _FormerChildren:
    """List the parent's children of each former kind, and give them this partition's label.

    The chart's admission policy lets a partition delete only the children that have its label.
    """
    served, found = children.served, _FormerChildren()
    own_namespace = served.obj.meta.namespace
    # A parent with a child in another namespace has our finalizer, so without it only its own namespace is listed.
    namespaces = (
        children.scope if not own_namespace or served.primary.our_finalizers(served.obj) else SomeNamespaces.of()
    )
    for wanted in served.former_kinds:
        try:
            with contextlib.suppress(UnknownKind):  # if the kind's CRD has been deleted, so have the children
                kind = await children.client.discovery.preferred(wanted)
                listed = await children.listed(
                    kind, namespaces | SomeNamespaces.of(own_namespace) if own_namespace else namespaces
                )
                found.children += [await _relabeled(children, child) for child in listed]
        except ApiError as error:
            found.errors[wanted] = error
    return found


async def _report_inaccessible(children: Children, kind: GroupKind, error: ApiError) -> str:
    """Warn that the children of a former kind cannot be listed or deleted, and return the warning's text."""
    label = shlex.quote(f"{children.keys.parent}={children.served.parent_label}")
    reason = "This instance is not permitted to" if error.status == 403 else "This instance has failed to"
    if kind in children.served.undeclared_kinds:
        origin, work = f"had `owns_any`, and may have left children of the kind {kind}", "list them"
    else:
        origin = f"had {kind} under `owns`, and may have left children of that kind"
        work = "clean them up, which needs the verbs list, patch and delete"
    text = (
        f"Another version of the operator {origin}. {reason} {work}. "
        f"Find them with `kubectl get {str(kind).lower()} -A -l {label}`. "
        f"To leave them as they are, remove this object's annotation {children.keys.kinds}."
    )
    await children.warn("ChildKept", text)
    return text


async def _report_undeclared(children: Children, child: StoredObject) -> None:
    await children.warn(
        "ChildKept",
        f"{child} is kept: its kind is not under `owns`, and it was made under `owns_any`, as by Helm or Ansible. "
        "Nothing updates it. Find out whether anything still uses it.",
    )


async def _relabeled(children: Children, child: StoredObject) -> StoredObject:
    parent = children.served.as_parent
    if not children.is_ours(child):
        return child
    edit = await version_patch(children.client, child, parent)
    if not edit and parent.tracking_labels.items() <= child.meta.labels.items():
        return child
    try:
        relabeled = await children.edit(child, edit or {"labels": parent.tracking_labels})
    except ApiError as error:
        if error.status != 403:
            raise
        return child  # we may be allowed to delete the child, though not to patch it
    if relabeled is None:
        raise keeps_changing(child)
    return relabeled
