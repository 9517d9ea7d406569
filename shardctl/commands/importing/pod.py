"""Carry the vendor's pod over into the team chart's values."""

import copy
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from shardctl.commands.importing.choices import Operator
from shardctl.commands.importing.values import Values
from shardctl.commands.importing.vendor import Vendor, find
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json

PROBES = ("startupProbe", "livenessProbe", "readinessProbe")
_CONTAINER_FIELDS = ("command", "args", "workingDir", "env", "envFrom", "ports", *PROBES, "lifecycle", "resources")
_ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
_SIDECAR_PORTS = {"metrics": 18080, "health": 18081, "gateway": 18443}
_SIDECAR_DRAIN_SECONDS = 30  # the chart's default suits a pod with Kubernetes' default grace period
_IMAGE = re.compile(
    r"(?P<repository>(?:[^\s@/]+/)*[^\s@/:]+)(?::(?P<tag>\w[-\w.]{0,127}))?(?:@(?P<digest>sha\d+:[0-9a-f]+))?", re.ASCII
)
_POD_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
_UNSUPPORTED = (
    "hostNetwork",
    "hostPID",
    "hostIPC",
    "hostAliases",
    "dnsConfig",
    "runtimeClassName",
    "shareProcessNamespace",
)
# Annotations that name the vendor's container, or that a tool wrote for its own use.
_NOT_COPIED = (
    "kubectl.kubernetes.io/",
    "container.apparmor.",
    "olm.",
    "operatorframework.io/",
    "meta.helm.sh/",
    "alm-examples",
)


@dataclass
class Pod:
    gateway: Json  # the values under `gateway` that run the operator's container as the vendor does
    warnings: list[str]


def parse_image(text: str) -> Json | None:
    found = _IMAGE.fullmatch(text)
    parts = {key: part for key, part in found.groupdict().items() if part} if found else None
    return parts | {"tag": "latest"} if parts and len(parts) == 1 else parts


def choose_container(operator: Operator, name: str | None) -> Json:
    template = operator.workload.spec.template
    containers: dict[str, Json] = {each["name"]: each for each in template.spec["containers"]}
    if name is not None:
        likely = [name] if name in containers else []
    else:
        default = template.metadata.annotations.get("kubectl.kubernetes.io/default-container")
        likely = [each for each in (default, "manager", "operator") if each and each in containers][:1]
        likely = likely or [each for each in containers if "proxy" not in each] or list(containers)
    if len(likely) != 1:
        raise BadInput(
            f"{operator.workload} has the containers {', '.join(containers)}. Name the operator's with --container."
        )
    return containers[likely[0]]


def carry_over(vendor: Vendor, operator: Operator, container: Json, values: Values) -> Pod:
    """Set the pod's own values, and return the container's, which differ between a team and the vendor's namespace."""
    spec, warnings = operator.workload.spec.template.spec, list[str]()
    image = parse_image(container.get("image", ""))
    if not image:
        raise BadInput(f"The container {container['name']} has no valid image. Render any placeholder in it first.")
    gateway: Json = {"image": image | {"pullPolicy": _pull_policy(container, image)}}
    gateway |= {key: copy.deepcopy(container[key]) for key in _CONTAINER_FIELDS if container.get(key)}
    gateway["env"] = list(_variables(operator, gateway.get("env", [])))
    gateway["ports"] = [
        {key: port[key] for key in port if not key.startswith("host")} for port in gateway.get("ports", ())
    ]
    gateway["securityContext"] = _security_context(spec, container, values)

    mounts = [each for each in container.get("volumeMounts", ()) if not each["mountPath"].startswith(_ACCOUNT_FOLDER)]
    volumes = {each["name"]: each for each in spec.get("volumes", ())}
    gateway["volumeMounts"], gateway["volumes"] = mounts, []
    for name in dict.fromkeys(mount["name"] for mount in mounts):
        volume = volumes.get(name)
        if volume is None or "persistentVolumeClaim" in volume:
            volume = {"name": name, "emptyDir": {}}
            warnings.append(
                f"The volume {name} is a PersistentVolumeClaim, which releases cannot share, so it is now an emptyDir. "
                "If the operator needs its data, set gateway.volumes for each release."
            )
        gateway["volumes"].append(volume)
    if spec.get("enableServiceLinks") is False:
        gateway["enableServiceLinks"] = False

    if others := [
        each["name"] for each in (*spec.get("initContainers", ()), *spec["containers"]) if each is not container
    ]:
        values.explain(
            "gateway.image", f"The container {container['name']} seems to be the operator. --container chooses another."
        )
        warnings.append(
            f"Only the container {container['name']} is carried over, and not {', '.join(others)}. If the operator "
            "needs files that they prepare, provide those in gateway.volumes in operator.yaml."
        )
    if unsupported := [key for key in _UNSUPPORTED if spec.get(key)]:
        warnings.append(
            f"The chart has no value for the pod's {', '.join(unsupported)}. Check that the operator works without."
        )
    _pod_settings(vendor, operator, values)
    return Pod(gateway, warnings)


