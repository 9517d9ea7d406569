import pytest

from shardctl.drivers.ansible.variables import extra_vars, snake_case
from tests.drivers.apps import app

WHOLE = "_drivers_shardctl_io_app"
GIVEN = ["ansible_operator_meta", WHOLE, f"{WHOLE}_spec"]


def fields(entry_vars=None, **spec):
    values = extra_vars(app("shop", **spec), entry_vars or {}, snake=True).values
    return {name: value for name, value in values.items() if name not in GIVEN}


@pytest.mark.parametrize(
    ("field", "name"),
    [
        ("replicaCount", "replica_count"),
        ("already_snake", "already_snake"),
        ("log-level", "log_level"),
        ("s3Bucket", "s3_bucket"),
        ("rawJSONData", "raw_json_data"),
        ("clusterIPs", "cluster_ips"),
        ("baseURLPath", "base_url_path"),
        ("enableHTTPS", "enable_http_s"),
        ("URLPrefix", "url_prefix"),
        ("Name", "_name"),
        ("SKIP_TLS", "_sk_ip__tls"),
        ("xForwarded", "x_forwarded"),
        ("", ""),
        ("mTLSEnabled", "mtls_enabled"),
        ("gRPCPort", "grpc_port"),
        ("vCPU", "vcpu"),
        ("max-vCPU", "max_vcpu"),
        ("DATABASE_URL", "_database__url"),
        ("HTTP_PROXY", "http__proxy"),
        ("URL", "__url"),
        ("ZIP", "_z_ip"),
        ("podIPToHostIPv4", "pod_ip_to_host_i_pv4"),
    ],
)
def test_a_field_gets_only_the_name_that_the_operator_sdk_gives_it(field, name):
    assert fields(**{field: 1}) == {name: 1}


def test_keys_are_converted_at_every_depth():
    assert fields(pools=[{"vCPU": 1, "diskSize": 2}]) == {"pools": [{"vcpu": 1, "disk_size": 2}]}


def test_of_two_fields_with_one_name_the_last_wins_and_the_spec_variable_has_both():
    values = extra_vars(app("shop", vCPU=1, vcpu=2), {}, snake=True).values
    assert (values["vcpu"], values[f"{WHOLE}_spec"]) == (2, {"vCPU": 1, "vcpu": 2})


def test_vars_from_watches_yaml_override_the_spec():
    assert fields({"vcpu": 8}, vCPU=1) == {"vcpu": 8}


@pytest.mark.parametrize("field", ["ansible_host", "ansibleBecomeExe", "ansible-python-interpreter", "playbookDir"])
def test_a_spec_sets_none_of_ansibles_own_variables(field):
    variables = extra_vars(app("shop", **{field: "x"}), {}, snake=True)
    assert (variables.left_out, list(variables.values)) == ([snake_case(field)], GIVEN)


def test_the_object_comes_without_shardctls_metadata_for_any_operator():
    obj = app("shop", labels={"team": "a", "apps.shardctl.io/owner": "a.0", "fleets.shardctl.io/parent": "1f"})
    obj["metadata"]["annotations"] = {"note": "x", "apps.shardctl.io/kinds": "v1/Secret"}
    obj["metadata"]["managedFields"] = [{"manager": "kubectl"}, {"manager": "apps.shardctl.io"}]
    seen = extra_vars(obj, {}, snake=False).values[WHOLE]["metadata"]
    assert (seen["labels"], seen["annotations"]) == ({"team": "a"}, {"note": "x"})
    assert seen["managedFields"] == [{"manager": "kubectl"}]
    assert "apps.shardctl.io/owner" in obj["metadata"]["labels"]
