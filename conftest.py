import contextlib
import signal

import pytest

from shardctl.testing import Cluster
from tests import kit
from tests.collecting import collecting_plane
from tests.drivers.apps import APP
from tests.forking import ForkingCluster
from tests.released import VERSION_0_1, Released


def pytest_configure():
    """A shell starts a background job with SIGINT ignored, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # Runs of a published version, and the repeats of a test with Helm 3, are left to `make test-all`.
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if "released" in item.fixturenames or "helm3" in parameters:
            item.add_marker(pytest.mark.extended)
        # Each of these fixtures starts a control plane, so one worker runs all the tests that share it.
        for fixture in {"plane_with_collector", "fenced", "forgetful"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """Stop the instances with the test. pytest captures no output between a test and its teardown."""
    try:
        return (yield)
    finally:
        for name in pyfuncitem.funcargs.keys() & {"cluster", "collecting"}:
            pyfuncitem.funcargs[name].stop_all()


@pytest.fixture(autouse=True)
def no_other_cluster(monkeypatch, tmp_path):
    """Whatever goes wrong, no test finds the developer's own cluster or scope."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    for name in ("KUBERNETES_SERVICE_HOST", "WATCH_NAMESPACE", "WATCH_LABEL_SELECTOR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def control_plane(control_plane):
    with Cluster(control_plane) as cluster:
        cluster.apply(*kit.CRDS)
    return control_plane


@contextlib.contextmanager
def shared_cluster(plane, *primary_kinds):
    """Tests share a control plane, so each removes its primary objects, its Shards and its Leases afterwards."""
    with ForkingCluster(plane) as cluster:
        yield cluster
        kit.clear_away(cluster, *primary_kinds, kit.SHARD)
        for lease in cluster.list(*kit.LEASE, "shardctl-system"):
            cluster.delete(lease)
        for process in cluster.processes:
            print(f"--- process {process.pid} ---\n{process.output[-20_000:]}")  # pytest shows it if the test failed


@pytest.fixture
def cluster(control_plane):
    with shared_cluster(control_plane, kit.SITE, kit.ZONE, kit.NOTE) as cluster:
        yield cluster


@pytest.fixture
def ns(cluster):
    return cluster.namespace()


@pytest.fixture(scope="session")
def released(request, tmp_path_factory):
    """Version 0.1.0, unless the test is parametrized with another commit."""
    return Released.unpack(tmp_path_factory.mktemp("released"), getattr(request, "param", VERSION_0_1))


@pytest.fixture(scope="session")
def plane_with_collector():
    with collecting_plane() as plane:
        yield plane


@pytest.fixture
def collecting(plane_with_collector):
    """A `Cluster` with a real garbage collector. Its kinds are those of the kit, and App."""
    with shared_cluster(plane_with_collector, kit.SITE, kit.ZONE, APP) as cluster:
        yield cluster
