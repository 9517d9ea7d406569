import os

import pytest
import yaml

from shardctl.cli.target import load_operator
from shardctl.testing import binary
from tests.drivers.apps import APP
from tests.kit import clear_away, crd


@pytest.fixture
def cluster(cluster):
    cluster.apply(crd(APP[1], group=APP[0].partition("/")[0]))
    yield cluster
    clear_away(cluster, APP)


@pytest.fixture
def helm(request, monkeypatch):
    """Put Helm on PATH: 4, unless the test asks for another."""
    path = binary(getattr(request, "param", "helm4"))
    monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")
    return path


@pytest.fixture
def watches(tmp_path):
    """Write a watches.yaml with one entry for App."""

    def write(**entry):
        group, version = APP[0].split("/")
        path = tmp_path / "watches.yaml"
        path.write_text(yaml.safe_dump([{"group": group, "version": version, "kind": APP[1], **entry}]))
        return path

    return write


@pytest.fixture
def load(watches):
    return lambda **entry: load_operator(str(watches(**entry)), "apps")


@pytest.fixture
def collector(cluster):
    cluster.control_plane.start_controller_manager()
    yield
    cluster.control_plane.stop_controller_manager()
