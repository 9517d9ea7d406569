import pytest

from shardctl.kube import client as client_module
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError, BadInput, LeaseLost
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.namespaces import NOWHERE, SomeNamespaces
from shardctl.testing import wait_for
from tests import kit
from tests.kube.watching import CONFIG_MAPS, SECRETS, SITES


def names(objects):
    return [obj.meta.name for obj in objects]


async def test_a_list_comes_in_pages_and_is_whole(cluster, client, ns, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE", 3)
    cluster.apply(*(kit.manifest(kit.CONFIG_MAP, f"map-{n}", ns) for n in range(7)))
    found, version = await client.snapshot(Query(CONFIG_MAPS), ns)
    assert names(found) == [f"map-{n}" for n in range(7)] and version
    assert found[0].to_dict()["kind"] == "ConfigMap"

    def pages():
        return [each.uri for each in cluster.audit() if (each.verb, each.namespace) == ("list", ns)]

    wait_for(lambda: len(pages()) == 3)
    assert all("limit=3" in uri and "resourceVersion" not in uri for uri in pages())


async def test_the_server_filters_and_can_send_metadata_alone(cluster, client, ns):
    cluster.apply(
        kit.site("both", ns, {"region": "eu"}, team="a"),
        kit.site("label", ns, {"region": "us"}, team="a"),
        kit.site("field", ns, {"region": "eu"}, team="b"),
    )
    query = Query(SITES, Selector.parse("team=a"), FieldSelector.parse("spec.region=eu"), metadata_only=True)
    (found,), _ = await client.snapshot(query, ns)
    assert found.meta.name == "both" and "spec" not in found.to_dict()
    assert await client.exists(query, ns)
    assert not await client.exists(Query(SITES, Selector.parse("team=c")), ns)


async def test_find_covers_just_the_namespaces_given(cluster, client):
    a, b, c = (cluster.namespace() for _ in range(3))
    cluster.apply(*(kit.site(each, each) for each in (a, b, c)))
    assert set(names(await client.find(Query(SITES), SomeNamespaces.of(a, b)))) == {a, b}
    assert await client.find(Query(SITES), NOWHERE) == []
    assert {a, b, c} <= set(names(await client.find(Query(SITES))))


async def test_apply_new_creates_once(client, ns):
    manifest = kit.manifest(kit.CONFIG_MAP, "once", ns, data={"by": "first"})
    created = await client.apply_new(CONFIG_MAPS, manifest)
    assert await client.apply_new(CONFIG_MAPS, manifest | {"data": {"by": "second"}}) is None
    assert (await client.get(CONFIG_MAPS, created.key)).to_dict()["data"] == {"by": "first"}


@pytest.mark.parametrize("stale", [{"resourceVersion": "1"}, {"uid": "00000000-0000-0000-0000-000000000000"}])
async def test_a_patch_of_another_version_or_object_is_outdated(cluster, client, ns, stale):
    cluster.apply(kit.site("web", ns))
    with pytest.raises(ApiError) as raised:
        await client.patch(SITES, (ns, "web"), {"metadata": stale | {"labels": {"team": "a"}}})
    assert raised.value.outdated and not raised.value.in_doubt


async def test_delete_spares_another_uid_and_returns_what_a_finalizer_keeps(cluster, client, ns):
    (site,) = cluster.apply(kit.site("web", ns))
    cluster.patch(site, {"metadata": {"finalizers": ["example.com/keep"]}})
    assert await client.delete(SITES, (ns, "web"), uid="another") is None
    assert "deletionTimestamp" not in cluster.fresh(site)["metadata"]
    assert (await client.delete(SITES, (ns, "web"), uid=site["metadata"]["uid"])).meta.deletion_timestamp
    assert await client.delete(SITES, (ns, "missing")) is None


@pytest.mark.parametrize("name", ["", "..", "a/status"])
async def test_a_name_cannot_change_the_path(client, name):
    with pytest.raises(BadInput, match="cannot be the name"):
        await client.get(SITES, ("default", name))


async def test_a_name_cannot_add_to_the_query(cluster, client, ns):
    cluster.apply(kit.site("web", ns))
    assert await client.get(SITES, (ns, "web?pretty=true")) is None


async def test_a_refusal_never_quotes_a_secret(client, ns):
    secret = kit.manifest(kit.SECRET, "key", ns, data={"password": ["hunter2"]})
    with pytest.raises(ApiError, match="withheld") as raised:
        await client.apply(SECRETS, secret)
    assert "hunter2" not in str(raised.value)


async def test_a_refusal_is_known_by_its_causes_and_not_its_message(cluster, client, ns):
    cluster.apply(kit.site("web", ns))
    with pytest.raises(ApiError, match=r"metadata\.uid") as raised:
        await client.patch(SITES, (ns, "web"), {"metadata": {"labels": {"team": "not metadata.uid"}}})
    assert raised.value.status == 422 and not raised.value.outdated
    with pytest.raises(ApiError) as raised:
        await client.patch(SITES, (ns, "web"), {"metadata": {"annotations": {"long": "x" * 2**18}}})
    assert raised.value.caused_by("FieldValueTooLong")
    with pytest.raises(ApiError) as raised:
        await client.transport.stream(Query(SITES).request("list", ns, resourceVersion=2**40), 30).__aenter__()
    assert raised.value.caused_by("ResourceVersionTooLarge")


async def test_a_copy_from_before_a_deletion_is_not_trusted_and_a_new_object_of_that_name_is(client, ns):
    manifest = kit.manifest(kit.CONFIG_MAP, "web", ns)
    first = await client.apply(CONFIG_MAPS, manifest)
    assert not client.deletions.may_be_deleted(first)
    await client.delete(CONFIG_MAPS, first.key)
    await client.apply(CONFIG_MAPS, manifest)
    second = await client.get(CONFIG_MAPS, first.key)
    assert client.deletions.may_be_deleted(first) and not client.deletions.may_be_deleted(second)


async def test_a_client_under_a_guard_still_reads_but_sends_no_write(client, ns):
    def lost():
        raise LeaseLost

    guarded, manifest = client.under(lost), kit.manifest(kit.CONFIG_MAP, "web", ns)
    key = (await client.apply(CONFIG_MAPS, manifest)).key
    for write in (
        guarded.create(CONFIG_MAPS, manifest),
        guarded.patch(CONFIG_MAPS, key, {}, lambda: None),
        guarded.delete(CONFIG_MAPS, key),
    ):
        with pytest.raises(LeaseLost):
            await write
    assert await guarded.get(CONFIG_MAPS, key)
