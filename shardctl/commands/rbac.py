"""`shardctl rbac`: the least permissions that an operator needs, as values of the chart shardctl-shard."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shardctl.kube.client import Query
from shardctl.model.objects import GroupKind, Json, Kind
from shardctl.sdk.primary import PrimaryKind
from shardctl.sdk.subresources import CREATED_IN
from shardctl.webhooks.names import CRD, MUTATING, SECRET, VALIDATING, configuration_name, secret_name

_WATCH = ("list", "watch")
_READ = ("get", *_WATCH)
_OWN = (*_READ, "create", "patch", "delete")
_ANY = (*_OWN, "update")  # a program such as Helm also replaces objects whole
_RBAC_GROUP = "rbac.authorization.k8s.io"


class _Need(NamedTuple):
    where: str  # the key under `rbac`
    kind: Kind
    verbs: tuple[str, ...]
    name: str = ""  # set if only one object is needed
    subresource: str = ""


class ChartContents(NamedTuple):
    """What the Helm charts in a watches.yaml create, beyond the kinds that the operator declares."""

    kinds: Sequence[Kind] = ()
    installs_crds: bool = False


def chart_values(primaries: Sequence[PrimaryKind], charts: ChartContents) -> Json:
    """`kinds` and `rbac`. What the chart grants on `kinds` by itself is left out of `rbac`."""
    needs = [*_needs(primaries), *(_Need(_where(kind), kind, _ANY) for kind in charts.kinds)]
    if charts.installs_crds:
        # Helm creates what is in crds/ and waits for it, but never changes or deletes it.
        needs.append(_Need("clusterRules", CRD, (*_READ, "create")))
    rbac = {where: _rules(needs, where) for where in ("rules", "homeRules", "clusterRules")}
    return {"kinds": [_kind_entry(primary) for primary in primaries], "rbac": rbac}


def webhook_values(operator: str, primaries: Sequence[PrimaryKind]) -> Json:
    """`rbac` for `shardctl webhook`, which registers itself, and whose hooks read in every namespace."""
    write = ("get", "create", "patch")
    needs = [_Need("clusterRules", kind, write, configuration_name(operator)) for kind in (MUTATING, VALIDATING)]
    needs.append(_Need("homeRules", SECRET, write, secret_name(operator)))
    for primary in primaries:
        resource, kind = primary.resource, primary.kind
        if resource.needs_webhook:
            needs.append(_Need("clusterRules", CRD, ("get", "patch") if resource.versions else ("get",), kind.resource))
        if resource.admit_hooks or resource.default_hooks:
            reads = (Query(kind), *primary.reads)
            needs += [_Need("clusterRules", query.kind, ("get", "list"), _only_name(query)) for query in reads]
    return {"rbac": {where: _rules(needs, where) for where in ("rules", "homeRules", "clusterRules")}}


def gaps(primaries: Sequence[PrimaryKind], charts: ChartContents) -> list[str]:
    """Warnings about permissions that cannot be derived from the operator's declaration."""
    found = []
    if parents := [f"{primary.kind.name}'s" for primary in primaries if primary.resource.owns_any]:
        found.append(
            f"The kinds of {' and '.join(parents)} children are only known at run time, so some may be missing. "
            f"For each other kind that the operator creates, add {', '.join(_ANY)} to rbac.rules, or to "
            "rbac.clusterRules if the kind is cluster-scoped. Add get and list for each that it looks up."
        )
    owned = [*charts.kinds, *(kind for primary in primaries for kind in primary.owns)]
    if any(kind.group_kind.group == _RBAC_GROUP for kind in owned):
        found.append(
            "The operator owns roles or bindings, and Kubernetes lets it grant only permissions that it has itself. "
            "Add the permissions that they grant."
        )
    return found


def _kind_entry(primary: PrimaryKind) -> Json:
    kind, selector = primary.kind, primary.resource.selector
    entry: Json = {"group": kind.group_kind.group, "kind": kind.name, "plural": kind.plural}
    if not kind.namespaced:
        entry["clusterScoped"] = True
    if selector:
        entry["selector"] = selector.to_manifest()
    return entry


def _needs(primaries: Sequence[PrimaryKind]) -> Iterator[_Need]:
    primary_kinds = {primary.kind.group_kind for primary in primaries}
    for primary in primaries:
        if primary.resource.singleton == "cluster":
            yield _Need("clusterRules", primary.kind, _WATCH)
        for kind in primary.owns:
            yield _Need(_where(kind), kind, _ANY if primary.resource.owns_any else _OWN)
        for watch in (*primary.resource.owns, *primary.resource.reads):
            declared = (*primary.owns, *(query.kind for query in primary.reads))
            for kind in {each for each in declared if each.group_kind == GroupKind.of(watch.api_version, watch.kind)}:
                for name in watch.subresources:
                    yield _Need(_where(kind), kind, ("create",) if name in CREATED_IN else ("get", "patch"), "", name)
        for query in primary.reads:
            if not query.kind.namespaced:
                yield _Need("clusterRules", query.kind, _READ, _only_name(query))
            elif query.kind.group_kind not in primary_kinds:
                yield _Need("rules", query.kind, _READ, _only_name(query))
                yield _Need("homeRules", query.kind, _READ, _only_name(query))


def _where(kind: Kind) -> str:
    return "rules" if kind.namespaced else "clusterRules"


def _only_name(query: Query) -> str:
    """RBAC can confine a watch to one object if its field selector names it."""
    return next((term.value for term in query.fields.terms if term.path == "metadata.name" and term.equal), "")


def _rules(needs: Iterable[_Need], where: str) -> list[Json]:
    verbs: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for need in needs:
        if need.where == where:
            resource = f"{need.kind.plural}/{need.subresource}".rstrip("/")
            verbs[need.kind.group_kind.group, resource, need.name].update(need.verbs)
    return [
        {
            "apiGroups": [group],
            "resources": [plural],
            **({"resourceNames": [name]} if name else {}),
            "verbs": [verb for verb in _ANY if verb in wanted],
        }
        for (group, plural, name), wanted in sorted(verbs.items())
        if not (name and wanted <= verbs.get((group, plural, ""), set()))
    ]
