"""Move the vendor's webhooks to a release of their own, and let a team's pod start without their certificate."""

import re
from dataclasses import dataclass

from shardctl.commands.importing.choices import Operator
from shardctl.commands.importing.permissions import UPDATES, allows
from shardctl.commands.importing.pod import PROBES
from shardctl.commands.importing.settings import settings_of
from shardctl.commands.importing.values import Values
from shardctl.commands.importing.vendor import Rule, Vendor, find
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json

ADMISSION = "admissionregistration.k8s.io"
CONFIGURATIONS = ("validatingwebhookconfigurations", "mutatingwebhookconfigurations")
_RENEWAL_SWITCH = re.compile(r"(enable|disable)?(internal)?(managewebhookcerts|cert(management|rotation))(enabled?)?")
_WEBHOOK_SWITCH = re.compile(r"(enable|disable)(admission)?webhooks?|webhooks?enabled?")


@dataclass(frozen=True)
class Webhooks:
    services: list[str]
    selector: dict[str, str]
    ports: list[int]  # of the operator's container
    certificates: list[str]  # the Secrets that seem to hold the serving certificate


def writes_configurations(rules: list[Rule]) -> bool:
    return any(allows(rules, ADMISSION, resource, ("create", *UPDATES)) for resource in CONFIGURATIONS)


def find_webhooks(vendor: Vendor, operator: Operator, gateway: Json, warnings: list[str]) -> Webhooks | None:
    """The webhooks whose Service selects the operator's pods."""
    labels, home = operator.workload.spec.template.metadata.labels, operator.namespace
    named_ports = {port.get("name"): port["containerPort"] for port in gateway["ports"]}
    services: dict[str, dict[str, str]] = {}
    ports = []
    for target in sorted(vendor.webhooks, key=repr):
        if target.namespace not in ("", home):
            continue
        service = find(vendor.services, home, target.name, home)
        if not service:
            warnings.append(
                f"A webhook calls the Service {target.name}, which is not in the input. If it selects the operator's "
                "pods, the webhook stops with them. Import again with that Service, to get a webhook.yaml."
            )
        elif service.spec.selector and service.spec.selector.items() <= labels.items():
            services[target.name] = service.spec.selector
            for port in (each.target_port or each.port for each in service.spec.ports if each.port == target.port):
                if isinstance(port, str) and port not in named_ports:
                    raise BadInput(
                        f"The webhook's Service {target.name} needs the port {port!r:.100}, which the operator's "
                        "container does not have. If another container is the operator, name it with --container."
                    )
                ports.append(named_ports.get(port, port))
    if not services:
        if writes_configurations(operator.grants.every_rule):
            warnings.append(
                "The operator may write webhook configurations, but the input has none that leads to it. If it "
                "registers a webhook when it starts, import again with that configuration and its Service."
            )
        return None
    selector = {key: value for each in services.values() for key, value in each.items()}
    return Webhooks(list(services), selector, list(dict.fromkeys(ports)), _certificates(gateway))


def _certificates(gateway: Json) -> list[str]:
    paths = {mount["name"]: mount["mountPath"] for mount in gateway["volumeMounts"]}
    secrets = [
        (str(each["secret"].get("secretName")), f"{each['name']} {paths[each['name']]}")
        for each in gateway["volumes"]
        if "secret" in each
    ]
    for pattern in ("webhook|serving-cert|admission", "cert|tls"):
        if found := [name for name, words in secrets if re.search(pattern, f"{name} {words}")]:
            return list(dict.fromkeys(found))
    return []


def adapt_team(team: Json, webhooks: Webhooks, values: Values, *, renews: bool) -> list[str]:
    """Change `team`, the values under `gateway`, and return any warning."""
    if 443 in webhooks.ports:
        values.set("gateway.serveClusterName", False, "The webhook server listens on port 443.")
    if webhooks.certificates:
        team["placeholderCertificates"] = webhooks.certificates
        values.explain(
            "gateway.placeholderCertificates",
            "This seems to be the webhook's certificate. No request reaches a team's pod, so any certificate will do.",
        )
    if not renews:
        return []
    settings = [each for each in settings_of(team) if each.value.lower() in ("true", "false")]
    for switch in (_RENEWAL_SWITCH, _WEBHOOK_SWITCH):
        for setting in (each for each in settings if switch.fullmatch(each.key)):
            off = "true" if setting.key.startswith("disable") else "false"
            setting.change(off)
            values.explain(
                setting.path, f"{setting.name} is {off}, so that only the catch-all renews the webhook's certificate."
            )
            if switch is _WEBHOOK_SWITCH:
                _drop_probes(team, webhooks.ports)
            return []
    return [
        "The operator may write webhook configurations, so it seems to renew its own certificate. Only the catch-all "
        "may do that. Turn the operator's certificate management or its webhooks off, in gateway.args or gateway.env "
        "in operator.yaml."
    ]


def _drop_probes(team: Json, ports: list[int]) -> None:
    names = [each.get("name") for each in team["ports"] if each["containerPort"] in ports]
    for key in PROBES:
        probe = team.get(key, {})
        if (probe.get("httpGet") or probe.get("tcpSocket") or {}).get("port", 0) in (*ports, *names):
            del team[key]


def set_webhook_values(values: Values, gateway: Json, webhooks: Webhooks) -> None:
    values.set("replicas", 2, "One pod serves while the other is replaced.")
    values.set("gateway.webhookOnly", True)
    values.set(
        "gateway.serviceSelector", webhooks.selector, f"The selector of the Service {', '.join(webhooks.services)}."
    )
    free = [key for key in ("startupProbe", "readinessProbe") if key not in gateway]
    if webhooks.ports and free:
        probe = {"tcpSocket": {"port": webhooks.ports[0]}, "periodSeconds": 2}
        probe |= {"failureThreshold": 150} if free[0] == "startupProbe" else {}
        values.set(f"gateway.{free[0]}", probe, "The pod must get no request before its webhook server listens.")
    if "preStop" not in gateway.get("lifecycle", {}):
        values.set(
            "gateway.lifecycle",
            {"preStop": {"sleep": {"seconds": 5}}},
            "The pod serves until the API server has noticed that it is going.",
        )