def avoid_ports(gateway: Json, more: list[int], values: Values) -> None:
    """An operator need not declare a port that it listens on, so any mention of the number counts."""
    taken = set(map(int, re.findall(r"(?<!\d)\d{5}(?!\d)", json.dumps([gateway, more]))))
    free = (port for port in range(28080, 65536) if port not in taken)
    if moved := {name: next(free) for name, port in _SIDECAR_PORTS.items() if port in taken}:
        values.set("ports", moved, "The operator seems to use the sidecar's default for these ports.")


def _pull_policy(container: Json, image: Json) -> str:
    return str(
        container.get("imagePullPolicy")
        or ("Always" if image.get("tag") == "latest" and "digest" not in image else "IfNotPresent")
    )


def _variables(operator: Operator, env: list[Json]) -> Iterator[Json]:
    for variable in env:
        source = variable.get("valueFrom", {})
        if "containerName" in source.get("resourceFieldRef", {}):
            source["resourceFieldRef"]["containerName"] = "operator"
        if found := _POD_FIELD.fullmatch(source.get("fieldRef", {}).get("fieldPath", "")):
            # The new pods have other labels and annotations.
            text = getattr(operator.workload.spec.template.metadata, found[1]).get(found[2], "")
            yield {"name": variable["name"], "value": text.replace("$", "$$")}
        elif variable["name"] not in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
            yield variable


def _security_context(spec: Json, container: Json, values: Values) -> Json:
    """The pod's user moves to the operator's container, so that the sidecar keeps its own."""
    of_pod = spec.get("securityContext", {})
    context: Json = {key: of_pod[key] for key in ("runAsUser", "runAsGroup", "runAsNonRoot") if key in of_pod}
    context |= container.get("securityContext", {})
    if "runAsNonRoot" not in context and not context.get("runAsUser"):
        context["runAsNonRoot"] = False
        values.explain(
            "gateway.securityContext",
            "The vendor names no user other than root, and the image's user may be root or not numeric, so "
            "runAsNonRoot is off. Where pods must not run as root, turn it on and set runAsUser.",
        )
    if "readOnlyRootFilesystem" not in context:
        context["readOnlyRootFilesystem"] = False
        values.explain("gateway.securityContext", "The root file system is writable, as the vendor's is.")
    if context.get("privileged") or "SYS_ADMIN" in json.dumps(context.get("capabilities")):
        context.setdefault("allowPrivilegeEscalation", True)
    return context


def _pod_settings(vendor: Vendor, operator: Operator, values: Values) -> None:
    template = operator.workload.spec.template
    spec, account = (
        template.spec,
        find(vendor.accounts, operator.namespace, operator.workload.account, operator.namespace),
    )
    selecting = {key for service in vendor.services.values() for key in service.spec.selector}
    selecting |= set(operator.workload.spec.selector.match_labels or ())
    labels = {
        key: value
        for key, value in template.metadata.labels.items()
        if "/" in key and key not in selecting and not key.startswith(("app.kubernetes.io/", "helm.sh/", *_NOT_COPIED))
    }
    pull_secrets = [each.get("name") for each in spec.get("imagePullSecrets", ())]
    settings = {
        "podLabels": labels,
        "podAnnotations": _copied(template.metadata.annotations),
        "podSecurityContext": {
            key: value for key, value in spec.get("securityContext", {}).items() if not key.startswith("runAs")
        },
        "serviceAccount": {"annotations": annotations}
        if (annotations := _copied(account.metadata.annotations if account else {}))
        else {},
        "imagePullSecrets": [
            {"name": name}
            for name in pull_secrets or [each.name for each in (account.image_pull_secrets if account else ())]
            if name
        ],
        "affinity": {key: value for key, value in spec.get("affinity", {}).items() if key == "nodeAffinity"},
        **{key: spec.get(key) for key in ("priorityClassName", "nodeSelector", "tolerations")},
    }
    for key, value in settings.items():
        if value:
            values.set(key, value)
    values.explain(
        "podLabels", "Labels that may select the vendor's pods are left out, so that no Service reaches a team's."
    )
    values.explain("affinity", "Affinity to other pods is left out, because it selects the vendor's labels.")
    if (grace := spec.get("terminationGracePeriodSeconds", 0)) > _SIDECAR_DRAIN_SECONDS:
        values.set("drainTimeout", min(grace, 86_400), "The vendor gives the operator this long to exit.")


def _copied(annotations: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in annotations.items() if not key.startswith((*_NOT_COPIED, "helm.sh/"))}


def references(gateway: Json, kind: str) -> list[str]:
    """The names of the ConfigMaps or Secrets that the container uses. `kind` is "configMap" or "secret"."""
    sources = [each.get("valueFrom", {}) for each in gateway["env"]] + gateway.get("envFrom", []) + gateway["volumes"]
    sources += [each for volume in gateway["volumes"] for each in volume.get("projected", {}).get("sources", ())]
    found = (each[key] for each in sources for key in (kind, f"{kind}Ref", f"{kind}KeyRef") if key in each)
    return list(dict.fromkeys(str(each.get("name") or each.get("secretName")) for each in found))
