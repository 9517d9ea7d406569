"""Lists by field, the warning about a read that nothing retries, and `--read-namespace`."""

import asyncio
import contextlib
import enum

import pytest
from kubernetes.aio.client import ApiException, CoreV1Api, CustomObjectsApi, V1Secret

from shardctl import OutOfScope, Watch
from shardctl.instance.instance import Settings
from shardctl.instance.registration import ShardRequest
from shardctl.kube.store import Store
from shardctl.model.errors import BadInput
from shardctl.model.lease import Timing
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.objects import Kind, StoredObject
from shardctl.sdk.read_methods import field_selector
from shardctl.testing import Instance, binary, wait_for
from tests.kit import CONFIG_MAP, NOTE, SECRET, SITE, manifest, shard, site
from tests.probe import Probe, once


class Tier(str, enum.Enum):  # noqa: UP042
    GOLD = "gold"


def names(objects):
    return [each["metadata"]["name"] for each in objects]


def test_the_values_in_a_dict_of_fields_stay_text():
    given = {"spec.a": "x,b=y", "spec.b": True, "spec.c": 3, "spec.d": Tier.GOLD}
    assert str(field_selector(given)) == r"spec.a=x\,b\=y,spec.b=true,spec.c=3,spec.d=gold"


@pytest.mark.parametrize("fields", [".spec.a=x", "spec.a", {"spec.users[0]": "x"}, {"spec.a": None}, ["spec.a=x"]])
def test_fields_that_can_select_nothing_are_refused(fields):
    with pytest.raises(BadInput):
        field_selector(fields)


def test_a_field_index_follows_its_store_and_reads_each_version_once_to_add_and_once_to_remove(monkeypatch):
    def user(name, database):
        body = {"metadata": {"name": name, "resourceVersion": database}, "spec": {"database": database}}
        return StoredObject.of(Kind("v1", "User", "users"), body)

    def users_of(database):
        return sorted(obj.meta.name for obj in store.with_field("spec.database", database))

    store, field, read = Store(lambda _: None), StoredObject.field, []
    store.replace(None, [user("a", "one"), user("b", "one"), user("c", "")])
    assert (users_of("one"), users_of("")) == (["a", "b"], ["c"])
    monkeypatch.setattr(StoredObject, "field", lambda obj, path: read.append(obj.meta.name) or field(obj, path))
    store.observe(user("a", "two"), deleted=False)
    store.observe(user("b", "one"), deleted=True)
    assert (users_of("one"), users_of("two"), read) == ([], ["a"], ["a", "a", "b"])


def test_a_list_by_field_is_the_same_from_a_watch_and_from_the_api_server(cluster, ns):
    inside, outside = cluster.namespace(), cluster.namespace()
    specs = {"a": {"db": "x", "on": True}, "b": {"db": "x,y", "size": 2}, "c": {}}
    cluster.apply(*(manifest(NOTE, name, ns, {"k": name}, spec=spec) for name, spec in specs.items()))
    cluster.apply(*(manifest(NOTE, "d", each, spec={"db": "x"}) for each in (inside, outside)))
    queries = [
        ({"fields": "spec.db=x"}, "ad"),
        ({"fields": "spec.db=x", "namespace": ns}, "a"),
        ({"fields": "spec.db=x", "labels": "k"}, "a"),
        ({"fields": {"spec.db": "x,y", "spec.size": 2}}, "b"),
        ({"fields": {"spec.on": True}}, "a"),
        ({"fields": "spec.db="}, "c"),
        ({"fields": "spec.db!=x,metadata.name!=c"}, "b"),
        ({"fields": {"metadata.namespace": inside}}, "d"),
    ]

    def lists():
        return [each for each in cluster.audit() if each.verb == "list" and "/notes" in each.uri]

    async def compare(ctx):
        cluster.clear_audit()
        cached = [await ctx.list(*NOTE, **query) for query, _ in queries]
        assert not [each for each in lists() if "labelSelector" in each.uri] and len(lists()) <= 2
        assert cached == [await ctx.list(*NOTE, **query, cached=False) for query, _ in queries]
        return ["".join(sorted(names(found))) for found in cached]

    assert once(cluster, ns, compare, scope=[ns, inside], reads=[NOTE]) == [expected for _, expected in queries]


def test_a_watch_that_holds_only_some_objects_does_not_serve_a_list(cluster, ns):
    cluster.apply(shard("b", labels={"team": "b"}, priority=1), site("theirs", ns, {"db": "x"}, team="b"))
    cluster.apply(*(manifest(kind, "plain", ns, data={"db": "eHh4"}) for kind in (CONFIG_MAP, SECRET)))

    async def read(ctx):
        wanted = [(SITE, "spec.db=x"), (CONFIG_MAP, "data.db=eHh4"), (SECRET, "data.db=eHh4,type=Opaque")]
        return [names(await ctx.list(*kind, fields=fields, cached=True)) for kind, fields in wanted]

    reads = [Watch(*SECRET, labels="watched"), Watch(*SECRET, fields="metadata.name=other")]
    assert once(cluster, ns, read, reads=reads) == [["theirs"], ["plain"], ["plain"]]


