"""Set the `rbac` values from the vendor's permissions."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from shardctl.commands.importing.choices import Operator
from shardctl.commands.importing.permissions import (
    LEASES,
    READS,
    UPDATES,
    Kinds,
    allows,
    as_values,
    only_reads,
    sort_rules,
)
from shardctl.commands.importing.values import Values
from shardctl.commands.importing.vendor import KnownKind, Rule
from shardctl.commands.importing.webhooks import ADMISSION, CONFIGURATIONS
from shardctl.model.objects import Json


@dataclass
class Rbac:
    vendor: Json = field(default_factory=dict)  # the values for a release in the vendor's namespace
    team: Json = field(default_factory=dict)
    served: list[str] = field(default_factory=list)  # where the vendor may list its kinds. Empty if it may everywhere
    warnings: list[str] = field(default_factory=list)


def sort_permissions(
    operator: Operator, split: list[KnownKind], kinds: Kinds, values: Values, *, serves_webhooks: bool
) -> Rbac:
    by_place, home, result = operator.grants.rules, operator.namespace, Rbac()
    served = [
        place
        for place, rules in by_place.items()
        if any(allows(rules, each.group, each.plural, ["list"]) for each in split)
    ]
    result.served = [] if "" in served else served
    cluster_wide = sort_rules(by_place.get("", ()), kinds)
    rules = cluster_wide.namespaced + [rule for place in result.served for rule in by_place[place]]
    others = {
        place: [each for each in granted if not _is_only_leases(each)]
        for place, granted in by_place.items()
        if place not in ("", home, *result.served)
    }
    bound, cluster_roles = _bind_missing_roles(operator, result.warnings)

    result.vendor = {
        "rules": as_values(rules),
        "homeRules": as_values(() if home in result.served else by_place.get(home, ())),
        "clusterRules": as_values(cluster_wide.cluster),
        "clusterRoles": cluster_roles,
        "otherNamespaces": _other_namespaces(others, bound),
    }
    reads = {place: [only_reads(rule) for rule in granted] for place, granted in others.items()}
    for_teams = [
        part for rule in cluster_wide.cluster for part in (_without_webhook_writes(rule) if serves_webhooks else [rule])
    ]
    result.team = result.vendor | {
        "clusterRules": as_values(for_teams),
        "otherNamespaces": _other_namespaces(reads, bound),
    }

    values.explain("rbac.rules", "The vendor's rules on namespaced kinds. A team gets them in its own namespaces.")
    values.explain("rbac.homeRules", f"The vendor's rules in {home}. A team gets them where its pod runs.")
    values.explain("rbac.clusterRules", "The vendor's rules on cluster-scoped kinds. Every team gets them.")
    values.explain("rbac.otherNamespaces", "A team gets only the read verbs of the vendor's rules in other namespaces.")
    if result.team["clusterRules"] != result.vendor["clusterRules"]:
        values.explain(
            "rbac.clusterRules", "A team may only read webhook configurations, so it cannot break the webhook."
        )
    for path, scope, at_cluster in (("rbac.rules", "namespaced", False), ("rbac.clusterRules", "cluster-scoped", True)):
        if names := [name for name, guess in cluster_wide.guessed.items() if guess == at_cluster]:
            values.explain(
                path, f"The input has no CRD for {', '.join(names)}. By their names and verbs, they seem {scope}."
            )
    for place, granted in others.items():
        if any(
            not set(rule.verbs) <= set(READS) or ("list" in rule.verbs and not rule.resource_names) for rule in granted
        ):
            result.warnings.append(
                f"The vendor may list or write in the namespace {place}. The catch-all keeps that, but a team's "
                f"operator can only get named objects there. If it must list there, add {place} to readNamespaces in "
                "operator.yaml."
            )
    if allows(for_teams, "rbac.authorization.k8s.io", "clusterrolebindings", ("create", *UPDATES)):
        result.warnings.append(
            "The vendor may write ClusterRoleBindings, and so may every team's ServiceAccount. If the operator does "
            "not need that for a team's objects, remove it from rbac.clusterRules in operator.yaml."
        )
    return result


def _is_only_leases(rule: Rule) -> bool:
    """The gateway serves the leader's Lease itself, so a team needs no permissions on Leases in kube-system."""
    return (*rule.api_groups, *rule.resources) == LEASES


def _without_webhook_writes(rule: Rule) -> list[Rule]:
    if rule.api_groups != (ADMISSION,):
        return [rule]
    configurations = tuple(each for each in rule.resources if each in CONFIGURATIONS)
    rest = tuple(each for each in rule.resources if each not in CONFIGURATIONS)
    return [only_reads(replace(rule, resources=configurations)), replace(rule, resources=rest)]


def _bind_missing_roles(operator: Operator, warnings: list[str]) -> tuple[dict[str, Json], list[str]]:
    """The roles that the input binds but does not define: those to bind in other namespaces, and ClusterRoles."""
    bound: dict[str, Json] = {}
    cluster_roles = []
    for place, role in operator.grants.missing:
        if not place:
            cluster_roles.append(role.name)
            warnings.append(
                f"The ClusterRole {role.name} is not in the input, so rbac.clusterRoles binds it only in a team's "
                "namespaces. Add any of its rules on cluster-scoped kinds to rbac.clusterRules in operator.yaml, or "
                "import again with that role."
            )
        elif place == operator.namespace and role.name != "extension-apiserver-authentication-reader":
            warnings.append(
                f"The {role.kind} {role.name} is bound in {place}, but is not in the input. Add its rules to "
                "rbac.homeRules in operator.yaml, or import again with that role."
            )
        else:
            bound.setdefault(place, {}).setdefault("roles" if role.kind == "Role" else "clusterRoles", []).append(
                role.name
            )
    return bound, list(dict.fromkeys(cluster_roles))


def _other_namespaces(rules: dict[str, list[Rule]], bound: dict[str, Json]) -> list[Json]:
    entries = {place: {"rules": given} for place, each in rules.items() if (given := as_values(each))}
    return [
        {"namespace": place, **entries.get(place, {}), **bound.get(place, {})} for place in sorted({*entries, *bound})
    ]
