import json
from pathlib import Path

import pytest

from shardctl.drivers.helm.command import Helm
from shardctl.drivers.helm.overrides import read_overrides
from shardctl.model.errors import BadInput
from shardctl.testing import wait_for
from tests.drivers.apps import app, becomes, recorded
from tests.drivers.releases import both_helms, revisions, write_chart
from tests.kit import CONFIG_MAP, SECRET

pytestmark = pytest.mark.usefixtures("helm")

SHOWN = """
apiVersion: v1
kind: ConfigMap
metadata: {name: shown}
data:
  limit: "{{ .Values.limit }}"
  hosts: '{{ .Values.hosts }}'
"""


def overrides(**given):
    return read_overrides(given, Helm.find())


def rendered(tmp_path, expression, values, *flags):
    chart = write_chart(tmp_path / "chart", f"result: {{{{ {expression} | quote }}}}")
    return json.loads(Helm.find().template(Path(chart), values, *flags).partition("result: ")[2])


@both_helms
def test_an_integer_stays_an_integer_at_any_path(tmp_path):
    deep = {"k": -2_000_000}
    for _ in range(29):
        deep = {"k": deep}
    values = {
        "a": [[2_000_000, "7"], {"b": [None, 0]}, 1.5],
        "b": dict.fromkeys(sorted(["a.b", "c[0]", "d,e=f", "g\\h", "-i", " é\n"]), 2**63 - 1),
        "deep": deep,
        "many": [2_000_000] * 12_000,
    }
    text = rendered(tmp_path, 'printf "%#v" .Values.AsMap', values)
    assert "e+" not in text
    assert (text.count("2000000"), text.count(str(2**63 - 1))) == (12_002, 6)
    assert json.loads(rendered(tmp_path, "toJson .Values", values)) == values


def test_an_integer_at_a_path_that_set_cannot_express_still_arrives(tmp_path):
    values = {"": 1, "a\0": 2}
    for _ in range(40):
        values = values | {"k": values}
    assert json.loads(rendered(tmp_path, "toJson .Values", values)) == values


@both_helms
def test_an_override_is_read_as_helm_reads_set_string(tmp_path):
    given = {
        "comma": r"a\,b",
        "slash": r"a\\b\.c\d",
        "list": r"{a,b\,c,,d\}}",
        "none": "{}",
        "brace": r"\{a}",
        "empty": "",
        "text": "007",
        r"notes.example\.com/a\=b": "x=y",
        "env[1].name": "b",
        "env[1].value": "c",
        "grid[0][1]": "d",
    }
    by_helm = rendered(tmp_path, "toJson .Values", {}, *(f"--set-string={key}={text}" for key, text in given.items()))
    assert overrides(**given).over({}) == json.loads(by_helm)


def test_an_override_replaces_only_what_its_path_names(tmp_path):
    spec = {
        "image": {"tag": "1", "name": "a"},
        "env": [{"name": "a", "value": "x"}, {"name": "b"}],
        "hosts": ["a", "b"],
    }
    given = {"image.tag": "2", "env[0].name": "c", "env[3].name": "d", "hosts": "{c}"}
    by_helm = rendered(tmp_path, "toJson .Values", spec, *(f"--set-string={key}={text}" for key, text in given.items()))
    assert overrides(**given).over(spec) == json.loads(by_helm)
    assert overrides(**{"proxy.port": 80}).over({"proxy": "none"}) == {"proxy": {"port": 80}}


@both_helms
def test_a_go_template_in_an_override_is_run_after_the_environment_is_expanded(monkeypatch):
    variables = {"IMAGE": "quay.io/app:v2", "ODD": 'a"b\nc', "NESTED": "${IMAGE}/$NONE.", "BRACES": "{{ x", "a.b": "c"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    cases = {
        '{{ ("$IMAGE" | split ":")._0 }}': "quay.io/app",
        ' env {{ env "ODD" }} {{ "NONE" | env | default "env }}" }}\n': ' env a"b\nc env }}\n',
        '{{ env "NESTED" | expandenv }}': "quay.io/app:v2/.",
        '{{ (dict "env" 1).env }}{{/* env " */}}{{ fromJson "[1,2]" | last }}': "12",
        '{{ "{" }}{{ list 1 2 | join "," }}}': ["1", "2"],
        "{{ .Values }}": "<no value>",
        '{{ if eq "${NONE}" "x" }}x{{ end }}': "",
        "$BRACES ${a.b} ${no.such} /$1": "{{ x c ${no.such} /$1",
    }
    assert {text: overrides(key=text).over({})["key"] for text in cases} == cases
    assert overrides(key='{{ env "IMAGE" | upper }}').secrets == {"quay.io/app:v2", "QUAY.IO/APP:V2"}


@pytest.mark.parametrize(
    ("text", "cause"), [("{{ nonesuch }}", '"nonesuch" not defined'), ("{{ 1", "unclosed"), ('{{ fail "$KEY" }}', "<w")]
)
def test_a_template_that_fails_is_refused_at_the_start(cluster, load, monkeypatch, tmp_path, text, cause):
    monkeypatch.setenv("KEY", "hunter2")
    operator = load(chart=write_chart(tmp_path / "chart", SHOWN), overrideValues={"tag": text})
    with pytest.raises(BadInput, match=rf"entry 1 \(App\): overrideValues: tag: its Go template fails: .*{cause}") as e:
        cluster.serve(operator, "a", selector="team=a")
    assert "hunter2" not in str(e.value)


def test_a_chart_gets_integers_and_overrides_as_under_the_operator_sdk(cluster, ns, load, tmp_path):
    chart = write_chart(tmp_path / "chart", SHOWN + '  more: "{{ gt .Values.replicas 1 }} {{ .Values.size }}"')
    [web] = cluster.apply(app(ns, limit=2_000_000, replicas=2))
    given = {"hosts": r'{{ "a" | upper }}\,b', "size": 3_000_000}
    cluster.serve(load(chart=chart, overrideValues=given), "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    assert cluster.get(*CONFIG_MAP, "shown", ns)["data"] == {"limit": "2000000", "hosts": "A,b", "more": "true 3000000"}


def test_upgrading_shardctl_alone_writes_nothing(cluster, ns, load, watches, released, tmp_path, monkeypatch):
    monkeypatch.setenv("TAG", "2")
    given = {"hosts": r"a\,b", "image.tag": "v$TAG", "list": "{a,b}", "commas": "a,b", "size": 3, "debug": False}
    entry = {"chart": write_chart(tmp_path / "chart", SHOWN), "overrideValues": given}
    [web] = cluster.apply(app(ns, limit=2_000_000))
    old = released.start(cluster, "run", watches(**entry), "--operator=apps", "--shard=a", f"--namespaces={ns}")
    becomes(cluster, web, "Deployed")
    assert old.stop() == 0
    [shown], [record] = cluster.list(*CONFIG_MAP, ns), cluster.list(*SECRET, ns)
    assert shown["data"] == {"limit": "2e+06", "hosts": r"a\,b"}

    operator = load(**entry)
    ended = recorded(operator)
    cluster.serve(operator, "a", namespaces=[ns])
    wait_for(lambda: ended)
    assert cluster.fresh(shown) == shown
    assert cluster.list(*SECRET, ns) == [record]

    cluster.patch(web, {"spec": {"next": True}})
    becomes(cluster, web, "Deployed")
    assert revisions(cluster, ns) == {1: "superseded", 2: "deployed"}
    assert cluster.fresh(shown)["data"] == {"limit": "2000000", "hosts": "a,b"}
    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(web))
    assert not cluster.list(*SECRET, ns) and not cluster.fresh(shown)
