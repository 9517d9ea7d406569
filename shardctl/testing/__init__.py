"""A real Kubernetes control plane on loopback, for testing operators. It needs no Docker."""

from shardctl.testing.audit import AuditEntry
from shardctl.testing.binaries import binary
from shardctl.testing.cluster import Cluster, User
from shardctl.testing.control_plane import ControlPlane
from shardctl.testing.instance import Instance
from shardctl.testing.process import Process
from shardctl.testing.relay import Relay
from shardctl.testing.waiting import wait_for
from shardctl.testing.webhook import Webhook

__all__ = [
    "AuditEntry",
    "Cluster",
    "ControlPlane",
    "Instance",
    "Process",
    "Relay",
    "User",
    "Webhook",
    "binary",
    "wait_for",
]
