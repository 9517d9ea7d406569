"""Find what a vendor's ServiceAccount may do, and sort its rules into the team chart's `rbac` values."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from shardctl.commands.importing.builtin_kinds import CLUSTER_SCOPED
from shardctl.commands.importing.vendor import Binding, KnownKind, Reference, Role, Rule, Vendor, find
from shardctl.model.labels import Selector
from shardctl.model.objects import Json

Kinds = Mapping[tuple[str, str], KnownKind]

READS = ("get", "list", "watch")
UPDATES = ("update", "patch")
LEASES = ("coordination.k8s.io", "leases")
_USUAL_VERBS = {*READS, *UPDATES, "create", "delete", "deletecollection", "*"}
_AUTH_DELEGATOR = [
    Rule(("authentication.k8s.io",), ("tokenreviews",), verbs=("create",)),
    Rule(("authorization.k8s.io",), ("subjectaccessreviews",), verbs=("create",)),
]


@dataclass
class Grants:
    """The rules of a ServiceAccount, by the namespace in which they apply. "" is the whole cluster."""

    rules: dict[str, list[Rule]] = field(default_factory=dict)
    missing: list[tuple[str, Reference]] = field(default_factory=list)  # bound roles that the input does not have

    @property
    def every_rule(self) -> list[Rule]:
        return [rule for rules in self.rules.values() for rule in rules]


def is_subject(subject: Reference, account: str, namespace: str) -> bool:
    if subject.kind == "ServiceAccount":
        return subject.name == account and subject.namespace in ("", namespace)
    return subject.name in (f"system:serviceaccounts:{namespace}", f"system:serviceaccount:{namespace}:{account}")


def grants_of(vendor: Vendor, account: str, namespace: str) -> Grants:
    grants = Grants()
    for binding in vendor.bindings:
        if any(is_subject(subject, account, namespace) for subject in binding.subjects):
            place = "" if binding.kind == "ClusterRoleBinding" else binding.metadata.namespace or namespace
            rules = _bound_rules(vendor, binding, place, namespace)
            if rules is None:
                grants.missing.append((place, binding.role_ref))
            else:
                # A RoleBinding grants no URLs, and a Role may not name any.
                grants.rules.setdefault(place, []).extend(rule for rule in rules if not (place and rule.urls))
    return grants


def _bound_rules(vendor: Vendor, binding: Binding, place: str, namespace: str) -> list[Rule] | None:
    name = binding.role_ref.name
    if binding.role_ref.kind == "Role":
        role = find(vendor.roles, place, name, namespace)
        return role.rules if role else None
    if name not in vendor.cluster_roles:
        return _AUTH_DELEGATOR if name == "system:auth-delegator" else None
    found: dict[str, Role] = {}
    waiting = [vendor.cluster_roles[name]]
    while waiting:
        role = waiting.pop(0)
        if role.metadata.name not in found:
            found[role.metadata.name] = role
            for selector in map(
                Selector.from_manifest, role.aggregation_rule.cluster_role_selectors if role.aggregation_rule else ()
            ):
                waiting += [each for each in vendor.cluster_roles.values() if selector.matches(each.metadata.labels)]
    return [rule for role in found.values() for rule in role.rules]


def covers(rule: Rule, group: str, resource: str) -> bool:
    any_kind = "*/" + resource.partition("/")[2]
    return bool({group, "*"}.intersection(rule.api_groups) and {resource, "*", any_kind}.intersection(rule.resources))


def allows(rules: Iterable[Rule], group: str, resource: str, verbs: Iterable[str] = UPDATES) -> bool:
    """Whether any of the verbs is allowed."""
    wanted = {*verbs, "*"}
    return any(covers(rule, group, resource) and wanted.intersection(rule.verbs) for rule in rules)


def only_reads(rule: Rule) -> Rule:
    return replace(rule, verbs=tuple(verb for verb in READS if verb in rule.verbs or "*" in rule.verbs))


@dataclass
class SortedRules:
    namespaced: list[Rule] = field(default_factory=list)
    cluster: list[Rule] = field(default_factory=list)
    guessed: dict[str, bool] = field(default_factory=dict)  # resources with no CRD, and whether they are cluster-scoped


def sort_rules(rules: Iterable[Rule], kinds: Kinds) -> SortedRules:
    """Split rules by the scope of their resources. Together the parts allow what the rules did, and nothing more."""
    result = SortedRules()
    for rule in rules:
        if rule.urls:
            result.cluster.append(Rule(urls=rule.urls, verbs=rule.verbs))
        for group in rule.api_groups:
            namespaced: list[str] = []
            cluster: dict[str, list[str]] = {}
            for resource in rule.resources:
                plural, slash, subresource = resource.partition("/")
                named = [
                    pair for pair in _cluster_scoped(kinds) if group in ("*", pair[0]) and plural in ("*", pair[1])
                ]
                for each_group, each in named:
                    suffixes = (
                        ("", "/status", "/finalizers")
                        if resource == "*" and (each_group, each) in kinds
                        else (slash + subresource,)
                    )
                    cluster.setdefault(each_group, []).extend(each + suffix for suffix in suffixes)
                if "*" in (group, plural):
                    namespaced.append(resource)
                elif not named:
                    known = group in CLUSTER_SCOPED or (group, plural) in kinds
                    if not known:
                        result.guessed[f"{plural}.{group}"] = _looks_cluster_scoped(group, plural, rule.verbs)
                    at_cluster = not known and result.guessed[f"{plural}.{group}"]
                    (cluster.setdefault(group, []) if at_cluster else namespaced).append(resource)
            if namespaced:
                result.namespaced.append(Rule((group,), tuple(namespaced), rule.resource_names, verbs=rule.verbs))
            result.cluster += [
                Rule((key,), tuple(each), rule.resource_names, verbs=rule.verbs) for key, each in cluster.items()
            ]
    return result


def _cluster_scoped(kinds: Kinds) -> Iterator[tuple[str, str]]:
    yield from ((group, plural) for group, plurals in CLUSTER_SCOPED.items() for plural in plurals)
    yield from (key for key, kind in kinds.items() if kind.cluster_scoped)


def _looks_cluster_scoped(group: str, plural: str, verbs: Iterable[str]) -> bool:
    """A verb such as `approve` is for an access review, which usually names no namespace."""
    return (
        _USUAL_VERBS.isdisjoint(verbs)
        or group == "config.openshift.io"
        or (plural.startswith("cluster") and plural != "clusters")
        or plural.endswith("classes")
    )


def as_values(rules: Iterable[Rule]) -> list[Json]:
    usable = (rule for rule in rules if rule.verbs and (rule.urls or (rule.api_groups and rule.resources)))
    return [{key: list(each) for key, each in msgspec.to_builtins(rule).items()} for rule in dict.fromkeys(usable)]
