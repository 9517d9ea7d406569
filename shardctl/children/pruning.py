"""Delete children: those that a run no longer wants, and those that garbage collection cannot reach.

A former kind is one that only another version of the operator has under `owns`, such as a canary that was rolled back.
"""

import contextlib
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from shardctl.children.children import Children, keeps_changing
from shardctl.children.kinds import without_kinds
from shardctl.children.metadata import Hold, hold_on, is_left_to_finalizer, is_prunable, without_parent
from shardctl.children.parentage import ChildOwnership
from shardctl.children.propagation import Propagation, rules_out_orphan
from shardctl.children.versions import versions_due
from shardctl.model.errors import ApiError, UnknownKind
from shardctl.model.namespaces import NAMESPACE, Namespaces, SomeNamespaces
from shardctl.model.objects import GroupKind, Key, Kind, StoredObject

_FORMER_KINDS = "former kinds"  # as a source of failures


async def prune(family: Children, wanted: Collection[tuple[GroupKind, Key]]) -> None:
    parent = family.served.as_parent
    if parent.propagation and not parent.propagation.deletes:
        return
    stamped = family.cached()
    staying = [
        child for child in stamped if (child.kind.group_kind, child.key) in wanted or not is_prunable(child, parent)
    ]
    uids = {child.meta.uid for child in staying}
    for child in stamped:
        unwanted = child.meta.uid not in uids and not child.meta.deletion_timestamp
        if unwanted and await _may_delete(family, child, staying):
            await family.delete(child)


async def prune_former_kinds(family: Children, *, pruned: bool) -> bool:
    """Prune the children of kinds that are no longer under `owns`, if the hook has `pruned`, and report the rest.

    Return False if some are out of reach, so that it must be tried again.
    """
    served = family.served
    if not served.former_kinds or served.cleared == (served.kinds_note, pruned):
        served.recovered(_FORMER_KINDS)
        return True
    parent, former, found = served.as_parent, served.former_kinds, await _find_leftovers(family)
    undeclared = served.undeclared_kinds
    kept = (child for child in found.children if child.kind.group_kind in undeclared or not is_prunable(child, parent))
    staying = [*family.cached(), *kept]
    left: set[GroupKind] = set()
    for child in found.children:
        if hold_on(child, parent) is Hold.NONE or child.meta.deletion_timestamp:
            continue
        if child.kind.group_kind in undeclared:
            await _report_undeclared(family, child)
        elif not (pruned and is_prunable(child, parent)) or (child.kind == NAMESPACE and found.errors):
            why = "`prune` does not take it" if pruned else "the reconcile hook does not call `prune`"
            await family.warn(
                "ChildKept", f"{child} is kept: its kind is no longer under `owns`, and {why}. Nothing updates it."
            )
        elif await _may_delete(family, child, staying):
            try:
                await family.delete(child)
                continue
            except ApiError as error:
                found.errors[child.kind.group_kind] = error
        left.add(child.kind.group_kind)
    if done := former - left - found.errors.keys():
        await family.annotate_parent({family.marks.kinds: without_kinds(served.kinds_note, done) or None})
    told = {kind: await _report_out_of_reach(family, kind, error) for kind, error in found.errors.items()}
    # Children that would be kept anyway call for no permission.
    if failed := [told[kind] for kind, error in found.errors.items() if kind not in undeclared or error.status != 403]:
        served.failed(_FORMER_KINDS, " ".join(failed))
        return False
    served.cleared = served.kinds_note, pruned
    served.recovered(_FORMER_KINDS)
    return True


async def shows_no_orphaning(family: Children) -> bool:
    """Whether a child proves that the deletion of its parent was not one that orphans."""
    parent = family.served.obj
    home = SomeNamespaces.of(parent.meta.namespace) if parent.meta.namespace else family.scope
    for kind in family.caches:
        for child in await family.listed(kind, home):
            if rules_out_orphan(child, parent) and family.judge(child).tie is not ChildOwnership.FOREIGN:
                return True
    return False


async def sweep(family: Children) -> list[StoredObject]:
    """Do what the deletion's policy asks of the finalizer, and return the children that the parent must wait for."""
    parent = family.served.as_parent
    policy = parent.propagation or Propagation.UNKNOWN
    leftovers = await _find_leftovers(family)
    stamped = leftovers.children
    for kind in family.caches:
        if (places := _places(family, kind, policy)) is not None:
            stamped += await family.listed(kind, places)
    for former, error in leftovers.errors.items():
        await _pass_if_forbidden(family, former, error)
    if policy is Propagation.ORPHAN:
        for child in stamped:
            await _orphan(family, child)
        return []
    undeclared = family.served.undeclared_kinds
    staying = [child for child in stamped if hold_on(child, parent) is Hold.NONE or child.kind.group_kind in undeclared]
    waited_for = []
    for child in stamped:
        if not is_left_to_finalizer(child, parent) or not await _may_delete(family, child, staying):
            continue
        if child.kind.group_kind in undeclared:
            await _report_undeclared(family, child)
            continue
        if policy is Propagation.UNKNOWN:
            await family.warn(
                "ChildKept",
                f"{child} is kept: no instance saw {parent.obj} being deleted, and nothing shows that its children "
                "were to go with it. Find out whether anything still uses it.",
            )
            continue
        if not child.meta.deletion_timestamp:
            try:
                await family.delete(child, policy)
            except ApiError as error:
                await _pass_if_forbidden(family, child.kind.group_kind, error)
                continue
        holds_parent = (child.kind, child.meta.name) == (NAMESPACE, parent.obj.meta.namespace)
        if policy is Propagation.FOREGROUND and not holds_parent:
            waited_for.append(child)
    return waited_for


