"""`check -f`, which needs no cluster."""

import json
import subprocess
import sys

import pytest
import yaml

from shardctl.commands.manifests import MAX_SHARDS
from shardctl.model.documents import MAX_BYTES
from tests import kit

A = kit.shard("a", labels={"team": "a"}, namespaces=["shop"])
B = kit.shard("b", labels={"tier": "web"}, fieldSelector="spec.region=eu")
CLEAN = yaml.safe_dump_all([A, B])
EXAMPLE = {
    "kind": "Site.demo.shardctl.io",
    "name": "example",
    "namespace": "shop",
    "labels": {"team": "a", "tier": "web"},
    "fields": {"spec.region": "eu"},
    "namespaceLabels": {},
}
LIST = {"apiVersion": "v1", "kind": "List", "items": [A, B]}
SECRET = yaml.safe_dump(kit.manifest(kit.SECRET, "key", stringData={"key": "hunter2"}))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "  \r\n").encode("utf-8-sig"),
        f"---\n# Source: empty.yaml\n---\n{SECRET}---\n{CLEAN}---\n".encode(),
        f"{CLEAN}---\n{CLEAN}".encode(),
        yaml.safe_dump(LIST).encode(),
        json.dumps(LIST, indent="\t").encode("utf-8-sig"),
        json.dumps([A, B, {"note": "\N{ROCKET} \\ud83d"}]).encode(),
    ],
    ids=["clean", "windows", "helm", "twice", "list", "json", "array"],
)
def test_manifests_as_people_save_them_give_the_same_example(offline, data):
    proof = offline.json("check", "-f", "-", input=data, status=1)
    assert proof["shards"] == 2
    assert [(each["shards"], each["witness"]) for each in proof["overlaps"]] == [(["sites.a", "sites.b"], EXAMPLE)]


def test_reads_what_kubectl_prints(cluster, offline):
    cluster.apply(A, B)
    printed = cluster.kubectl("get", "shards", "-o", "yaml", "--show-managed-fields")
    assert offline.json("check", "-f", "-", input=printed, status=1)["overlaps"][0]["witness"] == EXAMPLE


def test_a_folder_is_read_whole_and_each_shards_file_is_named(offline, tmp_path):
    for name, content in {"a.yaml": A, "deep/b.JSON": B, ".git/c.yaml": kit.shard("c"), "README.md": "{"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    shown = offline("check", "-f", tmp_path, status=1).stdout
    assert f"sites.b is in {tmp_path}/deep/b.JSON, document 1" in shown and "team=a,tier=web" in shown
    assert "1 overlap among 2 Shards" in shown


def test_a_canary_and_a_catch_all_at_other_priorities_are_no_overlap(offline):
    shards = [A, kit.shard("canary", labels={"team": "a"}, percent=5, priority=1), kit.shard("rest", priority=-1)]
    assert "No overlap among 3 Shards" in offline("check", "-f", "-", input=json.dumps(shards)).stdout


def test_namespaces_do_not_separate_a_cluster_scoped_kind(offline):
    shards = [kit.shard(name, kinds=[kit.ZONE], labels={"a": "b"}, namespaces=[name]) for name in "ab"]
    offline("check", "-f", "-", input=json.dumps(shards))
    offline("check", "-f", "-", "--cluster-scoped", "zone", input=json.dumps(shards), status=1)
    offline("check", "-f", "-", input=json.dumps([*shards, kit.crd("Zone", scope="Cluster")]), status=1)


def test_only_the_first_100_overlaps_are_shown(offline):
    proof = offline.json("check", "-f", "-", input=json.dumps([kit.shard(f"s{n}") for n in range(50)]), status=1)
    assert len(proof["overlaps"]) == 100 and proof["truncated"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
BAD = {
    "misspelt": (CLEAN.replace("fieldSelector", "feildSelector"), "document 2: spec has no field 'feildSelector'. Did"),
    "number": (
        CLEAN.replace("tier: web", "tier: 1.10"),
        "document 2: YAML reads spec.selector.matchLabels.tier as a n",
    ),
    "boolean": (CLEAN.replace("team: a", "team: no"), "document 1: YAML reads spec.selector.matchLabels.team as a boo"),
    "name": (CLEAN.replace("sites.b", "Team B"), "document 2: 'Team B' is not a valid shard name"),
    "tab": (CLEAN.replace("  name:", "\tname:"), "Indent with spaces"),
    "kind": (CLEAN.replace("kind: Shard", "kind: shard"), "document 1: this looks like a Shard"),
    "differing": (yaml.safe_dump_all([A, kit.shard("a")]), "document 2: the Shard sites.a is also in"),
    "empty selector": (json.dumps(kit.shard("a", selector={})), "spec.selector is empty"),
    "null selector": (json.dumps(kit.shard("a", selector=None)), "spec.selector is empty"),
    "broken": (SECRET + "  x: 'hunter2\n", "not valid YAML or JSON"),
    "no shard": (SECRET, "There is no Shard in"),
    "aliases": (BOMB, "aliases expand past 8 MiB"),
    "large": ("#" * (MAX_BYTES + 1), "larger than 8 MiB"),
    "many": (json.dumps([kit.shard(f"s{n}") for n in range(MAX_SHARDS + 1)]), "more than 2,000 Shards"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_named_with_its_place(offline, tmp_path, case):
    (path := tmp_path / "shards.yaml").write_text(BAD[case][0])
    result = offline("check", "-f", path, status=2)
    assert BAD[case][1] in result.stderr and str(path) in result.stderr
    assert result.stdout == "" and "hunter2" not in result.stderr and result.stderr.count("\n") == 1


def test_a_missing_file_is_a_wrong_call(offline):
    assert "Cannot read 'none.yaml': No such file" in offline("check", "-f", "none.yaml", status=2).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on address space")
@pytest.mark.parametrize(("command", "status"), [("check -f", 2), ("status --kubeconfig", 1)])
def test_millions_of_small_values_are_refused_within_a_gigabyte(tmp_path, command, status):
    path = tmp_path / "flat.yaml"
    path.write_text("[" + "[]," * 2_600_000 + "]")
    limited = ["sh", "-c", 'ulimit -v 1000000; exec "$@"', "sh", sys.executable, "-m", "shardctl"]
    done = subprocess.run([*limited, *command.split(), path], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (status, 1) and "more than 500,000 values" in done.stderr
