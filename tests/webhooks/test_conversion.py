import json

import pytest

from shardctl import ApiError, Operator
from shardctl.model.errors import BadInput
from shardctl.testing import wait_for
from shardctl.webhooks.conversion import CannotConvert, convert
from shardctl.webhooks.merging import differences, rebased
from shardctl.webhooks.names import KEPT_FIELDS
from tests.webhooks.caches import Caches, Old, Spec, down, kubectl, up

A, B = {"name": "a", "n": 1}, {"name": "b", "n": 1}
NEW = {"new": 1}


@pytest.mark.parametrize(
    ("original", "before", "after", "expected"),
    [
        ({"a": 1, "new": 2}, {"a": 1}, {"a": 3}, {"a": 3, "new": 2}),
        ({"a": 1, "new": 2}, {"a": 1}, {}, {"new": 2}),
        ({"a": "1h"}, {"a": "3600s"}, {"a": "3600s", "b": 1}, {"a": "1h", "b": 1}),
        ({"a": NEW}, {}, {"a": {"b": 1}}, {"a": {"new": 1, "b": 1}}),
        ([A | NEW, B], [A, B], [B, A], [B, A | NEW]),
        ([A | NEW, B], [A, B], [B], [B]),
        ([A | NEW], [A], [B, A | {"n": 2}], [B, A | NEW | {"n": 2}]),
        ([A | NEW, {"name": "c"}], [A, {"name": "c"}], [B], [B]),
        ([{"n": 1} | NEW], [{"n": 1}], [{"n": 2}], [{"n": 2} | NEW]),
        (["a", "b", "c"], ["a"], ["z"], ["z", "b", "c"]),
        ([1], [1], [True], [True]),
    ],
)
def test_an_edit_of_a_copy_is_carried_over_to_the_original(original, before, after, expected):
    original, before, after = ({"x": each, "same": 0} for each in (original, before, after))
    for pair in ((original, before), differences(original, before)):
        assert json.dumps(rebased(*pair, after), sort_keys=True) == json.dumps(
            {"x": expected, "same": 0}, sort_keys=True
        )


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("example.com/v2", {}, "no group"),
        ("v1", {}, "already"),
        ("v2", {"up": None}, "up= on Cache v2 must be a plain function"),
        ("v2", {"down": lambda: None}, "wrong arguments"),
        ("v2", {"spec": dict}, "not a model"),
        ("v2", {"status": Old}, "no status model"),
    ],
)
def test_a_wrong_version_is_refused_where_it_is_declared(name, changes, message):
    resource = Operator("caches").resource("example.com/v1", "Cache", spec=Spec)
    with pytest.raises(BadInput, match=message):
        resource.version(name, **{"spec": Old, "up": up, "down": down} | changes)


def test_an_operators_version_is_short_text():
    assert (Operator("a").version, Operator("a", version=" 1.4.0+b7\n").version) == (None, "1.4.0+b7")
    for wrong in ("", 1.4, "1 4", "x" * 64):
        with pytest.raises(BadInput, match="not valid"):
            Operator("a", version=wrong)


def test_an_overwritten_annotation_is_ignored_and_one_too_large_is_an_error():
    caches = Caches()
    obj = caches.at_old("a")
    obj["metadata"]["annotations"] = {KEPT_FIELDS: '{"v1": 1}'}
    assert convert(caches.resource, obj, "v1")["spec"] == {"engine": "redis"}
    with pytest.raises(CannotConvert, match="256 KiB"):
        convert(caches.resource, caches.at_new("a", region="x" * 300_000), "v1alpha1")


@pytest.fixture
def caches(cluster, new_caches):
    caches = new_caches()
    cluster.apply(caches.crd)
    cluster.webhook(caches.operator)
    return caches


