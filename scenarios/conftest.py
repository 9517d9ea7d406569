import pytest

from shardctl.testing import ControlPlane
from tests import kit
from tests.forking import ForkingCluster


@pytest.fixture
def empty():
    """A cluster of the test's own, with the test kinds and no shardctl."""
    # With this plugin on, as on OpenShift, an ownerReference takes a right on the parent's finalizers.
    flags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
    with ControlPlane(flags=flags) as plane, ForkingCluster(plane, install=False) as cluster:
        cluster.apply(*kit.CRDS)
        yield cluster
        for process in cluster.processes:
            print(process.output[-10_000:])
