"""No image is built here. The Dockerfile's own install steps run on the files that .dockerignore lets through."""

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
@pytest.mark.extended
def test_the_install_steps_make_a_command_that_needs_no_source(tmp_path):
    source, prefix = tmp_path / "src", tmp_path / "prefix"
    copy_context(source)
    step = " && ".join(re.findall(r"^RUN (.*/pip .*)", DOCKERFILE, re.MULTILINE))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "EXTRAS": ""}
    subprocess.run(
        ["sh", "-c", step.replace(PREFIX, '"$PREFIX"')], cwd=source, env=env | {"PREFIX": prefix}, check=True
    )
    shutil.rmtree(source)

    def shardctl(*arguments):
        env = {"PATH": str(prefix / "bin"), "HOME": str(tmp_path)}
        return subprocess.run(["shardctl", *arguments], cwd=tmp_path, env=env, text=True, capture_output=True)

    assert list(yaml.safe_load_all(shardctl("install", "--dry-run").stdout)) == installation()
    assert "--lease-duration" in shardctl("coordinator", "--help").stdout
    assert "without py-rattler" in shardctl("demo").stderr


def test_the_last_user_is_a_number_other_than_root():
    assert int(re.findall(r"^USER (.+)", DOCKERFILE, re.MULTILINE)[-1]) > 0


@pytest.mark.extended
def test_a_collection_that_a_build_installs_is_found_under_a_pods_empty_tmp(tmp_path):
    settings = dict(pair.split("=", 1) for line in re.findall(r"^ENV (.+)", DOCKERFILE, re.M) for pair in line.split())
    env = {name: f"{tmp_path}{value}" for name, value in settings.items() if value.startswith("/")}
    env |= {"PATH": str(Path(sys.executable).parent), "LC_ALL": "C.UTF-8", "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "0"}
    source = tmp_path / "source"
    source.mkdir()
    about = {"namespace": "acme", "name": "ops", "version": "1.0.0", "readme": "README.md", "authors": []}
    (source / "galaxy.yml").write_text(yaml.safe_dump(about))

    def galaxy(*arguments, **more):
        command = ["ansible-galaxy", "collection", *arguments]
        done = subprocess.run(command, env=env | more, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    galaxy("install", "--offline", source)
    assert Path(env["HOME"], ".ansible/collections").is_dir()
    shutil.rmtree(tmp_path / "tmp", ignore_errors=True)
    assert "acme.ops" in galaxy("list", HOME=str(tmp_path / "tmp"))  # the home that the chart gives a pod
