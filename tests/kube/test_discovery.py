import json

import pytest

from shardctl.kube.discovery import kinds_in
from shardctl.model.errors import UnknownKind
from shardctl.model.objects import GroupKind
from tests import kit
from tests.kube.watching import SITES


async def test_discovery_gives_plural_scope_and_status(client):
    assert await client.discovery.kind(*kit.SITE) == SITES
    assert not (await client.discovery.kind(*kit.ZONE)).namespaced
    assert not (await client.discovery.kind(*kit.NOTE)).has_status


@pytest.mark.parametrize(
    ("group", "kind", "version"), [("", "Secret", "v1"), ("autoscaling", "HorizontalPodAutoscaler", "autoscaling/v2")]
)
async def test_discovery_finds_the_preferred_version(client, group, kind, version):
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


def resource(name, verbs):
    return {"name": name, "kind": "Template", "namespaced": True, "verbs": verbs}


@pytest.mark.parametrize(
    ("resources", "plurals"),
    [
        (None, []),
        ([resource("reviews", None)], ["reviews"]),
        ([resource("processedtemplates", ["create"]), resource("templates", ["get", "list"])], ["templates"]),
    ],
)
def test_a_kind_stands_for_the_resource_that_can_be_listed(resources, plurals):
    found = kinds_in("example.com/v1", json.dumps({"resources": resources}).encode())
    assert [kind.plural for kind, _ in found] == plurals


async def test_a_kind_that_only_an_older_version_serves_is_among_all_kinds(cluster, client, request):
    group = f"{kit.unique('old')}.example.com"
    old = kit.crd("Relic", group=group)
    old["spec"]["versions"][0]["name"] = "v1alpha1"
    for crd in cluster.apply(kit.crd("Widget", group=group), old):
        request.addfinalizer(lambda crd=crd: cluster.delete(crd))
    found = {kind.name: kind.api_version for kind in await client.discovery.everything()}
    assert (found["Relic"], found["HorizontalPodAutoscaler"]) == (f"{group}/v1alpha1", "autoscaling/v2")
