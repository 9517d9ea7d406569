"""The objects of primary kinds that some objects own, directly or through objects of other kinds."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from shardctl.children.parentage import ChildOwnership, Parent, parent_stamp, whose
from shardctl.kube.client import Client
from shardctl.model.errors import ApiError, BadInput, UnknownKind
from shardctl.model.names import Marks
from shardctl.model.objects import GroupKind, Owner, StoredObject
from shardctl.tasks import each


class Descendant(NamedTuple):
    obj: StoredObject
    owner: StoredObject  # the nearest of a primary kind
    generation: int  # 1 for a child


async def find_offspring(
    client: Client, marks: Marks, parents: list[StoredObject], primaries: list[StoredObject]
) -> list[Descendant]:
    """Owners come before what they own. None of `parents` is among them."""
    places = {parent.meta.namespace for parent in parents}
    near = [obj for obj in primaries if "" in places or obj.meta.namespace in places]
    between = await _owners_between(client, near, {obj.kind.group_kind for obj in primaries})
    by_reference, by_stamp = defaultdict(list), defaultdict(list)
    for obj in (*primaries, *between.values()):
        for reference in obj.meta.owner_references:
            by_reference[reference.uid].append(obj)
        by_stamp[obj.meta.labels.get(marks.parent)].append(obj)

    def children(obj: StoredObject) -> list[StoredObject]:
        parent = Parent(obj, marks, parent_stamp(obj.kind.group_kind, obj.key), "")
        stamped = [child for child in by_stamp[parent.stamp] if whose(child, parent).tie is ChildOwnership.OURS]
        return by_reference[obj.meta.uid] + stamped

    seen = {parent.meta.uid for parent in parents}
    found = [Descendant(parent, parent, 0) for parent in parents]
    for obj, owner, generation in found:  # the list grows meanwhile
        for child in children(obj):
            if child.meta.uid not in seen:
                seen.add(child.meta.uid)
                found.append(Descendant(child, owner if obj.meta.uid in between else obj, generation + 1))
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
        objects = [owner for owner in await each(wanted.values(), lambda pair: read_owner(client, *pair)) if owner]
        found |= {owner.meta.uid: owner for owner in objects}
    return found


async def read_owner(client: Client, reference: Owner, namespace: str) -> StoredObject | None:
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
