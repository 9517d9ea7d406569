import contextlib

import pytest

from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Query, connect
from shardctl.kube.credentials import Source
from shardctl.model.labels import Selector
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, SomeNamespaces
from shardctl.model.objects import Kind
from shardctl.tasks import background
from shardctl.telemetry.logs import log
from tests import kit
from tests.kube.watching import SITES, until


@contextlib.asynccontextmanager
async def caching(kubeconfig, query):
    """A cache, its changes as (verb, name), and its client."""
    changes = []
    async with connect(Source(str(kubeconfig))) as client, background() as tasks:
        watches = CacheGroup(client, tasks, log)
        yield (
            Cache(watches, "test", query, lambda each: changes.append((each.verb, each.obj.meta.name))),
            changes,
            client,
        )


async def covering(cache, namespaces, query=None):
    cache.cover(namespaces, query)
    await cache.settle()
    return sorted(obj.meta.name for obj in cache.store)


def lists(cluster, user):
    return [each.namespace for each in cluster.audit(user) if (each.verb, each.status) == ("list", 200)]


@pytest.fixture
def user(cluster):
    user = cluster.user()
    binding = cluster.grant(user, [kit.rule("demo.shardctl.io", "sites zones")])
    yield user
    cluster.delete(binding)


async def test_changing_the_namespaces_keeps_the_watches_of_those_that_stay(cluster, user):
    a, b, c = (cluster.namespace() for _ in range(3))
    cluster.apply(kit.site("a", a), kit.site("b", b), kit.site("c", c))
    async with caching(user.kubeconfig, Query(SITES)) as (cache, changes, _):
        assert await covering(cache, SomeNamespaces.of(a, b)) == ["a", "b"]
        changes.clear()
        assert await covering(cache, SomeNamespaces.of(b, c)) == ["b", "c"]
        cluster.apply(kit.site("unseen", a))
        cluster.apply(kit.site("seen", b))
        await until(lambda: cache.store.get((b, "seen")))
        assert changes == [("deleted", "a"), ("listed", "c"), ("added", "seen")]
        assert [cache.synced(each) for each in (a, b, c)] == [False, True, True]
        assert await covering(cache, NOWHERE) == []
    assert sorted(lists(cluster, user)) == sorted([a, b, c])


async def test_objects_that_stay_in_scope_are_not_reported_when_the_namespaces_change(cluster, user, ns):
    cluster.apply(kit.site("stays", ns), kit.site("other", cluster.namespace()))
    async with caching(user.kubeconfig, Query(SITES)) as (cache, changes, _):
        for namespaces in (SomeNamespaces.of(ns), EVERYWHERE, SomeNamespaces.of(ns)):
            await covering(cache, namespaces)
    assert changes == [("listed", "stays"), ("listed", "other"), ("deleted", "other")]


async def test_a_new_query_replaces_the_cached_objects(cluster, user, ns):
    cluster.apply(*(kit.site(team, ns, team=team) for team in "abc"))
    async with caching(user.kubeconfig, Query(SITES, Selector.parse("team in (a,b)"))) as (cache, changes, _):
        assert await covering(cache, SomeNamespaces.of(ns)) == ["a", "b"]
        assert await covering(cache, SomeNamespaces.of(ns), Query(SITES, Selector.parse("team!=a"))) == ["b", "c"]
    assert changes[2:] == [("listed", "c"), ("deleted", "a")]


async def test_a_cluster_scoped_kind_has_one_informer_whatever_the_namespaces(cluster, user):
    cluster.apply(kit.manifest(kit.ZONE, "west"))
    async with caching(user.kubeconfig, Query(Kind(*kit.ZONE, "zones", namespaced=False))) as (cache, changes, _):
        assert await covering(cache, SomeNamespaces.of("a", "b")) == ["west"]
        assert await covering(cache, SomeNamespaces.of("c")) == ["west"]
    assert changes == [("listed", "west")]
    await until(lambda: lists(cluster, user) == [None])


async def test_a_forbidden_namespace_holds_up_no_other_and_is_listed_once_it_is_allowed(cluster):
    user, allowed, forbidden = cluster.user(), cluster.namespace(), cluster.namespace()
    cluster.grant(user, kit.SITE_RULES, allowed)
    cluster.apply(kit.site("allowed", allowed), kit.site("forbidden", forbidden))
    async with caching(user.kubeconfig, Query(SITES)) as (cache, _, _):
        assert await covering(cache, SomeNamespaces.of(allowed, forbidden)) == ["allowed"]
        (refusal,) = cache.refusals
        assert f"Cannot list sites.demo.shardctl.io in namespace {forbidden}" in refusal
        assert cache.synced(allowed) and not cache.synced(forbidden) and not cache.complete
        cluster.grant(user, kit.SITE_RULES, forbidden)
        await until(lambda: cache.complete)
        assert cache.store.get((forbidden, "forbidden")) and cache.refusals == []


async def test_an_outage_is_not_a_refusal_and_keeps_the_objects(cluster, ns):
    cluster.apply(kit.site("web", ns))
    relay, kubeconfig = cluster.relay()
    async with caching(kubeconfig, Query(SITES)) as (cache, _, _):
        await covering(cache, SomeNamespaces.of(ns))
        relay.cut()
        await until(lambda: not cache.complete)
        assert cache.store.get((ns, "web")) and cache.refusals == []


async def test_a_write_is_read_back_at_once_and_only_other_writers_changes_are_reported(cluster, user, ns):
    key = ns, "web"
    async with caching(user.kubeconfig, Query(SITES)) as (cache, changes, client):
        await covering(cache, SomeNamespaces.of(ns))
        written = await cache.write(key, client.apply(SITES, kit.site("web", ns)), quiet=True)
        assert cache.store.get(key).meta.uid == written.meta.uid
        cluster.label(written.to_dict(), team="a")
        await until(lambda: cache.store.get(key).meta.labels)
    assert changes == [("modified", "web")]


POD = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}


@pytest.mark.parametrize("finalizers", [[], ["example.com/keep"]], ids=["at once", "after a finalizer"])
@pytest.mark.parametrize(
    ("kind", "spec"), [(("v1", "Pod"), POD), (("batch/v1", "Job"), {"template": {"spec": POD}})], ids=["Pod", "Job"]
)
async def test_what_is_deleted_leaves_the_store_and_can_be_made_again(cluster, ns, kind, spec, finalizers):
    resolved, key = Kind(*kind, f"{kind[1].lower()}s"), (ns, "work")
    manifest = kit.manifest(kind, "work", ns, spec=spec)
    manifest["metadata"]["finalizers"] = finalizers
    async with caching(cluster.kubeconfig, Query(resolved)) as (cache, _, client):
        await covering(cache, SomeNamespaces.of(ns))
        for _ in range(5):
            made = await cache.write(key, client.apply(resolved, manifest), quiet=True)
            assert cache.store.get(key).meta.uid == made.meta.uid
            await cache.store.delete(made, client.delete(resolved, key))
            if finalizers:
                assert cache.store.get(key).meta.deletion_timestamp
                await cache.write(key, client.patch(resolved, key, {"metadata": {"finalizers": None}}), quiet=True)
            else:
                assert cache.store.get(key) is None
            await until(lambda: not cache.store.namespaces)
