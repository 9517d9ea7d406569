"""The objects of a vendor's install that matter to `import`, checked and typed. A Secret's data is never kept."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from shardctl.commands.manifests import flatten
from shardctl.model.errors import BadInput
from shardctl.model.labels import LabelSelector
from shardctl.model.objects import Json

T = TypeVar("T")

# Names go into printed commands, where one that starts with "-" would be a flag.
Name = Annotated[str, Meta(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?\Z", max_length=253)]
Namespace = Annotated[str, Meta(pattern=r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?\Z", max_length=63)]


class Metadata(Struct, rename="camel"):
    name: str = ""
    namespace: Namespace = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Rule(Struct, rename="camel", frozen=True, omit_defaults=True):
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    resource_names: tuple[str, ...] = ()
    urls: tuple[str, ...] = msgspec.field(default=(), name="nonResourceURLs")
    verbs: tuple[str, ...] = ()


class _Aggregation(Struct, rename="camel"):
    cluster_role_selectors: list[LabelSelector] = []


class Role(Struct, rename="camel"):
    kind: str
    metadata: Metadata
    rules: list[Rule] = []
    aggregation_rule: _Aggregation | None = None


class Reference(Struct):
    kind: str = ""
    name: str = ""
    namespace: str = ""


class Binding(Struct, rename="camel"):
    kind: str
    metadata: Metadata
    role_ref: Reference
    subjects: list[Reference] = []


class _FieldRef(Struct, rename="camel"):
    field_path: str


class _Source(Struct, rename="camel"):
    """A part of a pod that may name a ConfigMap, a Secret or a field. It is only checked, and stays JSON."""

    config_map: Reference | None = None
    config_map_ref: Reference | None = None
    config_map_key_ref: Reference | None = None
    secret: dict[str, Any] | None = None
    secret_ref: Reference | None = None
    secret_key_ref: Reference | None = None
    field_ref: _FieldRef | None = None
    resource_field_ref: dict[str, Any] | None = None


class _Projection(Struct):
    sources: list[_Source] = []


class _Volume(_Source, kw_only=True):
    name: str
    projected: _Projection | None = None


class _Variable(Struct, rename="camel"):
    name: str
    value: str = ""
    value_from: _Source | None = None


class _Mount(Struct, rename="camel"):
    name: str
    mount_path: str


class _Port(Struct, rename="camel"):
    container_port: int
    name: str = ""


class _Probe(Struct, rename="camel"):
    http_get: dict[str, Any] = {}
    tcp_socket: dict[str, Any] = {}


class _Container(Struct, rename="camel"):
    name: str
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    env: list[_Variable] = []
    env_from: list[_Source] = []
    ports: list[_Port] = []
    volume_mounts: list[_Mount] = []
    security_context: dict[str, Any] = {}
    lifecycle: dict[str, Any] = {}
    startup_probe: _Probe | None = None
    liveness_probe: _Probe | None = None
    readiness_probe: _Probe | None = None


class _PodSpec(Struct, rename="camel"):
    containers: Annotated[list[_Container], Meta(min_length=1)]
    init_containers: list[_Container] = []
    volumes: list[_Volume] = []
    service_account_name: str = ""
    service_account: str = ""
    security_context: dict[str, Any] = {}
    affinity: dict[str, Any] = {}
    image_pull_secrets: list[Reference] = []
    termination_grace_period_seconds: int = 0


class _Template(Struct):
    spec: dict[str, Any]
    metadata: Metadata = msgspec.field(default_factory=Metadata)

    def __post_init__(self) -> None:
        msgspec.convert(self.spec, _PodSpec)


class WorkloadSpec(Struct):
    selector: LabelSelector
    template: _Template
    replicas: int = 1


class Workload(Struct):
    kind: str
    metadata: Metadata
    spec: WorkloadSpec

    def __post_init__(self) -> None:
        msgspec.convert(self.metadata.name, Name)

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.metadata.name}"

    @property
    def account(self) -> str:
        pod = self.spec.template.spec
        return str(pod.get("serviceAccountName") or pod.get("serviceAccount") or "default")


class ServicePort(Struct, rename="camel"):
    port: int
    target_port: int | str = 0


class ServiceSpec(Struct):
    selector: dict[str, str] = {}
    ports: list[ServicePort] = []


class Service(Struct):
    metadata: Metadata
    spec: ServiceSpec


class ConfigMap(Struct, rename="camel"):
    metadata: Metadata
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}


class Account(Struct, rename="camel"):
    metadata: Metadata
    image_pull_secrets: list[Reference] = []


class WebhookTarget(Struct, frozen=True):
    """The Service that the API server calls."""

    name: str
    namespace: str = ""
    port: int = 443


class _ClientConfig(Struct):
    service: WebhookTarget | None = None


class _Webhook(Struct, rename="camel"):
    client_config: _ClientConfig | None = None


class _Webhooks(Struct):
    webhooks: list[_Webhook] = []


class _Conversion(Struct):
    webhook: _Webhook | None = None


class _Names(Struct):
    kind: Annotated[str, Meta(pattern=r"^[A-Za-z][-A-Za-z0-9]*\Z")]
    plural: Name


class _Version(Struct):
    subresources: dict[str, Any] = {}


class _Definition(Struct):
    group: Name
    names: _Names
    scope: Literal["Cluster", "Namespaced"]
    versions: list[_Version] = []
    conversion: _Conversion | None = None


class WithSpec(Struct, Generic[T]):
    spec: T


class _Named(Struct):
    metadata: Metadata


@dataclass(frozen=True, order=True)
class KnownKind:
    group: str
    plural: str
    kind: str
    cluster_scoped: bool = False
    has_status: bool = True

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")


@dataclass
class Vendor:
    """Namespaced objects are keyed by namespace and name. The namespace is "" where a manifest names none."""

    workloads: dict[tuple[str, str], Workload] = field(default_factory=dict)  # the name is "kind/name"
    roles: dict[tuple[str, str], Role] = field(default_factory=dict)
    cluster_roles: dict[str, Role] = field(default_factory=dict)
    bindings: list[Binding] = field(default_factory=list)
    services: dict[tuple[str, str], Service] = field(default_factory=dict)
    config_maps: dict[tuple[str, str], ConfigMap] = field(default_factory=dict)
    accounts: dict[tuple[str, str], Account] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)
    namespaces: set[str] = field(default_factory=set)  # of the Namespace objects
    kinds: dict[tuple[str, str], KnownKind] = field(default_factory=dict)  # by group and plural
    webhooks: set[WebhookTarget] = field(default_factory=set)
    bundles: list[tuple[str, Json]] = field(default_factory=list)  # each ClusterServiceVersion, with its place

    def add(self, documents: list[object], source: str) -> None:
        for number, document in enumerate(documents, 1):
            for place, manifest in flatten(document, f"{source}, document {number}"):
                self._add(manifest, place)

    def _add(self, manifest: Json, place: str) -> None:
        match str(manifest.get("apiVersion")).rpartition("/")[0], manifest.get("kind"):
            case "apps", "Deployment" | "StatefulSet":
                workload = parse(manifest, Workload, place)
                self.workloads[workload.metadata.namespace, str(workload)] = workload
            case "rbac.authorization.k8s.io", "Role":
                _keep(self.roles, parse(manifest, Role, place))
            case "rbac.authorization.k8s.io", "ClusterRole":
                role = parse(manifest, Role, place)
                self.cluster_roles[role.metadata.name] = role
            case "rbac.authorization.k8s.io", "RoleBinding" | "ClusterRoleBinding":
                self.bindings.append(parse(manifest, Binding, place))
            case "", "Service":
                _keep(self.services, parse(manifest, Service, place))
            case "", "ConfigMap":
                _keep(self.config_maps, parse(manifest, ConfigMap, place))
            case "", "ServiceAccount":
                _keep(self.accounts, parse(manifest, Account, place))
            case "", "Secret":
                self.secrets.add(parse(manifest, _Named, place).metadata.name)
            case "", "Namespace":
                self.namespaces.add(parse(manifest, _Named, place).metadata.name)
            case "admissionregistration.k8s.io", "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration":
                self._add_webhooks(parse(manifest, _Webhooks, place).webhooks)
            case "apiextensions.k8s.io", "CustomResourceDefinition":
                spec = parse(manifest, WithSpec[_Definition], place).spec
                has_status = any("status" in version.subresources for version in spec.versions)
                kind = KnownKind(spec.group, spec.names.plural, spec.names.kind, spec.scope == "Cluster", has_status)
                self.kinds[kind.group, kind.plural] = kind
                self._add_webhooks([spec.conversion.webhook] if spec.conversion and spec.conversion.webhook else [])
            case "operators.coreos.com", "ClusterServiceVersion":
                self.bundles.append((place, manifest))

    def _add_webhooks(self, webhooks: Iterable[_Webhook]) -> None:
        self.webhooks |= {
            each.client_config.service for each in webhooks if each.client_config and each.client_config.service
        }


def find(objects: dict[tuple[str, str], T], namespace: str, name: str, default_namespace: str) -> T | None:
    """An object whose manifest names no namespace is in `default_namespace`."""
    return objects.get((namespace, name)) or (objects.get(("", name)) if namespace == default_namespace else None)


def parse(manifest: Json, shape: type[T], place: str) -> T:
    try:
        return msgspec.convert(_without_nulls(manifest), shape)
    except msgspec.ValidationError as error:
        raise BadInput(f"{place}: this is not a valid {manifest['kind']}: {error}. Fix it, or leave it out.") from None


def _keep(objects: dict[tuple[str, str], Any], obj: Role | Service | ConfigMap | Account) -> None:
    objects[obj.metadata.namespace, obj.metadata.name] = obj


def _without_nulls(value: Any) -> Any:
    """A template often renders a key with nothing under it, which the API server reads as no key."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value if each is not None] if isinstance(value, list) else value
