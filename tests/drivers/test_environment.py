import pytest

from shardctl.drivers.watches import read_watches
from shardctl.model.errors import BadInput

KIND = "- group: drivers.shardctl.io\n  version: v1\n  kind: App\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(*lines, head=f"{KIND}  role: web\n", encoding="utf-8", **env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "watches.yaml").write_text(head + "".join(f"  {line}\n" for line in lines), encoding)
        [listed] = read_watches(tmp_path / "watches.yaml")
        return listed

    return read


@pytest.mark.parametrize(
    ("written", "value", "result"),
    [
        ("${X}", "false", False),
        ("$X", "True\n", True),
        ("${X}", "no", False),
        ("${X}", "-3", -3),
        ("${X}", "0.5", 0.5),
        ("${X}", "0042", "0042"),
        ("${X}", "1.10", "1.10"),
        ("${X}", "", ""),
        ("'${X}'", "false", "false"),
        ('"${X}"', "3", "3"),
        ("!!str ${X}", "3", "3"),
        ("${X}${X}", "3", "33"),
        ("[${X}, {a: $X, $X: '$X'}]", "3", [3, {"a": 3, "3": "3"}]),
        ("|\n      ${X}", "3", "3\n"),
        ("${X}", "a\n  playbook: other.yml", "a\n  playbook: other.yml"),
        ("${X}", "[a, {b: c}] # d", "[a, {b: c}] # d"),
        ("${X}", "${X} \\1", "${X} \\1"),
        ("${NOT_SET} $NOT_SET $1 $", "", "${NOT_SET} $NOT_SET $1 $"),
    ],
)
def test_a_variable_cannot_inject_yaml_and_is_text_unless_it_is_alone_and_unquoted(read, written, value, result):
    assert repr(read("vars:", f"  flag: {written}", X=value).entry.vars) == repr({"flag": result})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_every_key_takes_variables(read, encoding):
    entry = read(
        "selector: {matchLabels: {shard: ${N}}, matchExpressions: [{key: $NAME, operator: In, values: [${OFF}]}]}",
        "manageStatus: ${OFF}",
        "maxConcurrentReconciles: ${N}",
        "reconcilePeriod: ${N}m",
        "snakeCaseParameters: ${EMPTY}",
        "finalizer: {name: ${NAME}/last, role: ${N}, vars: {name: ${OFF}}}",
        head="- group: ${NAME}.example.com\n  version: v${N}\n  kind: App\n  role: ${NAME}\n",
        encoding=encoding,
        N="2",
        OFF="false",
        NAME="web",
        EMPTY="",
    ).entry
    assert (entry.api_version, entry.role, entry.reconcile_period) == ("web.example.com/v2", "web", "2m")
    assert (entry.manage_status, entry.max_concurrent_reconciles, entry.snake_case_parameters) == (False, 2, True)
    assert (entry.selector.match_labels, entry.selector.match_expressions[0].values) == ({"shard": "2"}, ["false"])
    assert (entry.finalizer.name, entry.finalizer.role, entry.finalizer.vars) == ("web/last", "2", {"name": False})


def test_a_file_in_another_encoding_is_refused(read):
    with pytest.raises(BadInput, match=r"watches\.yaml is not text in UTF-8.* Save it as UTF-8"):
        read(encoding="utf-16")


def test_a_setting_whose_variable_is_not_set_is_refused(read):
    with pytest.raises(BadInput, match=r"entry 1 \(App\): selector: the environment has no NOT_SET. Set that"):
        read("selector: {matchLabels: {shard: ${NOT_SET}}}")


def test_values_that_vars_take_from_the_environment_count_as_secrets(read):
    lines = ["vars: {a: $A, flag: $FLAG}", "finalizer: {name: $NAME, vars: {b: x$B}}"]
    assert read(*lines, A="hunter2", B="123456", FLAG="false", NAME="last").secrets == {"hunter2", "123456"}


def test_override_values_are_passed_to_the_helm_driver_as_written(read):
    entry = read("overrideValues: {a: ${X}, b: '$X$X'}", head=f"{KIND}  chart: $X\n", X="web").entry
    assert (entry.chart, entry.override_values) == ("web", {"a": "${X}", "b": "$X$X"})
