import json
import os
import re
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from scenarios.picture import draw
from shardctl.demo.history import State, one_owner
from shardctl.testing import Process, wait_for


def left_behind(folder):
    """Processes whose command line names a file of the demo, and those files."""
    listed = subprocess.run(["ps", "-ww", "-eo", "args"], capture_output=True, text=True, check=True).stdout
    return [line for line in listed.splitlines() if str(folder) in line] + os.listdir(folder)


def children(pid):
    listed = subprocess.run(["ps", "-eo", "pid=,ppid="], capture_output=True, text=True, check=True).stdout
    return [int(child) for child, parent in map(str.split, listed.splitlines()) if int(parent) == pid]


@pytest.fixture
def demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # away from the checkout
    (folder := tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(folder), "WATCH_NAMESPACE": "elsewhere", "KUBECONFIG": str(tmp_path / "none")}
    process = Process([sys.executable, "-m", "shardctl", "demo", "--keep", "-o", "json"], tmp_path / "log", env)
    yield process, folder
    if process.running:
        process.stop()


def test_the_demo_shows_a_handover_can_be_used_from_another_shell_and_cleans_up(demo):
    process, folder = demo
    process.wait_for_line('"kubeconfig"', timeout=240)
    tour, brace, result = wait_for(lambda: process.output.endswith("}\n") and process.output).partition("\n{")
    claims = [step["claim"] for step in json.loads(brace + result)["timeline"]]
    assert [claim for claim, before in zip(claims, [0, *claims], strict=False) if claim != before] == [
        *(None, "team-a.0"),
        *(None, "team-b.0"),
    ]
    assert "Site default/wiki moved" in tour

    script = "\n".join([*re.findall(r"^export .*", tour, re.MULTILINE), "kubectl get sites && shardctl check"])
    shell = subprocess.run(["/bin/sh", "-c", script], env={"PATH": "/nowhere"}, capture_output=True, text=True)
    assert "shop" in shell.stdout and "5 objects, no problems" in shell.stdout, shell.stderr

    picture = draw(tour)
    drawn = "".join(ElementTree.fromstring(picture).itertext()).replace("\xa0", " ")
    assert "team-a.0 releases it" in drawn and str(folder) not in drawn
    assert re.findall(r"https?://[^\"]+", picture) == ["http://www.w3.org/2000/svg"]

    started = children(process.pid)
    assert len(started) == 5
    process.signal(signal.SIGINT)
    assert process.wait() == 0 and left_behind(folder) == []
    for pid in started:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_sigterm_during_startup_leaves_no_process_or_file(demo):
    process, folder = demo
    wait_for(lambda: any(log.stat().st_size for log in folder.glob("*/kube-apiserver.log")), 240)
    assert process.stop() == 128 + signal.SIGTERM
    assert left_behind(folder) == [] and "Traceback" not in process.output


def test_the_ownership_check_fails_when_a_claim_moves_during_a_reconcile():
    building = State("a", "team-a.0", "team-a", "Building")
    assert one_owner([building, building._replace(phase="Ready"), State("b", "", "team-a", "Ready")])
    assert not one_owner([building, building._replace(claim="team-b.0")])
