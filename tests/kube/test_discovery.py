import pytest

from shardctl.model.errors import UnknownKind
from shardctl.model.objects import GroupKind
from tests import kit
from tests.kube.watching import SITES


async def test_it_tells_plural_scope_and_status(client):
    assert await client.discovery.kind(*kit.SITE) == SITES
    assert not (await client.discovery.kind(*kit.ZONE)).namespaced
    assert not (await client.discovery.kind(*kit.NOTE)).has_status


@pytest.mark.parametrize(
    ("group", "kind", "version"), [("", "Secret", "v1"), ("autoscaling", "HorizontalPodAutoscaler", "autoscaling/v2")]
)
async def test_it_finds_the_preferred_version(client, group, kind, version):
    assert (await client.discovery.preferred(GroupKind(group, kind))).api_version == version


async def test_a_misspelt_kind_gets_a_suggestion(client):
    with pytest.raises(UnknownKind, match="Did you mean ConfigMap"):
        await client.discovery.kind("v1", "Configmap")


async def test_a_kind_is_found_once_it_is_installed(cluster, client, request):
    group = f"{kit.unique('late')}.example.com"
    with pytest.raises(UnknownKind, match="Install its CRD"):
        await client.discovery.kind(f"{group}/v1", "Widget")
    (crd,) = cluster.apply(kit.crd("Widget", group=group))
    request.addfinalizer(lambda: cluster.delete(crd))
    assert (await client.discovery.kind(f"{group}/v1", "Widget")).resource == f"widgets.{group}"
