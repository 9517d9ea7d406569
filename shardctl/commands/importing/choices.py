"""Choose the workload that is the operator, its namespace, and the kinds to split."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardctl.commands.importing.builtin_kinds import CLUSTER_SCOPED, SPLITTABLE
from shardctl.commands.importing.permissions import Grants, allows, grants_of
from shardctl.commands.importing.vendor import KnownKind, Rule, Vendor, Workload
from shardctl.model.errors import BadInput
from shardctl.model.names import check_name
from shardctl.model.suggestions import did_you_mean

_ADD_CRDS = (
    "Add the CRDs with another -f, or render them too, as with `helm template --include-crds` or the chart's own "
    "value. `kubectl get crd NAME -o yaml` prints an installed one."
)


@dataclass(frozen=True)
class Operator:
    workload: Workload
    namespace: str  # "" if nothing in the input says
    grants: Grants


@dataclass(frozen=True)
class Split:
    kinds: list[KnownKind]
    reason: str
    warnings: list[str]


def named_kinds(vendor: Vendor, typed: Sequence[str]) -> list[KnownKind]:
    """The kinds that --kind names. A custom kind wins over a built-in one of the same name."""
    found = []
    for text in typed:
        matches = _matching(text, list(vendor.kinds.values())) or _matching(text, SPLITTABLE)
        if len(matches) > 1:
            raise BadInput(f"--kind {text} could be {' or '.join(map(str, matches))}. Give one of those.")
        if not matches:
            remedy = did_you_mean(text, (kind.plural for kind in vendor.kinds.values())) or f" {_ADD_CRDS}"
            raise BadInput(f"The input has no CRD for --kind {text!r:.100}.{remedy}")
        found += matches
    return list(dict.fromkeys(found))


def _matching(text: str, kinds: Sequence[KnownKind]) -> list[KnownKind]:
    name, _, group = text.lower().partition(".")
    return [kind for kind in kinds if name in (kind.plural, kind.kind.lower()) and group in ("", kind.group)]


def choose_operator(vendor: Vendor, kinds: Sequence[KnownKind], name: str | None, namespace: str | None) -> Operator:
    candidates = []
    for workload in vendor.workloads.values():
        its_namespace = workload.metadata.namespace or namespace or _implied_namespace(vendor, workload)
        candidates.append(Operator(workload, its_namespace, grants_of(vendor, workload.account, its_namespace)))
    if name is not None:
        chosen = [each for each in candidates if name.lower() in (str(each.workload), each.workload.metadata.name)]
        if not chosen:
            raise BadInput(f"The input has no workload {name!r:.100}. It has {_listed(candidates)}.")
    else:
        chosen = [each for each in candidates if _reconciles(vendor, each.grants.every_rule, kinds)]
        if not chosen:
            raise BadInput(
                f"The input has no operator: {_listed(candidates)} may not write "
                f"{', '.join(map(str, kinds)) or 'the status or finalizers of a custom kind'}. Add the operator's "
                "roles and their bindings with another -f, or give --workload and --kind."
            )
    chosen = [each for each in chosen if each.namespace == namespace] or chosen
    if len(chosen) > 1:
        raise BadInput(f"The operator could be {_listed(chosen, 'or')}. Choose one with --workload, and if need be -n.")
    operator = chosen[0]
    if not operator.namespace:
        raise BadInput(f"The input does not say in which namespace {operator.workload} runs. Give it with -n.")
    if namespace not in (None, operator.namespace):
        raise BadInput(
            f"The input puts {operator.workload} in the namespace {operator.namespace}, and -n says {namespace}. "
            "Render the manifests for the namespace that they are installed in, as with `helm template -n`."
        )
    check_name("namespace", operator.namespace)
    return operator


def _implied_namespace(vendor: Vendor, workload: Workload) -> str:
    """A ClusterRoleBinding has to name the ServiceAccount's namespace, even where no other manifest does."""
    subjects = (subject for binding in vendor.bindings for subject in binding.subjects)
    named = {each.namespace for each in subjects if (each.kind, each.name) == ("ServiceAccount", workload.account)}
    found = named - {""} or vendor.namespaces
    return next(iter(found)) if len(found) == 1 else ""


def _listed(operators: Sequence[Operator], word: str = "and") -> str:
    several = len({each.namespace for each in operators}) > 1
    return f" {word} ".join(f"{each.workload}" + (f" in {each.namespace}" if several else "") for each in operators)


