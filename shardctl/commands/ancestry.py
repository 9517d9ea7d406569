"""The object of a primary kind that a child belongs to, directly or through objects of other kinds."""

from shardctl.children.parentage import ChildOwnership, Parent, parent_stamp, whose
from shardctl.commands.lookup import unlisted
from shardctl.commands.offspring import read_owner
from shardctl.commands.reading import Rosters, list_objects
from shardctl.commands.roster import Roster
from shardctl.kube.client import Client
from shardctl.model.errors import ShardctlError
from shardctl.model.names import marks
from shardctl.model.objects import StoredObject


async def find_ancestry(client: Client, rosters: Rosters, child: StoredObject) -> list[StoredObject]:
    """The child, then each owner in turn, and last the nearest one of a primary kind."""
    primary = {kind for roster in rosters.values() for kind in roster.kinds}
    chains, seen = [[child]], {child.meta.uid}
    dead_ends: list[str] = []
    for chain in chains:  # the list grows meanwhile
        if chain[-1].kind.group_kind in primary:
            return chain
        for owner in await _owners(client, rosters, chain[-1], dead_ends):
            if owner.meta.uid not in seen:
                seen.add(owner.meta.uid)
                chains.append([*chain, owner])
    why = " ".join(dead_ends) or "Its tracking labels and ownerReferences lead to no object of a listed kind."
    raise ShardctlError(f"{unlisted(rosters, child.kind)} {child} has no parent to explain either. {why}")


async def _owners(client: Client, rosters: Rosters, obj: StoredObject, dead_ends: list[str]) -> list[StoredObject]:
    owners = []
    for reference in sorted(obj.meta.owner_references, key=lambda reference: not reference.controller):
        if owner := await read_owner(client, reference, obj.meta.namespace):
            owners.append(owner)
        else:
            dead_ends.append(f"{obj} belongs to {reference.kind} {reference.name}, which is gone or you may not read.")
    for roster in rosters.values():
        stamp = obj.meta.labels.get(marks(roster.operator).parent)
        if stamp and all(stamp != parent_stamp(owner.kind.group_kind, owner.key) for owner in owners):
            owners += await _tracked_parent(client, roster, obj, stamp, dead_ends)
    return owners


async def _tracked_parent(
    client: Client, roster: Roster, obj: StoredObject, stamp: str, dead_ends: list[str]
) -> list[StoredObject]:
    """The parent that the tracking labels name, if they can be believed. A child in another namespace has no more."""
    names = marks(roster.operator)
    listed = (await list_objects(client, roster.kinds, roster.shards.values())).objects
    named = next((each for each in listed if parent_stamp(each.kind.group_kind, each.key) == stamp), None)
    parent = await client.get(named.kind, named.key) if named else None
    if parent is None:
        dead_ends.append(f"The parent that {roster.operator} tracks {obj} by is gone, or you may not list it.")
    elif names.let_go in obj.meta.labels:
        dead_ends.append(f"{parent} has orphaned {obj}.")
    elif whose(obj, Parent(parent, names, stamp, "")).tie is not ChildOwnership.OURS:
        dead_ends.append(
            f"{obj} has the tracking labels of {parent}, but nothing proves that {roster.operator} made it."
        )
    else:
        return [parent]
    return []
