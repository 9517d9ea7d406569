"""Children of a kind that only another version of the operator has, as a canary that was rolled back does."""

import contextlib
import shlex
from dataclasses import dataclass, field

from shardctl.children.children import Children, keeps_changing
from shardctl.children.versions import versions_due
from shardctl.model.errors import ApiError, UnknownKind
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.objects import GroupKind, StoredObject


@dataclass
class Leftovers:
    children: list[StoredObject] = field(default_factory=list)  # all that have the parent's stamp
    errors: dict[GroupKind, ApiError] = field(default_factory=dict)


async def find_leftovers(family: Children) -> Leftovers:
    """List the parent's children of each former kind, and restamp them, as the fence lets nothing else be deleted."""
    served, found = family.served, Leftovers()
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


async def report_out_of_reach(family: Children, kind: GroupKind, error: ApiError) -> str:
    """Return the sentence that was reported."""
    stamp = shlex.quote(f"{family.marks.parent}={family.served.parent}")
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


async def report_undeclared(family: Children, child: StoredObject) -> None:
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
