"""A run that outlived its instance would overlap with the run of the object's next owner."""

from pathlib import Path

import psutil
import pytest

from shardctl.testing import wait_for
from tests.drivers.apps import CHART, alive, app, playbook
from tests.drivers.releases import JOB


@pytest.mark.parametrize("driver", ["helm", "ansible"])
def test_a_run_and_its_files_are_removed_when_its_instance_is_killed(cluster, ns, watches, helm, tmp_path, driver):
    task = {"shell": f"touch {tmp_path}/started; exec sleep 300"}
    file = watches(chart=CHART) if driver == "helm" else watches(playbook=playbook(tmp_path, task))
    cluster.apply(app(ns, hook=True))
    instance = cluster.start("run", file, "--operator=apps", "--shard=a", f"--namespaces={ns}")
    wait_for(lambda: cluster.get(*JOB, "hook", ns) or (tmp_path / "started").exists(), timeout=240)
    run = psutil.Process(instance.pid).children(recursive=True)
    [kubeconfig] = {Path(each.environ()["KUBECONFIG"]) for each in run} - {cluster.kubeconfig}
    assert kubeconfig.exists()
    instance.kill()
    wait_for(lambda: not any(map(alive, run)))
    assert not kubeconfig.parent.exists()