def test_a_change_triggers_only_the_lists_that_the_object_enters_leaves_or_is_in(cluster, ns):
    async def reconcile(obj, ctx):
        name = obj["metadata"]["name"]
        listed[name] = names(await ctx.list(*NOTE, ns, fields={"spec.site": name}))

    listed, probe = {}, Probe(reconcile, reads=[NOTE])
    cluster.apply(*(site(name, ns) for name in ("one", "two", "other")))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait(times=3)
    [note] = cluster.apply(manifest(NOTE, "note", ns, spec={"site": "one"}))
    wait_for(lambda: listed["one"] == ["note"])
    cluster.patch(note, {"spec": {"text": "edited"}})
    probe.wait(name="one", times=3)
    cluster.patch(note, {"spec": {"site": "two"}})
    wait_for(lambda: (listed["one"], listed["two"]) == ([], ["note"]))
    cluster.delete(note)
    wait_for(lambda: listed["two"] == [])
    assert len(probe.seen(name="other")) == 1


def test_a_get_that_nothing_will_retry_warns_once(cluster, ns, capfd):
    async def reconcile(obj, ctx):
        for kind in (SECRET, SECRET, CONFIG_MAP, NOTE):
            assert await ctx.get(*kind, "missing") is None
        assert await ctx.get("v1", "Namespace", ns)

    async def poll(obj, ctx):
        await ctx.get("v1", "Service", "missing")

    probe = Probe(reconcile, owns=[CONFIG_MAP], reads=[NOTE])
    probe.timer(poll, every=60)
    cluster.apply(site("one", ns), site("two", ns))
    instance = cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait(times=2)
    probe.wait("timer")
    instance.stop()
    [warning] = [line for line in capfd.readouterr().err.splitlines() if "nothing will trigger a retry" in line]
    assert "Add ('v1', 'Secret') to `reads`" in warning


def test_a_read_namespace_can_be_read_and_watched_and_not_written(cluster, ns):
    shared, checked = cluster.namespace(), []

    async def kubectl(proxy, *arguments):
        where = f"--kubeconfig={proxy.kubeconfig}", f"--cache-dir={proxy.kubeconfig.parent}", f"--namespace={shared}"
        return await (await asyncio.create_subprocess_exec(binary("kubectl"), *where, *arguments)).wait()

    async def check(ctx):
        assert ctx.state == ["ca"] and await ctx.get(*CONFIG_MAP, "plain", shared)
        assert names(await ctx.list(*SECRET)) == names(await ctx.list(*SECRET, cached=True)) == ["ca"]
        assert names(await ctx.list(*SITE)) == ["web"]
        for call in (
            ctx.get(*SITE, "theirs", shared),
            ctx.list(*SITE, shared),
            ctx.patch(*SECRET, "ca", {}, shared),
            ctx.delete(*SECRET, "ca", shared),
            ctx.apply(manifest(CONFIG_MAP, "new", shared)),
        ):
            with pytest.raises(OutOfScope, match="In a --read-namespace only"):
                await call
        core, custom = CoreV1Api(ctx.api_client()), CustomObjectsApi(ctx.api_client())
        assert len((await core.list_namespaced_secret(shared)).items) == 1
        for call in (
            core.delete_namespaced_secret("ca", shared),
            custom.list_namespaced_custom_object("demo.shardctl.io", "v1", shared, "sites"),
        ):
            with pytest.raises(ApiException, match="In a --read-namespace only"):
                await call
        async with ctx.proxy() as proxy:
            commands = [("get", "secrets"), ("delete", "secret", "ca"), ("get", "sites")]
            return [await kubectl(proxy, *command) for command in commands]

    async def reconcile(obj, ctx):
        if not checked:
            checked.extend(await asyncio.gather(check(ctx), return_exceptions=True))
        await ctx.get(V1Secret, "later", shared)

    probe = Probe(reconcile, reads=[SECRET, SITE], owns_any=True)

    @probe.operator.lifespan
    async def lifespan(reader):
        yield names(await reader.list(*SECRET, shared))

    cluster.apply(manifest(SECRET, "ca", shared), manifest(CONFIG_MAP, "plain", shared), site("theirs", shared))
    cluster.apply(shard("a", namespaces=[ns]), site("web", ns))
    settings = Settings(Timing(15), 20, 4, SomeNamespaces.of(shared))
    with contextlib.ExitStack() as stack:
        stack.callback(Instance(probe.operator, ShardRequest("a", None), settings, cluster.kubeconfig).kill)
        probe.wait()
        assert checked == [[0, 1, 1]]
        cluster.apply(manifest(SECRET, "later", shared))
        assert str(probe.wait(times=2).trigger) == f"Secret {shared}/later added"
