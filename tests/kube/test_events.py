from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.kube.events import Recorder
from shardctl.model.objects import StoredObject
from tests import kit
from tests.kube.watching import SITES


async def test_a_repeat_raises_the_count_even_after_the_event_has_expired(cluster, client, ns):
    site, recorder = StoredObject.of(SITES, *cluster.apply(kit.site("web", ns))), Recorder(client, "sites")
    for _ in range(2):
        await recorder.record(site, "Built", "Done.", warning=False)
    (event,) = cluster.list("v1", "Event", ns)
    assert (event["count"], event["type"], event["involvedObject"]["uid"]) == (2, "Normal", site.meta.uid)
    cluster.delete(event)
    await recorder.record(site, "Built", "Done.", warning=False)
    assert [each["count"] for each in cluster.list("v1", "Event", ns)] == [3]


async def test_a_cluster_scoped_objects_event_goes_to_default(cluster, client, ns):
    zone = StoredObject.of(await client.discovery.kind(*kit.ZONE), *cluster.apply(kit.manifest(kit.ZONE, ns)))
    await Recorder(client, "sites").record(zone, "Broken", "x" * 5000, warning=True)
    (event,) = (each for each in cluster.list("v1", "Event", "default") if each["involvedObject"]["name"] == ns)
    cluster.delete(event)
    assert (event["type"], len(event["message"])) == ("Warning", 1024)


async def test_a_forbidden_event_fails_nothing(cluster, ns):
    site = StoredObject.of(SITES, *cluster.apply(kit.site("web", ns)))
    async with connect(Source(str(cluster.user().kubeconfig))) as client:
        await Recorder(client, "sites").record(site, "Built", "Done.", warning=False)
    assert cluster.list("v1", "Event", ns) == []
