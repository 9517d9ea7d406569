import pytest

from shardctl.drivers.ansible.spelling import alias_of, snake_case
from shardctl.drivers.ansible.variables import extra_vars
from tests.drivers.apps import app

WHOLE = "_drivers_shardctl_io_app"
GIVEN = ["ansible_operator_meta", WHOLE, f"{WHOLE}_spec"]


def fields(own=None, **spec):
    values = extra_vars(app("shop", **spec), own or {}, snake=True).values
    return {name: value for name, value in values.items() if name not in GIVEN}


@pytest.mark.parametrize(
    ("field", "name", "alias"),
    [
        ("replicaCount", "replica_count", None),
        ("already_snake", "already_snake", None),
        ("log-level", "log_level", None),
        ("s3Bucket", "s3_bucket", None),
        ("rawJSONData", "raw_json_data", None),
        ("clusterIPs", "cluster_ips", None),
        ("baseURLPath", "base_url_path", None),
        ("enableHTTPS", "enable_http_s", None),
        ("URLPrefix", "url_prefix", None),
        ("Name", "_name", None),
        ("SKIP_TLS", "_sk_ip__tls", "_skip_tls"),
        ("xForwarded", "x_forwarded", None),
        ("", "", None),
        ("mTLSEnabled", "mtls_enabled", "m_tls_enabled"),
        ("gRPCPort", "grpc_port", "g_rpc_port"),
        ("vCPU", "vcpu", "v_cpu"),
        ("max-vCPU", "max_vcpu", "max_v_cpu"),
        ("DATABASE_URL", "_database__url", "_database_url"),
        ("HTTP_PROXY", "http__proxy", "http_proxy"),
        ("URL", "__url", "url"),
        ("ZIP", "_z_ip", "_zip"),
        ("podIPToHostIPv4", "pod_ip_to_host_i_pv4", "pod_ip_to_host_ip_v4"),
    ],
)
def test_a_field_gets_the_name_that_the_operator_sdk_gives_it_and_keeps_its_alias(field, name, alias):
    assert (snake_case(field), alias_of(field)) == (name, alias or name)
    assert fields(**{field: 1}) == {name: 1, alias or name: 1}


def test_a_map_holds_each_key_once():
    variables = extra_vars(app("shop", pools=[{"vCPU": 1, "diskSize": 2}]), {}, snake=True)
    assert (variables.values["pools"], variables.aliases) == ([{"vcpu": 1, "disk_size": 2}], {"v_cpu": ["vcpu"]})


@pytest.mark.parametrize(
    ("spec", "named"),
    [({"vCPU": 1, "vcpu": 2}, {"v_cpu": 1, "vcpu": 2}), ({"vCPU": 1, "v_cpu": 2}, {"vcpu": 1, "v_cpu": 2})],
)
def test_no_field_is_lost_to_anothers_name_or_alias(spec, named):
    assert fields(**spec) == named
    inner = extra_vars(app("shop", pool=spec), {}, snake=True)
    assert (inner.values["pool"], inner.aliases) == (named, {})


@pytest.mark.parametrize("name", ["vcpu", "v_cpu"])
def test_the_files_vars_beat_the_spec_under_either_name(name):
    assert fields({name: 8}, vCPU=1) == {"vcpu": 8, "v_cpu": 8}


@pytest.mark.parametrize("field", ["ansible_host", "ansibleBecomeExe", "ansible-python-interpreter", "playbookDir"])
def test_a_spec_sets_none_of_ansibles_own_variables(field):
    variables = extra_vars(app("shop", **{field: "x"}), {}, snake=True)
    assert (variables.left_out, list(variables.values)) == ([snake_case(field)], GIVEN)


def test_the_object_comes_without_the_marks_of_any_operator():
    obj = app("shop", labels={"team": "a", "apps.shardctl.io/owner": "a.0", "fleets.shardctl.io/parent": "1f"})
    obj["metadata"]["annotations"] = {"note": "x", "apps.shardctl.io/kinds": "v1/Secret"}
    obj["metadata"]["managedFields"] = [{"manager": "kubectl"}, {"manager": "apps.shardctl.io"}]
    seen = extra_vars(obj, {}, snake=False).values[WHOLE]["metadata"]
    assert (seen["labels"], seen["annotations"]) == ({"team": "a"}, {"note": "x"})
    assert seen["managedFields"] == [{"manager": "kubectl"}]
    assert "apps.shardctl.io/owner" in obj["metadata"]["labels"]