async def _pass_if_forbidden(family: Children, kind: GroupKind, error: ApiError) -> None:
    """Permissions that went with another version of the operator hold up no deletion. Any other error is raised."""
    if error.status != 403 or kind not in family.served.former_kinds:
        raise error
    await _report_out_of_reach(family, kind, error)


async def _may_delete(family: Children, child: StoredObject, staying: Iterable[StoredObject]) -> bool:
    verdict = family.judge(child)
    if verdict.tie is not ChildOwnership.OURS:
        await family.report_kept(child, verdict)
        return False
    if child.kind == NAMESPACE and (inside := next((it for it in staying if it.key[0] == child.meta.name), None)):
        await family.warn("ChildKept", f"{child} is kept: it holds {inside}, which must stay.")
        return False
    return True


async def _orphan(family: Children, child: StoredObject) -> None:
    """The collector misses a child that a running hook made just as the parent was deleted."""
    parent = family.served.as_parent
    if parent.is_owner_of(child) and family.judge(child).tie is not ChildOwnership.FOREIGN:
        references = without_parent(child.to_dict()["metadata"]["ownerReferences"], parent)
        patch = {"metadata": {"resourceVersion": child.meta.resource_version, "ownerReferences": references}}
        try:
            await family.client.patch(child.kind, child.key, patch, family.guard)
        except ApiError as error:
            if not error.outdated:
                raise
            if (live := await family.client.get(child.kind, child.key)) and parent.is_owner_of(live):
                raise keeps_changing(child) from None


def _places(family: Children, kind: Kind, policy: Propagation) -> Namespaces | None:
    """Where to look. None: the collector sees to every child of the kind."""
    home, scope = family.served.obj.meta.namespace, family.scope
    if policy is not Propagation.BACKGROUND or kind.resource == "secrets":  # a Helm release's have no reference
        return scope | SomeNamespaces.of(home) if home else scope
    if not home:
        return None
    return SomeNamespaces(scope.names - {home}) if isinstance(scope, SomeNamespaces) else scope


@dataclass
class _Leftovers:
    children: list[StoredObject] = field(default_factory=list)  # all that have the parent's stamp
    errors: dict[GroupKind, ApiError] = field(default_factory=dict)


async def _find_leftovers(family: Children) -> _Leftovers:
    """List the parent's children of each former kind, and restamp them, as the fence lets nothing else be deleted."""
    served, found = family.served, _Leftovers()
    home = served.obj.meta.namespace
    # A child in another namespace brings the finalizer.
    places = family.scope if not home or served.primary.our_finalizers(served.obj) else SomeNamespaces.of()
    for wanted in served.former_kinds:
        try:
            with contextlib.suppress(UnknownKind):  # its CRD has gone, and the children with it
                kind = await family.client.discovery.preferred(wanted)
                listed = await family.listed(kind, places | SomeNamespaces.of(home) if home else places)
                found.children += [await _restamped(family, child) for child in listed]
        except ApiError as error:
            found.errors[wanted] = error
    return found


async def _report_out_of_reach(family: Children, kind: GroupKind, error: ApiError) -> str:
    """Return the sentence that was reported."""
    stamp = shlex.quote(f"{family.marks.parent}={family.served.parent_label}")
    why = "This instance is not permitted to" if error.status == 403 else "This instance has failed to"
    if kind in family.served.undeclared_kinds:
        origin, work = f"had `owns_any`, and may have left children of the kind {kind}", "list them"
    else:
        origin = f"had {kind} under `owns`, and may have left children of that kind"
        work = "clean them up, which takes the verbs list, patch and delete"
    text = (
        f"Another version of the operator {origin}. {why} {work}. "
        f"Find them with `kubectl get {str(kind).lower()} -A -l {stamp}`. "
        f"To leave them as they are, remove this object's annotation {family.marks.kinds}."
    )
    await family.warn("ChildKept", text)
    return text


async def _report_undeclared(family: Children, child: StoredObject) -> None:
    await family.warn(
        "ChildKept",
        f"{child} is kept: its kind is not under `owns`, and it was made under `owns_any`, as by Helm or Ansible. "
        "Nothing updates it. Find out whether anything still uses it.",
    )


async def _restamped(family: Children, child: StoredObject) -> StoredObject:
    parent = family.served.as_parent
    if not family.is_ours(child):
        return child
    due = await versions_due(family.client, child, parent)
    if not due and parent.stamps.items() <= child.meta.labels.items():
        return child
    try:
        restamped = await family.edit(child, due or {"labels": parent.stamps})
    except ApiError as error:
        if error.status != 403:
            raise
        return child  # deleting it may be permitted all the same
    if restamped is None:
        raise keeps_changing(child)
    return restamped
