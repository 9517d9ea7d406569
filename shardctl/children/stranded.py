"""Children whose parent has gone, and whose ownerReference names an API version that the collector cannot follow."""

import asyncio
from collections.abc import Iterable

from shardctl.children.metadata import Hold, hold_on, references_at
from shardctl.children.parentage import Parent, parent_stamp
from shardctl.instance.workload import HeldPartition
from shardctl.model.errors import ShardctlError
from shardctl.model.objects import GroupKind, Owner, StoredObject
from shardctl.ownership.claims import edit_metadata
from shardctl.sdk.primary import PrimaryKind
from shardctl.tasks import wait

_RETRY_SECONDS = 60.0


class Stranded:
    """It only corrects the version. The garbage collector then does what it would have done."""

    def __init__(self, partition: HeldPartition, primaries: Iterable[PrimaryKind]) -> None:
        self._partition = partition
        self._client = partition.state.client
        self._primaries = {primary.kind.group_kind: primary for primary in primaries}
        self._suspects: dict[str, tuple[StoredObject, Owner, PrimaryKind]] = {}  # by uid
        self._added = asyncio.Event()

    def notice(self, child: StoredObject) -> None:
        for owner in child.meta.owner_references:
            primary = self._primaries.get(GroupKind.of(owner.api_version, owner.kind))
            if primary and primary.kind.api_version != owner.api_version:
                self._suspects[child.meta.uid] = child, owner, primary
                self._added.set()

    async def run(self) -> None:
        while True:
            await wait(self._added, _RETRY_SECONDS if self._suspects else None)
            for uid in list(self._suspects):
                suspect = self._suspects.pop(uid)
                try:
                    await self._correct(*suspect)
                except ShardctlError as error:  # an owner's name may be anything
                    self._suspects.setdefault(uid, suspect)
                    log = self._partition.cache_group.log
                    log.warning("ownerReference not renewed", child=str(suspect[0]), error=str(error))

    async def _correct(self, child: StoredObject, owner: Owner, primary: PrimaryKind) -> None:
        """A child that has changed is noticed again."""
        kind = primary.kind
        key = child.meta.namespace if kind.namespaced else "", owner.name
        gone = StoredObject.of(kind, {"metadata": {"namespace": key[0], "name": owner.name, "uid": owner.uid}})
        stamp, me = parent_stamp(kind.group_kind, key), str(self._partition.me)
        parent = Parent(gone, primary.marks, stamp, me, sdk_ownership=primary.resource.sdk_ownership)
        if hold_on(child, parent) is Hold.NONE:
            return
        # A parent of that name sees to its children itself, even if it was made again and has another uid.
        if await self._client.get(kind, key, metadata_only=True) is None:
            due = references_at(child, owner.uid, kind.api_version)
            await edit_metadata(self._client, child, due, self._partition.lease.writes)
