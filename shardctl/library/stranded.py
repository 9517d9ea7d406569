"""Children whose parent has gone, and whose ownerReference names an API version that the collector cannot follow."""

import asyncio

from shardctl.instance.workload import HeldPartition
from shardctl.model.child_marks import references_at
from shardctl.model.errors import ShardctlError
from shardctl.model.objects import GroupKind, Kind, Owner, StoredObject
from shardctl.ownership.claims import edit_metadata
from shardctl.tasks import wait

_RETRY_SECONDS = 60.0


class Stranded:
    """It only corrects the version. The garbage collector then does what it would have done."""

    def __init__(self, partition: HeldPartition) -> None:
        self._partition = partition
        self._client = partition.state.client
        self._kinds = {kind.group_kind: kind for kind in partition.state.kinds}
        self._suspects: dict[str, tuple[StoredObject, Owner, Kind]] = {}  # by uid
        self._added = asyncio.Event()

    def notice(self, child: StoredObject) -> None:
        for owner in child.meta.owner_references:
            kind = self._kinds.get(GroupKind.of(owner.api_version, owner.kind))
            if kind and kind.api_version != owner.api_version:
                self._suspects[child.meta.uid] = child, owner, kind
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

    async def _correct(self, child: StoredObject, owner: Owner, kind: Kind) -> None:
        """A living parent's own turn sees to its children. A child that has changed is noticed again."""
        key = child.meta.namespace if kind.namespaced else "", owner.name
        parent = await self._client.get(kind, key, metadata_only=True)
        if parent is None or parent.meta.uid != owner.uid:
            due = references_at(child, owner.uid, kind.api_version)
            await edit_metadata(self._client, child, due, self._partition.lease.writes)
