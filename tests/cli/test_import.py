"""`shardctl import`, and the files that it writes."""

import json
import shlex

import pytest

from tests.vendor import CRDS, SECRET_DATA, as_text, install

INSTALL = as_text(install())


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(offline, tmp_path):
    def run(*flags, folder=tmp_path / "out", input=INSTALL, **options):
        return offline("import", "-f", "-", "--operator=queues", "--output-dir", folder, *flags, input=input, **options)

    return run


def test_it_writes_the_values_the_charts_and_the_steps_but_no_secret(run, tmp_path):
    done = run()
    written = contents(tmp_path / "out")
    values = {"platform.yaml", "operator.yaml", "rest.yaml", "webhook.yaml"}
    assert written.keys() > {*values, "charts/shardctl/Chart.yaml", "charts/shardctl-shard/templates/rbac.yaml"}
    assert done.stdout.endswith(written["steps.txt"].decode().partition("From the vendor's")[2])
    assert "Set image.repository and image.tag" in done.words
    assert SECRET_DATA not in done.output + repr(written)


def test_a_list_with_a_bom_and_crlf_gives_the_same_values(run, tmp_path):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": install()}, indent=1)
    run(input=("\ufeff" + listed.replace("\n", "\r\n")).encode())
    first = contents(tmp_path / "out")
    run("--overwrite")
    assert contents(tmp_path / "out") == first


def test_nothing_is_overwritten_unless_it_is_asked_for(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/rest.yaml").write_text("mine")
    assert "rest.yaml exists" in run(status=2).stderr
    assert contents(tmp_path / "out") == {"rest.yaml": b"mine"}
    run("--overwrite")
    assert b"clusterDuties" in contents(tmp_path / "out")["rest.yaml"]


def test_the_input_is_never_overwritten(run, tmp_path):
    (tmp_path / "operator.yaml").write_text(INSTALL)
    assert "part of the input" in run("-f", tmp_path / "operator.yaml", "--overwrite", folder=tmp_path, status=2).stderr
    assert contents(tmp_path) == {"operator.yaml": INSTALL.encode()}


@pytest.mark.parametrize(
    ("flags", "input", "message"),
    [
        ([], "", "There is no operator in stdin"),
        ([], as_text(CRDS), "There is no operator in stdin"),
        (["--image=a b"], INSTALL, "is not an image"),
        (["--team=rest"], INSTALL, "the name of another release"),
        (["--team=a=x,y", "--team=b=y"], INSTALL, "would both serve y"),
        (["--team=" + "a" * 50], INSTALL, "Helm's limit"),
        (["--leader-lease=A B"], INSTALL, "not the name of a Lease"),
    ],
    ids=lambda each: each if isinstance(each, str) and len(each) < 40 else "",
)
def test_bad_input_leaves_no_file(run, tmp_path, flags, input, message):
    assert message in run(*flags, input=input, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_the_folder_stays_one_word_in_the_commands(run, tmp_path):
    folder = tmp_path / "it's $HOME; [red]"
    steps = json.loads(run("--team=shop=a, b", "-o", "json", folder=folder).stdout)["steps"]
    (line,) = (line for line in steps[-1]["commands"] if line.startswith("helm"))
    assert {f"{folder}/operator.yaml", "shard.namespaces={a,b}"} < set(shlex.split(line))
    assert line in run("--team=shop=a, b", "--overwrite", folder=folder).stdout