def test_edits_through_an_older_version_take_effect_and_lose_nothing(cluster, ns, caches):
    dns, web = {"name": "dns", "number": 53, "protocol": "UDP"}, {"name": "web", "number": 80, "protocol": "TCP"}
    [new] = cluster.apply(caches.at_new(ns, labels={"a": "b"}, region="eu", password="hunter2", ports=[dns]))
    conditions = [{"type": "Ready", "status": "True"}]
    cluster.patch(new, {"status": {"readyReplicas": 1, "shard": "a", "conditions": conditions}}, status=True)
    old = cluster.get(*caches.old, "web", ns)
    assert old["status"] == {"ready": 1, "conditions": conditions} and old["metadata"]["labels"] == {"a": "b"}

    cluster.patch(old, {"status": {"ready": 2}}, status=True)
    assert cluster.fresh(new)["status"] == {"readyReplicas": 2, "shard": "a", "conditions": conditions}
    assert cluster.fresh(new)["spec"] == new["spec"]
    cluster.patch(old, {"spec": {"size": 3, "ports": [{"name": "web"}, {"name": "dns", "number": 54}]}})
    expected = new["spec"] | {"replicas": 3, "ports": [web, dns | {"number": 54}]}
    assert cluster.fresh(new)["spec"] == expected and "annotations" not in cluster.fresh(new)["metadata"]

    # This replaces the object, and has no annotation.
    kubectl(cluster, "replace", caches.at_old(ns, size=4, legacy="kept"))
    assert cluster.fresh(new)["spec"] == {
        "replicas": 4,
        "ports": [],
        "engine": "redis",
        "region": "eu",
        "tier": "basic",
        "disk": "ssd",
    }
    cluster.patch(new, {"spec": {"replicas": 5}})
    assert cluster.fresh(old)["spec"] == {"size": 5, "flavor": "redis", "legacy": "kept", "ports": [], "disk": "ssd"}
    for spec, message in (
        ({"size": 0}, "greater than or equal to 1"),
        ({"disk": "hdd"}, "spec.disk: cannot be changed"),
    ):
        with pytest.raises(ApiError, match=message):
            cluster.patch(old, {"spec": spec})


def test_server_side_apply_works_across_versions(cluster, ns, caches):
    def apply(obj):
        kubectl(cluster, "apply --server-side", obj)
        spec = cluster.get(*caches.new, "web", ns)["spec"]
        return [spec.get(name) for name in ("engine", "replicas", "region", "password")], len(spec.get("ports", ()))

    assert apply(caches.at_old(ns, size=3, ports=[{"name": "a"}])) == (["redis", 3, None, None], 1)
    cluster.patch(caches.at_new(ns), {"spec": {"region": "eu"}})
    assert apply(caches.at_old(ns, password="a")) == (["redis", 1, "eu", "a"], 0)
    # Another manager takes over the required field.
    cluster.patch(caches.at_new(ns), {"spec": {"engine": "valkey"}})
    assert apply(caches.at_old(ns) | {"spec": {"size": 2}}) == (["valkey", 2, "eu", None], 0)
    assert apply(caches.at_new(ns, engine="valkey", replicas=4)) == (["valkey", 4, "eu", None], 0)


@pytest.mark.parametrize("apply", ["apply", "apply --server-side"])
def test_a_crd_converts_only_by_the_webhook_and_can_be_applied_again_and_lose_a_version(cluster, ns, new_caches, apply):
    caches = new_caches()
    kubectl(cluster, apply, caches.crd)
    cluster.kubectl("wait", "--for=condition=Established", f"crd/caches.{caches.group}")
    cluster.apply(caches.at_new(ns))
    with pytest.raises(ApiError, match="start-shardctl-webhook"):
        cluster.get(*caches.old, "web", ns)
    cluster.webhook(caches.operator)
    registered = cluster.fresh(caches.crd)["spec"]
    for _ in range(2):
        kubectl(cluster, apply, caches.crd)
        assert cluster.fresh(caches.crd)["spec"] == registered
    assert wait_for(lambda: cluster.get(*caches.old, "web", ns))["spec"]["flavor"] == "redis"
    caches.resource.versions.clear()
    kubectl(cluster, apply, caches.crd)
    assert cluster.fresh(caches.crd)["spec"]["conversion"] == {"strategy": "None"}
