"""What the models of the `kubernetes` package do not say about themselves: their API groups and their quantities.

The models are recognized by name, so this module does not import the package.
"""

import re
from typing import Any, TypeVar

from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.objects import Json

M = TypeVar("M")

# A name has a prefix if two groups have that kind, as in CoreV1Event and EventsV1Event.
_NAME = re.compile(r"([A-Za-z]*?)(V\d+(?:(?:alpha|beta)\d+)?)(\w+)")
_KINDS = {
    "": "ComponentStatus ConfigMap CoreEvent Endpoints LimitRange Namespace Node PersistentVolume "
    "PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount",
    "admissionregistration.k8s.io": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
    "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding "
    "ValidatingWebhookConfiguration",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "apps": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling": "HorizontalPodAutoscaler",
    "batch": "CronJob Job",
    "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle PodCertificateRequest",
    "coordination.k8s.io": "Lease LeaseCandidate",
    "discovery.k8s.io": "EndpointSlice",
    "events.k8s.io": "EventsEvent",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "internal.apiserver.k8s.io": "StorageVersion",
    "lifecycle.k8s.io": "Eviction EvictionRequest",
    "networking.k8s.io": "IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR",
    "node.k8s.io": "RuntimeClass",
    "policy": "PodDisruptionBudget",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "resource.k8s.io": "DeviceClass DeviceTaintRule ResourceClaim ResourceResourceClaim ResourceClaimTemplate "
    "ResourcePoolStatusRequest ResourceSlice",
    "scheduling.k8s.io": "CompositePodGroup PodGroup PriorityClass Workload",
    "storage.k8s.io": "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment VolumeAttributesClass",
    "storagemigration.k8s.io": "StorageVersionMigration",
}
_GROUPS = {kind: group for group, kinds in _KINDS.items() for kind in kinds.split()}
# The fields that hold a quantity, or a list or a map of them. The package declares them as text.
_QUANTITIES = {
    "CSIStorageCapacity": "capacity maximum_volume_size",
    "CapacityRequestPolicy": "default valid_values",
    "CapacityRequestPolicyRange": "max min step",
    "CapacityRequirements": "requests",
    "ContainerStatus": "allocated_resources",
    "Counter": "value",
    "DeviceCapacity": "value",
    "DeviceRequestAllocationResult": "consumed_capacity",
    "EmptyDirVolumeSource": "size_limit",
    "HPAScalingRules": "tolerance",
    "LimitRangeItem": "default default_request max max_limit_request_ratio min",
    "MetricTarget": "average_value value",
    "MetricValueStatus": "average_value value",
    "NodeStatus": "allocatable capacity",
    "Overhead": "pod_fixed",
    "PersistentVolumeClaimStatus": "allocated_resources capacity",
    "PersistentVolumeSpec": "capacity",
    "PodSpec": "overhead",
    "PodStatus": "allocated_resources",
    "ResourceFieldSelector": "divisor",
    "ResourceQuotaSpec": "hard",
    "ResourceQuotaStatus": "hard used",
    "ResourceRequirements": "limits requests",
    "VolumeResourceRequirements": "limits requests",
}


def builtin_base(model: type) -> Any:
    """The model of the `kubernetes` package that this class is or derives from, or None."""
    ours = (each for each in model.__mro__ if each.__module__.startswith("kubernetes."))
    return next((each for each in ours if _NAME.fullmatch(each.__name__)), None)


def quantity_fields(builtin: type) -> list[str]:
    return _QUANTITIES.get(_NAME.sub(r"\3", builtin.__name__), "").split()


def kind_of(model: type) -> tuple[str, str]:
    """The apiVersion and the kind of a model such as V1Deployment."""
    base = builtin_base(model)
    name = _NAME.fullmatch(base.__name__) if base else None
    if name is None or (group := _GROUPS.get(name[1] + name[3])) is None:
        raise BadInput(
            f"{model.__name__} is not the model of a built-in kind. Give one from the kubernetes package, such as "
            "V1Secret, or an apiVersion and a kind."
        )
    return f"{group}/{name[2].lower()}".lstrip("/"), name[3]


def as_model(model: type[M], obj: Json) -> M:
    """Convert an object. Fields that are newer than the package are left out."""
    from pydantic import ValidationError

    try:
        converted: M = model.from_dict(obj)  # type: ignore[attr-defined]
    except ValidationError as error:
        # pydantic's message quotes parts of values, and a part of a Secret's value would not be redacted.
        wrong = ", ".join(sorted({f"{error.title}.{each['loc'][0]}" for each in error.errors() if each["loc"]}))
        raise ShardctlError(
            f"{obj['kind']} {obj['metadata']['name']} does not fit {model.__name__}, at {wrong}. "
            "Read it by its apiVersion and kind, as a dict."
        ) from None
    return converted
