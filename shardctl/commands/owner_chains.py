"""Follow ownerReferences and tracking labels: down to what an object owns, and up from a child to its parent."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from shardctl.children.parentage import ChildOwnership, Parent, parent_label_of, whose
from shardctl.commands.lookup import not_primary
from shardctl.commands.reading import Operators, list_objects
from shardctl.health.operator_state import OperatorState
from shardctl.kube.client import Client
from shardctl.model.errors import ApiError, BadInput, ShardctlError, UnknownKind
from shardctl.model.names import MetadataKeys, keys_of
from shardctl.model.objects import GroupKind, Owner, StoredObject
from shardctl.tasks import each


class Descendant(NamedTuple):
    obj: StoredObject
    owner: StoredObject  # its nearest owner of a primary kind
    depth: int  # 1 for a child, 2 for a grandchild


async def find_descendants(
    client: Client, keys: MetadataKeys, parents: list[StoredObject], primaries: list[StoredObject]
) -> list[Descendant]:
    """The `primaries` that the `parents` own, directly or through objects of other kinds.

    An owner comes before what it owns. The result includes none of the `parents`.
    """
    namespaces = {parent.meta.namespace for parent in parents}
    near = [obj for obj in primaries if "" in namespaces or obj.meta.namespace in namespaces]
    between = await _owners_between(client, near, {obj.kind.group_kind for obj in primaries})
    by_reference, by_label = defaultdict(list), defaultdict(list)
    for obj in (*primaries, *between.values()):
        for reference in obj.meta.owner_references:
            by_reference[reference.uid].append(obj)
        by_label[obj.meta.labels.get(keys.parent)].append(obj)

    def children(obj: StoredObject) -> list[StoredObject]:
        parent = Parent(obj, keys, parent_label_of(obj.kind.group_kind, obj.key), "")
        tracked = [child for child in by_label[parent.label] if whose(child, parent).ownership is ChildOwnership.OURS]
        return by_reference[obj.meta.uid] + tracked

    seen = {parent.meta.uid for parent in parents}
    found = [Descendant(parent, parent, 0) for parent in parents]
    for obj, owner, depth in found:  # a breadth-first search: the loop appends to this list
        for child in children(obj):
            if child.meta.uid not in seen:
                seen.add(child.meta.uid)
                found.append(Descendant(child, owner if obj.meta.uid in between else obj, depth + 1))
    return [one for one in found[len(parents) :] if one.obj.meta.uid not in between]


async def _owners_between(
    client: Client, objects: list[StoredObject], primary: Collection[GroupKind]
) -> dict[str, StoredObject]:
    """By uid, the owners of other kinds above these objects, such as the ReplicaSet above a Pod."""
    found: dict[str, StoredObject] = {}
    while objects:
        wanted = {
            reference.uid: (reference, obj.meta.namespace)
            for obj in objects
            for reference in obj.meta.owner_references
            if reference.uid not in found and GroupKind.of(reference.api_version, reference.kind) not in primary
        }
        objects = [owner for owner in await each(wanted.values(), lambda pair: _read_owner(client, *pair)) if owner]
        found |= {owner.meta.uid: owner for owner in objects}
    return found


async def _read_owner(client: Client, reference: Owner, namespace: str) -> StoredObject | None:
    """The owner that an object in this namespace refers to. None if it is gone, or may not be read."""
    try:
        kind = await client.discovery.preferred(GroupKind.of(reference.api_version, reference.kind))
        owner = await client.get(kind, (namespace if kind.namespaced else "", reference.name))
    except (UnknownKind, BadInput):
        return None
    except ApiError as error:
        if error.in_doubt:
            raise
        return None
    return owner if owner and owner.meta.uid == reference.uid else None


async def find_ancestors(client: Client, operators: Operators, child: StoredObject) -> list[StoredObject]:
    """The chain from the child, through its owners, to the nearest owner of a primary kind."""
    primary = {kind for state in operators.values() for kind in state.kinds}
    chains, seen = [[child]], {child.meta.uid}
    dead_ends: list[str] = []
    for chain in chains:  # a breadth-first search: the loop appends to this list
        if chain[-1].kind.group_kind in primary:
            return chain
        for owner in await _owners(client, operators, chain[-1], dead_ends):
            if owner.meta.uid not in seen:
                seen.add(owner.meta.uid)
                chains.append([*chain, owner])
    reason = " ".join(dead_ends) or "Its tracking labels and ownerReferences lead to no object of a listed kind."
    raise ShardctlError(f"{not_primary(operators, child.kind)} {child} has no parent to explain either. {reason}")


async def _owners(client: Client, operators: Operators, obj: StoredObject, dead_ends: list[str]) -> list[StoredObject]:
    owners = []
    for reference in sorted(obj.meta.owner_references, key=lambda reference: not reference.controller):
        if owner := await _read_owner(client, reference, obj.meta.namespace):
            owners.append(owner)
        else:
            dead_ends.append(f"{obj} belongs to {reference.kind} {reference.name}, which is gone or you may not read.")
    for state in operators.values():
        label = obj.meta.labels.get(keys_of(state.operator).parent)
        if label and all(label != parent_label_of(owner.kind.group_kind, owner.key) for owner in owners):
            owners += await _tracked_parent(client, state, obj, label, dead_ends)
    return owners


async def _tracked_parent(
    client: Client, state: OperatorState, obj: StoredObject, label: str, dead_ends: list[str]
) -> list[StoredObject]:
    """The parent that the tracking labels name, if they are genuine. They are all that links across namespaces."""
    names = keys_of(state.operator)
    listed = (await list_objects(client, state.kinds, state.shards.values())).objects
    named = next((each for each in listed if parent_label_of(each.kind.group_kind, each.key) == label), None)
    parent = await client.get(named.kind, named.key) if named else None
    if parent is None:
        dead_ends.append(f"The parent that {state.operator} tracks {obj} by is gone, or you may not list it.")
    elif names.orphaned in obj.meta.labels:
        dead_ends.append(f"{parent} has orphaned {obj}.")
    elif whose(obj, Parent(parent, names, label, "")).ownership is not ChildOwnership.OURS:
        dead_ends.append(
            f"{obj} has the tracking labels of {parent}, but nothing proves that {state.operator} made it."
        )
    else:
        return [parent]
    return []
