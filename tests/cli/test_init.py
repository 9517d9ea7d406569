import contextlib
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.charts.helm import TEAM, Helm, container, only


@pytest.fixture(autouse=True)
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    with contextlib.chdir(tmp_path / "work"):
        yield


def test_the_projects_test_passes_as_it_is_generated(offline):
    assert "cd widgets && pytest" in offline("init", "widgets").stdout
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd="widgets", capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout
    assert "FROM ${BASE}\nCOPY controller.py .\n" in Path("widgets/Dockerfile").read_text()


def test_the_values_render_and_have_what_rbac_prints(cli, cluster, tmp_path):
    cli("init", "no")  # YAML reads a bare `no` as false
    values = Path("no/values.yaml").read_text()
    [crd] = cluster.apply(*cli.json("crd", "no/controller.py")["items"])
    assert cli.json("rbac", "no/controller.py").items() <= yaml.safe_load(values).items()
    cluster.delete(crd)
    assert "controller.py" in container(only(Helm("helm4", tmp_path).render(TEAM, values), "Deployment"))["args"]


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        (["caches"], "Cache"),
        ([" redis-operator "], "Redis"),
        (["backup-policies"], "BackupPolicy"),
        (["ingresses"], "Ingress"),
        (["3d", "--kind", "Model"], "Model"),
    ],
)
def test_the_kind_comes_from_the_name(offline, arguments, kind):
    result = offline.json("init", *arguments)
    assert result["kind"] == kind and sorted(result["files"]) == sorted(map(str, Path().glob("*/*")))


@pytest.mark.parametrize("arguments", [[""], ["."], ["../a"], ["My_Op"], ["a" * 64], ["3d"], ["a", "--kind", 'A"']])
def test_a_bad_name_is_refused_and_nothing_is_written(offline, arguments):
    assert "letters" in offline("init", *arguments, status=2).stderr and not list(Path().iterdir())


@pytest.mark.parametrize("existing", ["caches", "caches/values.yaml"])
def test_nothing_is_overwritten(offline, existing):
    Path(existing).parent.mkdir(exist_ok=True)
    Path(existing).write_text("mine")
    assert f"{existing} exists already" in offline("init", "caches", status=2).stderr
    assert {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()} == {existing: "mine"}
