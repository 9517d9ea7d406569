"""Turn a vendor's objects into the values files, the warnings and the steps."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardctl.commands.importing.choices import Operator, choose_kinds, choose_operator, named_kinds
from shardctl.commands.importing.election import LEASE_NAME, Election, find_election
from shardctl.commands.importing.namespaces import Namespaces, adapt_namespaces
from shardctl.commands.importing.olm import expand_bundles
from shardctl.commands.importing.pod import avoid_ports, carry_over, choose_container, parse_image, references
from shardctl.commands.importing.rbac import Rbac, sort_permissions
from shardctl.commands.importing.settings import settings_of
from shardctl.commands.importing.steps import CATCH_ALL, Migration
from shardctl.commands.importing.values import Values
from shardctl.commands.importing.vendor import KnownKind, Vendor, find
from shardctl.commands.importing.warnings import election_warnings, local_object_warnings, origin_warnings
from shardctl.commands.importing.webhooks import (
    Webhooks,
    adapt_team,
    find_webhooks,
    set_webhook_values,
    writes_configurations,
)
from shardctl.commands.shard_edits import Instruction
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json


@dataclass(frozen=True)
class Request:
    operator: str
    folder: str  # as the printed commands name it
    teams: Mapping[str, Sequence[str]]
    image: str | None = None
    namespace: str | None = None
    workload: str | None = None
    container: str | None = None
    kinds: Sequence[str] = ()
    leader_leases: Sequence[str] = ()


@dataclass(frozen=True)
class Conversion:
    workload: str
    namespace: str
    kinds: list[str]
    files: dict[str, str]
    warnings: list[str]
    steps: list[Instruction]
    steps_back: list[Instruction]


@dataclass
class _Releases:
    """What the releases need beyond operator.yaml."""

    gateway: Json  # the vendor's container, as a release in the vendor's namespace runs it
    team: Json  # the same, as operator.yaml has it
    rbac: Rbac
    namespaces: Namespaces
    webhooks: Webhooks | None
    names_lease: bool
    unsettled: set[str]  # the values that a warning may have the user change in operator.yaml, for teams alone


def convert(vendor: Vendor, request: Request, source: str) -> Conversion:
    bundles = expand_bundles(vendor)
    if not vendor.workloads:
        raise BadInput(
            f"There is no operator in {source}: no Deployment, StatefulSet or ClusterServiceVersion. Give the vendor's "
            "manifests, or what renders them."
        )
    named = named_kinds(vendor, request.kinds)
    operator = choose_operator(vendor, named, request.workload, request.namespace)
    split, bundle = choose_kinds(vendor, operator, named), bundles.get(str(operator.workload))
    warnings = origin_warnings(
        operator, has_image=bool(request.image), namespace_given=bool(request.namespace), from_bundle=bool(bundle)
    )
    warnings += split.warnings

    platform = Values("Values for the chart shardctl. One release serves all operators, so it needs the kinds of all.")
    shared = Values(f"Values for the chart shardctl-shard that every release shares, from {operator.workload}.")
    shared.set("operator", request.operator)
    for values in (platform, shared):
        values.set("image", _own_image(request.image), "shardctl's own image.")
        values.set("kinds", list(map(_kind_entry, split.kinds)), split.reason)
    if len(split.kinds) > 1:
        shared.set(
            "shard.hashBy", "Namespace", "Objects of several kinds may refer to each other, so they stay together."
        )
    container = choose_container(operator, request.container)
    releases = _fill_shared(shared, vendor, operator, container, split.kinds, request, warnings)
    files = {"platform.yaml": platform, "operator.yaml": shared, "rest.yaml": _catch_all(operator, releases)}
    if releases.webhooks:
        files["webhook.yaml"] = _webhook_release(operator, releases, releases.webhooks)

    taken = {each.metadata.name for each in vendor.workloads.values()} | {name for _, name in vendor.accounts}
    migration = Migration(
        request.operator,
        operator,
        split.kinds,
        request.teams,
        request.folder,
        container,
        releases.webhooks,
        bundle,
        taken,
    )
    return Conversion(
        str(operator.workload),
        operator.namespace,
        list(map(str, split.kinds)),
        {name: values.text() for name, values in files.items()},
        list(dict.fromkeys(warnings)),
        migration.forward(),
        migration.back(),
    )


def _fill_shared(
    shared: Values,
    vendor: Vendor,
    operator: Operator,
    container: Json,
    kinds: list[KnownKind],
    request: Request,
    warnings: list[str],
) -> _Releases:
    """Set the container and the permissions in operator.yaml, as a team needs them."""
    home, rules = operator.namespace, operator.grants.every_rule
    shared.data |= {"gateway": {}, "rbac": {}}
    pod = carry_over(vendor, operator, container, shared)
    warnings += pod.warnings
    team = copy.deepcopy(pod.gateway) | {"configMaps": _config_maps(vendor, operator, pod.gateway)}
    shared.explain("gateway.configMaps", f"Copies of the vendor's, because a team's pod cannot use those in {home}.")
    unsettled = {"gateway.configMaps"} if references(team, "configMap") else set()

    webhooks = find_webhooks(vendor, operator, pod.gateway, warnings)
    if webhooks and (asked := adapt_team(team, webhooks, shared, renews=writes_configurations(rules))):
        unsettled |= {"gateway.args", "gateway.env"}
        warnings += asked
    election = _election(request, find_election(rules, settings_of(team)))
    shared.set("gateway.leaderLeases", election.leases, election.reason)
    warnings += election_warnings(election, home, has_webhooks=bool(webhooks))
    known = {"default", "kube-system", "kube-public", home, *vendor.namespaces, *operator.grants.rules} - {""}
    namespaces = adapt_namespaces(team, home, known, shared)
    if namespaces.read:
        shared.set("readNamespaces", namespaces.read)
    rbac = sort_permissions(operator, kinds, vendor.kinds, shared, serves_webhooks=bool(webhooks))
    warnings += [*namespaces.warnings, *local_object_warnings(vendor, team, shared.data, home), *rbac.warnings]

    avoid_ports(team, webhooks.ports if webhooks else [], shared)
    for section, given in (("gateway", team), ("rbac", rbac.team)):
        shared.data[section] |= {key: value for key, value in given.items() if value not in ([], {})}
    return _Releases(
        pod.gateway, team, rbac, namespaces, webhooks, bool(election.leases), unsettled | namespaces.unsettled
    )


def _catch_all(operator: Operator, releases: _Releases) -> Values:
    values = Values(f"The catch-all, which replaces {operator.workload}. {_where(operator)}")
    values.set("shard.name", CATCH_ALL)
    if served := releases.namespaces.watched or releases.rbac.served:
        values.set("shard.namespaces", served, "The vendor's operator serves only these namespaces.")
    else:
        values.set("shard.allNamespaces", True)
    values.set("shard.priority", -100, "Every team wins over the catch-all.")
    values.set("gateway.clusterDuties", True, "Only this shard's updates of shared cluster-scoped objects persist.")
    _restore(values, "gateway", releases.gateway, releases.team, releases.unsettled)
    _restore(values, "rbac", releases.rbac.vendor, releases.rbac.team, set())
    if releases.namespaces.read:
        values.set("readNamespaces", [])
    return values


def _webhook_release(operator: Operator, releases: _Releases, webhooks: Webhooks) -> Values:
    values = Values(f"The release that serves the webhooks. {_where(operator)}")
    # With no Lease, a warning has the user add a flag to this file.
    always = releases.unsettled if releases.names_lease else {*releases.unsettled, "gateway.args"}
    set_webhook_values(values, releases.gateway, webhooks)
    _restore(values, "gateway", releases.gateway, releases.team, always)
    _restore(values, "rbac", releases.rbac.vendor, releases.rbac.team, set())
    return values


def _where(operator: Operator) -> str:
    return f"Install it in {operator.namespace}, and give this file after operator.yaml."


def _restore(values: Values, section: str, vendor: Json, team: Json, always: set[str]) -> None:
    """Undo what operator.yaml changes for teams. Helm replaces a list whole, so the whole value is repeated."""
    for key in dict.fromkeys([*vendor, *team, *(path.partition(".")[2] for path in sorted(always))]):
        if (vendor.get(key) or None) != (team.get(key) or None) or f"{section}.{key}" in always:
            values.set(
                f"{section}.{key}", vendor.get(key, []), "As in the vendor's install, and not as in operator.yaml."
            )


def _own_image(text: str | None) -> Json:
    if text is None:
        return {"repository": "", "tag": ""}
    image = parse_image(text.strip())
    if not image:
        raise BadInput(f"--image {text!r:.100} is not an image. Write it like registry.example.com/shardctl:1.0.")
    return image


def _kind_entry(kind: KnownKind) -> Json:
    entry: Json = {"group": kind.group, "kind": kind.kind, "plural": kind.plural}
    return entry | {"clusterScoped": True} if kind.cluster_scoped else entry


def _config_maps(vendor: Vendor, operator: Operator, gateway: Json) -> list[Json]:
    names = [name for name in references(gateway, "configMap") if name != "kube-root-ca.crt"]
    found = (find(vendor.config_maps, operator.namespace, name, operator.namespace) for name in names)
    return [
        {"name": each.metadata.name, "data": dict(each.data), "binaryData": each.binary_data} for each in found if each
    ]


def _election(request: Request, found: Election) -> Election:
    for name in request.leader_leases:
        if not LEASE_NAME.fullmatch(name):
            raise BadInput(
                f"--leader-lease {name!r:.100} is not the name of a Lease. `kubectl get leases -A` lists them."
            )
    return Election(True, list(request.leader_leases), "--leader-lease named this.") if request.leader_leases else found
