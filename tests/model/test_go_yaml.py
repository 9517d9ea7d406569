"""shardctl reads and writes YAML as the real kubectl and Helm do. Neither program needs a cluster here."""

import json
import os
import subprocess

import pytest
import yaml

from shardctl.model.go_yaml import from_yaml, to_yaml
from shardctl.testing import binary

SCALARS = """
    yes no on Off y N yEs null ~ Null = << 0o7 0o644 010 -010 09 0x1F 0x 0b11 1e3 1e+06 1e400 1.0 1. 1.5 .5 ._5 +1 1_000
    _1 1_0.5 1.2.3 2024-01-02 2024-13-01 2024-01-02T10:00:00Z 1:30 1:30.5 NaN inf
""".split()  # noqa: SIM905
AWKWARD = [
    *SCALARS,
    *("", "'1'", "!!str 1", "!!int '1'", "!!float 1", "!!binary aGk=", "!!timestamp 2024-01-02", "! 1", "!odd 1"),
    "{80: a, on: b, n: c, 1.5: d, 010: e, 1e3: f, 2024-01-02: g}",
    "{a: 1, a: 2}",
    "{<<: {a: 1}, a: 2}",
    "{a: 2, <<: {a: 1}}",
    "{<<: [{a: 1}, {a: 2, b: 2}]}",
    "{'<<': {a: 1}}",
    "[&a 1, &a {x: 1, z: 1}, {<<: *a, z: 2}]",
]
NOT_JSON = [".inf", ".nan", "{~: a}", "{[a]: b}", "{{ a }}", "!!int x", "{<<: 1}", "*nowhere"]


def manifest(values):
    return "apiVersion: example.com/v1\nkind: App\nmetadata: {name: a}\nspec:\n" + "".join(f"- {v}\n" for v in values)


@pytest.fixture(params=["kubectl", "helm3", "helm4"])
def read_by_program(request, tmp_path):
    """A function that has the program read a manifest, and returns its spec. None means that it was refused."""
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: echo, version: 1.0.0}")
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/echo.yaml").write_text("{{ toJson .Values }}")
    kubectl, helm = ["label", "--local", "-f-", "a=b", "-ojson"], ["template", tmp_path, "--values=-"]
    command = [binary(request.param), *(kubectl if request.param == "kubectl" else helm)]

    def read(text):
        env = {"KUBECONFIG": os.devnull, "HOME": str(tmp_path)}
        done = subprocess.run(command, input=text, env=env, capture_output=True, text=True)
        return None if done.returncode else json.loads(done.stdout[done.stdout.index("{") :])["spec"]

    return read


def by_source(values):
    """As JSON, in which 1, 1.0 and true differ."""
    return {text: json.dumps(value, sort_keys=True) for text, value in zip(AWKWARD, values, strict=True)}


def test_awkward_values_are_read_as_the_program_reads_them(read_by_program):
    [ours] = from_yaml(manifest(AWKWARD))
    assert by_source(ours["spec"]) == by_source(read_by_program(manifest(AWKWARD)))


def test_values_that_json_cannot_hold_are_refused_as_the_program_refuses_them(read_by_program):
    for value in NOT_JSON:
        assert read_by_program(manifest([value])) is None, value
        with pytest.raises(yaml.YAMLError):
            list(from_yaml(manifest([value])))


@pytest.mark.parametrize("compact", [False, True])
def test_text_is_written_so_that_the_program_and_pyyaml_read_it_as_text(read_by_program, compact):
    texts = [*AWKWARD, *NOT_JSON, "plain-word", "é\n"]
    spec = [texts, dict.fromkeys(texts, "a")]
    written = to_yaml(yaml.safe_load(manifest([])) | {"spec": spec}, compact=compact)
    assert read_by_program(written) == yaml.safe_load(written)["spec"] == spec
