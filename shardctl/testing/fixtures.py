"""pytest fixtures. Installing shardctl registers them."""

from collections.abc import Iterator

import pytest

from shardctl.testing.cluster import Cluster
from shardctl.testing.control_plane import ControlPlane


@pytest.fixture(scope="session")
def control_plane() -> Iterator[ControlPlane]:
    """One etcd and kube-apiserver for the whole test run."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def cluster(control_plane: ControlPlane) -> Iterator[Cluster]:
    """A handle with shardctl installed. Afterwards its processes are killed, and the Shards and Leases deleted."""
    with Cluster(control_plane) as handle:
        yield handle
        handle.stop_all()
        for process in handle.processes:
            print(f"--- process {process.pid} ---\n{process.output[-20_000:]}")  # pytest shows it if the test failed
        shards = handle.list("shardctl.io/v1alpha1", "Shard")
        for obj in [*shards, *handle.list("coordination.k8s.io/v1", "Lease", "shardctl-system")]:
            handle.delete(obj)
