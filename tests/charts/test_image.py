"""No image is built here. The Dockerfile's own install step runs on the files that .dockerignore lets through."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from shardctl.ownership.shards import installation
from tests.charts.helm import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text()
PREFIX = "/opt/shardctl"


def copy_context(folder):
    folder.mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)


@pytest.mark.timeout(900)
def test_the_install_step_makes_a_command_that_needs_no_source(tmp_path):
    source, prefix = tmp_path / "src", tmp_path / "prefix"
    copy_context(source)
    (step,) = re.findall(r"^RUN (.*pip install.*)", DOCKERFILE, re.MULTILINE)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "EXTRAS": ""}
    subprocess.run(
        ["sh", "-c", step.replace(PREFIX, '"$PREFIX"')], cwd=source, env=env | {"PREFIX": prefix}, check=True
    )
    shutil.rmtree(source)

    def shardctl(*arguments):
        env = {"PATH": str(prefix / "bin"), "HOME": str(tmp_path)}
        return subprocess.check_output(["shardctl", *arguments], cwd=tmp_path, env=env, text=True)

    assert list(yaml.safe_load_all(shardctl("install", "--dry-run"))) == installation()
    assert "--lease-duration" in shardctl("coordinator", "--help")


def test_the_last_user_is_a_number_other_than_root():
    assert int(re.findall(r"^USER (.+)", DOCKERFILE, re.MULTILINE)[-1]) > 0
