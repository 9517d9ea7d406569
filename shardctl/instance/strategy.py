"""Which of its shard's Leases an instance takes, asks for and gives up."""

from typing import ClassVar

from shardctl.model.lease import GATEWAY, Lease, lease_to_ask_for
from shardctl.model.shard import Partition
from shardctl.ownership.held_lease import Notes
from shardctl.ownership.leases import Leases


class Strategy:
    """Hooks move from replica to replica at little cost, so by default an instance takes whatever it can."""

    annotations: ClassVar[Notes] = {GATEWAY: None}  # written as a Lease is taken

    def __init__(self, leases: Leases) -> None:
        self._leases = leases

    def to_take(self, free: list[str], *, listed: bool) -> list[str]:
        """Choose among the Leases that are not held here. `listed` says that the watches on them have all begun."""
        return free

    def to_ask_for(self, held: list[Lease]) -> list[Lease]:
        """Choose among all the shard's Leases, each of which has a live holder."""
        lease = lease_to_ask_for(self._leases.identity, held)
        return [lease] if lease else []

    def may_yield(self, partition: Partition) -> bool:
        """Whether a partition that another process has asked for may begin to drain."""
        return True
