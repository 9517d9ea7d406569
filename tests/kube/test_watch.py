from shardctl.kube.client import Query
from shardctl.model.labels import Selector
from tests import kit
from tests.kube.watching import CONFIG_MAPS, SITES, until, watching


def config_map(name, namespace, **labels):
    return kit.manifest(kit.CONFIG_MAP, name, namespace, labels)


async def test_a_watch_lists_and_then_follows_and_a_relabel_looks_like_a_deletion(cluster, ns):
    old, _ = cluster.apply(config_map("old", ns, team="a"), config_map("other", ns, team="b"))
    async with watching(cluster.kubeconfig, ns, Query(CONFIG_MAPS, Selector.parse("team=a"))) as seen:
        cluster.apply(config_map("new", ns, team="a"))
        cluster.label(old, team="b")
        await until(lambda: len(seen.events) == 2)
    assert (seen.lists, seen.events) == ([["old"]], [("new", "changed"), ("old", "deleted")])
    assert seen.last.meta.labels == {"team": "a"}


async def test_an_event_over_a_mebibyte_arrives_whole(cluster, ns):
    title = "é\n" * 350_000
    async with watching(cluster.kubeconfig, ns, Query(SITES)) as seen:
        cluster.apply(kit.site("big", ns, {"title": title}))
        await until(lambda: seen.events)
    assert len(seen.last.raw) > 2**20 and seen.last.to_dict()["spec"]["title"] == title


async def test_a_watch_resumes_after_a_cut_with_no_list_and_no_loss(cluster, ns):
    relay, kubeconfig = cluster.relay()
    async with watching(kubeconfig, ns) as seen:
        relay.cut()
        await until(lambda: seen.errors)
        cluster.delete(*cluster.apply(config_map("brief", ns)))
        relay.mend()
        await until(lambda: len(seen.events) == 2)
    assert (seen.lists, seen.events) == ([[]], [("brief", "changed"), ("brief", "deleted")])


async def test_a_silent_socket_is_given_up_and_reported(cluster, ns):
    relay, kubeconfig = cluster.relay()
    async with watching(kubeconfig, ns, seconds=1, timeout=5) as seen:
        relay.freeze()
        cluster.apply(config_map("meanwhile", ns))
        await until(lambda: seen.errors)
        relay.mend()
        await until(lambda: seen.events)
    assert "timed out" in str(seen.errors[0])
    assert (seen.lists, seen.events) == ([[]], [("meanwhile", "changed")])


async def test_a_watch_resumes_when_the_server_ends_it(cluster, ns):
    async with watching(cluster.kubeconfig, ns, seconds=1) as seen:
        await until(lambda: seen.connections > 1)
        cluster.apply(config_map("later", ns))
        await until(lambda: seen.events)
    assert (seen.lists, seen.events) == ([[]], [("later", "changed")])