def _reconciles(vendor: Vendor, rules: list[Rule], kinds: Sequence[KnownKind]) -> bool:
    if kinds:
        return any(_writes(rules, kind) or allows(rules, kind.group, f"{kind.plural}/finalizers") for kind in kinds)
    return bool(_named_with(rules, "finalizers") or _named_with(rules, "status") or _in_whole_groups(vendor, rules))


def _writes(rules: list[Rule], kind: KnownKind) -> bool:
    return allows(rules, kind.group, kind.plural) or allows(rules, kind.group, f"{kind.plural}/status")


def _named_with(rules: list[Rule], subresource: str) -> set[tuple[str, str]]:
    """The group and plural of each custom kind whose subresource a rule names, and allows to be written."""
    return {
        (group, resource.partition("/")[0])
        for rule in rules
        for group in set(rule.api_groups) - {"*", *CLUSTER_SCOPED}
        for resource in rule.resources
        if resource.partition("/")[2] == subresource and resource[0] != "*" and allows([rule], group, resource)
    }


def _in_whole_groups(vendor: Vendor, rules: list[Rule]) -> set[tuple[str, str]]:
    """The custom kinds whose status may be written through a wildcard in a rule that names their group."""
    return {
        key
        for key, kind in vendor.kinds.items()
        if kind.has_status
        and allows((rule for rule in rules if kind.group in rule.api_groups), kind.group, f"{kind.plural}/status")
    }


def choose_kinds(vendor: Vendor, operator: Operator, named: list[KnownKind]) -> Split:
    rules = operator.grants.every_rule
    with_status = _named_with(rules, "status") | _in_whole_groups(vendor, rules)
    kinds, reason = (named, "--kind named these.") if named else _guess_kinds(vendor, operator, with_status)
    warnings = []
    unsplit = sorted(with_status - {(kind.group, kind.plural) for kind in kinds})
    for key in unsplit:
        kind, name = vendor.kinds.get(key), f"{key[1]}.{key[0]}"
        if kind and kind.cluster_scoped:
            warnings.append(
                f"{name} has /status and is not split. It is cluster-scoped, so every team sees and reconciles it, and "
                "only the catch-all's updates of it are persisted. To split it by label, name every kind with --kind."
            )
    shared = [f"{key[1]}.{key[0]}" for key in unsplit if not (key in vendor.kinds and vendor.kinds[key].cluster_scoped)]
    if shared:
        warnings.append(
            f"These kinds have /status and are not split: {', '.join(shared)}. Every team that shares a namespace will "
            "reconcile them there. That is right for a kind that is an input to many objects. To split another, name "
            "every kind with --kind." + ("" if vendor.kinds.keys() >= set(unsplit) else " The input lacks some CRDs.")
        )
    return Split(kinds, reason, warnings)


def _guess_kinds(vendor: Vendor, operator: Operator, with_status: set[tuple[str, str]]) -> tuple[list[KnownKind], str]:
    rules = operator.grants.every_rule
    # An operator also gets /finalizers on a kind that it only creates children for, such as a Gateway.
    with_finalizers = {
        key
        for key in _named_with(rules, "finalizers")
        if key in with_status or (key in vendor.kinds and not vendor.kinds[key].has_status and allows(rules, *key))
    }
    keys, subresource = (with_finalizers, "finalizers") if with_finalizers else (with_status, "status")
    if not keys:
        raise BadInput(
            f"{operator.workload} may write the status of no custom kind in the input. Name its kinds with --kind."
        )
    if missing := sorted(keys - vendor.kinds.keys()):
        names = ", ".join(f"{plural}.{group}" for group, plural in missing)
        raise BadInput(f"The input has no CRD for {names}, which {operator.workload} reconciles. {_ADD_CRDS}")
    kinds = sorted(vendor.kinds[key] for key in keys)
    reason = f"These custom kinds have /{subresource} in the vendor's role, so the operator seems to reconcile them."
    namespaced = [kind for kind in kinds if not kind.cluster_scoped]
    if namespaced and namespaced != kinds:
        left_out = ", ".join(kind.kind for kind in kinds if kind.cluster_scoped)
        return namespaced, f"{reason} Cluster-scoped kinds are left out, so that every team sees them: {left_out}."
    return kinds, reason
