"""Turn a ClusterServiceVersion into the objects that the Operator Lifecycle Manager creates from it."""

from dataclasses import dataclass

from msgspec import Struct

from shardctl.commands.importing.vendor import (
    Binding,
    Metadata,
    Name,
    Reference,
    Role,
    Rule,
    Service,
    ServicePort,
    ServiceSpec,
    Vendor,
    WebhookTarget,
    Workload,
    WorkloadSpec,
    parse,
)

# The volumes through which OLM gives a webhook its certificate: the mount path, and the stem of the files' names.
_CERTIFICATES = {
    "apiservice-cert": ("/apiserver.local.config/certificates", "apiserver"),
    "webhook-cert": ("/tmp/k8s-webhook-server/serving-certs", "tls"),
}


class _Permission(Struct, rename="camel"):
    service_account_name: str
    rules: list[Rule] = []


class _Deployment(Struct):
    name: Name
    spec: WorkloadSpec


class _Strategy(Struct, rename="camel"):
    deployments: list[_Deployment] = []
    permissions: list[_Permission] = []
    cluster_permissions: list[_Permission] = []


class _Install(Struct):
    spec: _Strategy


class _Webhook(Struct, rename="camel"):
    deployment_name: str
    container_port: int = 443
    target_port: int | str = 0


class _Mode(Struct):
    type: str
    supported: bool = False


class _Spec(Struct, rename="camel"):
    install: _Install
    install_modes: list[_Mode] = []
    webhookdefinitions: list[_Webhook] = []


class _Metadata(Struct):
    name: Name
    namespace: Name = "placeholder"
    labels: dict[str, str] = {}


class _Bundle(Struct):
    metadata: _Metadata
    spec: _Spec


@dataclass(frozen=True)
class BundleEntry:
    """Where a ClusterServiceVersion describes a Deployment. OLM would undo a change to the Deployment itself."""

    name: str
    index: int


def expand_bundles(vendor: Vendor) -> dict[str, BundleEntry]:
    """Add each bundle's objects to `vendor`, and return the entries by the name of their Deployment."""
    entries = {}
    for place, manifest in vendor.bundles:
        bundle = parse(manifest, _Bundle, place)
        if "olm.copiedFrom" in bundle.metadata.labels:
            continue
        namespace = "" if bundle.metadata.namespace == "placeholder" else bundle.metadata.namespace
        _add_permissions(vendor, bundle, namespace)
        for index, deployment in enumerate(bundle.spec.install.spec.deployments):
            workload = Workload("Deployment", Metadata(deployment.name, namespace), deployment.spec)
            webhooks = [each for each in bundle.spec.webhookdefinitions if each.deployment_name == deployment.name]
            if webhooks:
                _add_webhooks(vendor, workload, webhooks)
            vendor.workloads.setdefault((namespace, str(workload)), workload)
            entries[str(workload)] = BundleEntry(bundle.metadata.name, index)
    return entries


def _add_permissions(vendor: Vendor, bundle: _Bundle, namespace: str) -> None:
    strategy = bundle.spec.install.spec
    everywhere = any(mode.type == "AllNamespaces" and mode.supported for mode in bundle.spec.install_modes)
    custom_groups = {group for group, _ in vendor.kinds}
    for index, permission in enumerate([*strategy.cluster_permissions, *strategy.permissions]):
        # For all namespaces, OLM grants `permissions` cluster-wide too. Only those on the operator's kinds need that.
        cluster_wide = index < len(strategy.cluster_permissions) or (
            everywhere and any(custom_groups.intersection(rule.api_groups) for rule in permission.rules)
        )
        kind = "ClusterRole" if cluster_wide else "Role"
        role = Role(kind, Metadata(f"{bundle.metadata.name}/{index}", namespace), permission.rules)
        if cluster_wide:
            vendor.cluster_roles[role.metadata.name] = role
        else:
            vendor.roles[namespace, role.metadata.name] = role
        subject = Reference("ServiceAccount", permission.service_account_name, namespace)
        vendor.bindings.append(Binding(f"{kind}Binding", role.metadata, Reference(kind, role.metadata.name), [subject]))


def _add_webhooks(vendor: Vendor, workload: Workload, webhooks: list[_Webhook]) -> None:
    namespace, name = workload.metadata.namespace, workload.metadata.name.replace(".", "-") + "-service"
    ports = [ServicePort(each.container_port, each.target_port) for each in webhooks]
    spec = ServiceSpec(workload.spec.selector.match_labels or {}, ports)
    vendor.services[namespace, name] = Service(Metadata(name, namespace), spec)
    vendor.webhooks |= {WebhookTarget(name, namespace, each.port) for each in ports}
    pod = workload.spec.template.spec
    for volume, (path, stem) in _CERTIFICATES.items():
        items = [{"key": f"tls.{suffix}", "path": f"{stem}.{suffix}"} for suffix in ("crt", "key")]
        pod["volumes"] = [each for each in pod.get("volumes", ()) if each["name"] != volume]
        pod["volumes"].append({"name": volume, "secret": {"secretName": f"{name}-cert", "items": items}})
        for container in pod["containers"]:
            mounts = container.get("volumeMounts", ())
            container["volumeMounts"] = [
                each for each in mounts if each["name"] != volume and each["mountPath"] != path
            ]
            container["volumeMounts"].append({"name": volume, "mountPath": path})
