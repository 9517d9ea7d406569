"""A partition whose Lease this instance holds."""

import asyncio
from collections.abc import Callable

from shardctl.health.store import HealthStore
from shardctl.instance.instance import Instance
from shardctl.instance.owned import OwnedObjects
from shardctl.instance.queue import Queue
from shardctl.instance.trigger import ObjectKey, Trigger
from shardctl.kube.cache import CacheGroup
from shardctl.model.shard import Partition
from shardctl.ownership.held_lease import HeldLease


class HeldPartition:
    """The state that the work on one partition shares, from when its Lease is taken until it is lost or given up."""

    def __init__(
        self, instance: Instance, me: Partition, lease: HeldLease, tasks: asyncio.TaskGroup, review: Callable[[], None]
    ) -> None:
        self.instance = instance
        self.me = me
        self.lease = lease
        self.client = instance.client
        self.keys = instance.keys
        self.log = instance.log.bind(partition=str(me))
        self.tasks = tasks  # losing the Lease cancels them
        self.report = HealthStore(lease.lease.holder, review)
        self.review = review  # triggers an update of the partition's watches and its Lease's annotations
        self.cache_group = CacheGroup(self.client, tasks, self.log, review)
        self.owned = OwnedObjects(instance.operator, me.shard, lease, review)
        self.claim_queue: Queue[ObjectKey, Trigger] = Queue(instance.operator, lambda key: key.namespace)
        self.draining = False  # all work is being stopped, so that the Lease can be given up

    def reconsider(self, key: ObjectKey, trigger: Trigger) -> None:
        """Have the claim controller decide again whether to claim an object, keep it or hand it over."""
        self.claim_queue.add(key, trigger)
