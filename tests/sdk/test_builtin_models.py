"""The models of the `kubernetes` package, inside a spec and as the results of reads."""

import json
import re

import pytest
import yaml
from kubernetes import client
from kubernetes.aio import client as aio
from pydantic import BaseModel, Field

from shardctl import ApiError, Invalid, Quantity
from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.go_yaml import to_yaml
from shardctl.sdk.builtin_models import as_model, kind_of, quantity_fields
from shardctl.sdk.crd import crd_of
from shardctl.testing import wait_for
from tests.kit import SECRET, manifest, site, unique
from tests.probe import Probe, once

DEPLOYMENT = ("apps/v1", "Deployment")
TEMPLATE = yaml.safe_load("""
metadata: {labels: {app: web}, annotations: {a: b}, creationTimestamp: null}
spec:
  volumes: [{name: tmp, emptyDir: {sizeLimit: 1000}}, {name: empty, emptyDir: {}}]
  containers:
    - name: web
      image: nginx
      resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 0.5, memory: 1000}}
      env: [{name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1}}}]
      ports: [{name: http, containerPort: 80}]
      readinessProbe: {httpGet: {port: http}}
      livenessProbe: {tcpSocket: {port: 80}}
      startupProbe: {exec: {command: ["true"]}}
""")


class Spec(BaseModel):
    template: client.V1PodTemplateSpec = Field(description="The servers.")
    backup: client.V1PodTemplateSpec | None = None
    sidecar: aio.V1Container | None = None
    resources: client.V1ResourceRequirements = Field(default_factory=client.V1ResourceRequirements)
    size: Quantity = Quantity("1Gi")


def deployment(name, namespace, template):
    return manifest(
        DEPLOYMENT, name, namespace, spec={"selector": {"matchLabels": {"app": "web"}}, "template": template}
    )


def test_an_embedded_template_takes_what_a_deployment_takes(cluster, ns):
    async def reconcile(obj, ctx):
        await ctx.apply(deployment(obj.name, ns, obj.spec.template))

    kind = f"{unique('embedding')}.example.com/v1", "App"
    probe = Probe(reconcile, kind, spec=Spec, owns=[DEPLOYMENT])
    cluster.kubectl("apply", "-f", "-", input=to_yaml(crd_of(probe.resource), compact=True))
    [crd] = cluster.apply(crd_of(probe.resource))
    assert "The servers." in json.dumps(crd["spec"])
    spec = {"template": TEMPLATE, "backup": TEMPLATE, "size": 0.5}
    cluster.kubectl("apply", "-f", "-", input=json.dumps(manifest(kind, "web", ns, {"team": "a"}, spec=spec)))
    cluster.apply(manifest(kind, "web", ns, spec=spec))
    instance = cluster.serve(probe.operator, "a", namespaces=[ns])
    assert probe.wait().obj.spec.size == "500m"
    app, child = cluster.get(*kind, "web", ns), cluster.get(*DEPLOYMENT, "web", ns)
    [direct] = cluster.apply(deployment("direct", ns, TEMPLATE))
    assert child["spec"] == direct["spec"]
    cluster.clear_audit()
    cluster.label(app, poke="1")
    probe.wait(times=2)
    instance.stop()
    assert not [each for each in cluster.audit() if each.is_write and "deployments" in each.uri]

    good, bad = (
        [1, 0.5, 1e3, "1e3", "500m", " 1Gi ", "-.5"],
        ["banana", "", "1K", "1e9999", True, [], ["1"], {}, {"a": 1}],
    )
    for value in good + bad:
        sidecar = {"name": "a", "resources": {"requests": {"cpu": value}}}
        for more in ({"size": value}, {"resources": {"limits": {"cpu": value}}}, {"sidecar": sidecar}):
            update = [{"op": "replace", "path": "/spec", "value": spec | more}]
            if any(value is each for each in good):
                probe.resource.spec.read(cluster.patch(app, update)["spec"])
                continue
            with pytest.raises(ApiError, match=r"spec\.(size|resources|sidecar)"):
                cluster.patch(app, update)
            with pytest.raises(Invalid, match=r"(size|cpu): must be a quantity"):
                probe.resource.spec.read(spec | more)
    cluster.delete(crd)


def test_the_tables_agree_with_the_api_server(cluster):
    definitions, checked = json.loads(cluster.kubectl("get", "--raw", "/openapi/v2"))["definitions"], set()
    for name, schema in definitions.items():
        *_, group, version, kind = name.split(".")
        names = (f"{prefix}{version.capitalize()}{kind}" for prefix in (group.capitalize(), ""))
        model = next((getattr(client, each) for each in names if hasattr(client, each)), None)
        if model is None or not name.startswith("io.k8s."):
            continue
        quantities = {key for key, field in schema.get("properties", {}).items() if ".Quantity" in json.dumps(field)}
        assert {model.attribute_map[each] for each in quantity_fields(model)} & schema.get(
            "properties", {}
        ).keys() == quantities
        if (
            f"{name}List" in definitions
            and (served := schema.get("x-kubernetes-group-version-kind"))
            and group != "meta"
        ):
            assert kind_of(model) == (re.sub("^/", "", "{group}/{version}".format(**served[0])), kind)
            checked.add(kind)
    assert {"Pod", "Event", "HorizontalPodAutoscaler", "ResourceClaim"} < checked


def test_get_and_list_return_models(cluster, ns):
    cluster.apply(manifest(SECRET, "key", ns, stringData={"a": "b"}), deployment("web", ns, TEMPLATE))

    async def read(ctx):
        with pytest.raises(BadInput, match="V1Container is not the model of a built-in kind"):
            await ctx.get(client.V1Container, "web")
        with pytest.raises(BadInput, match="A subresource is not a V1Deployment"):
            await ctx.get(client.V1Deployment, "web", subresource="scale")
        assert await ctx.get(client.V1Secret, name="missing") is None
        assert await ctx.get(api_version="v1", kind="Secret", name="key")
        return await ctx.get(client.V1Secret, "key"), await ctx.list(aio.V1Deployment, ns, fields="spec.replicas=1")

    secret, [web] = once(cluster, ns, read)
    assert (type(secret), secret.data, secret.metadata.name) == (client.V1Secret, {"a": "Yg=="}, "key")
    assert type(web) is aio.V1Deployment and web.spec.template.spec.containers[0].liveness_probe.tcp_socket.port == 80


def test_a_secret_that_was_read_as_a_model_is_redacted(cluster, ns):
    async def reconcile(obj, ctx):
        raise RuntimeError(f"cannot use {(await ctx.get(client.V1Secret, 'key')).data}")

    cluster.apply(manifest(SECRET, "key", ns, data={"a": "aHVudGVyMg=="}), site("web", ns))
    cluster.serve(Probe(reconcile).operator, "a", namespaces=[ns])
    [said] = wait_for(lambda: [each["message"] for each in cluster.list("v1", "Event", ns) if "use" in each["message"]])
    assert "{'a': '<withheld>'}" in said


def test_an_object_that_does_not_fit_its_model_is_not_quoted():
    assert as_model(client.V1Secret, manifest(SECRET, "key", newer="field")).metadata.name == "key"
    with pytest.raises(ShardctlError, match=r"^Secret key does not fit V1Secret, at V1Secret\.data\. Read it"):
        as_model(client.V1Secret, manifest(SECRET, "key", data={"a": ["hunter2"]}))
