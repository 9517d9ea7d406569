"""Safeguards in the charts."""

from scenarios.safeguards import Safeguard

TEAM_CHART = "manifests/charts/shardctl-shard/templates"

SAFEGUARDS = [
    Safeguard(
        "an unowned object raises no alert",
        "manifests/charts/shardctl/files/alerts.yaml",
        "Unowned:",
        "Other:",
        "tests/charts/test_platform_chart.py has_an_alert",
    ),
    Safeguard(
        "an empty scope in the chart's values selects every object",
        f"{TEAM_CHART}/checks.yaml",
        "{{- range $empty }}",
        "{{- range list }}",
        "tests/charts/test_team_chart.py wrong_values",
    ),
    Safeguard(
        "two Helm releases give their ClusterRoles the same name",
        f"{TEAM_CHART}/rbac.yaml",
        'printf "shardctl:%s:%s" .Release.Namespace .Release.Name',
        '"shardctl"',
        "tests/charts/test_team_chart.py share_no_object",
    ),
    Safeguard(
        "the fence admits a write from a pod that has lost its Lease",
        f"{TEAM_CHART}/fence.yaml",
        'variables.pods.exists(pod, variables.holder.startsWith(pod + "_"))',
        "size(variables.pods) > 0",
        "scenarios/test_fence.py ten_writes",
    ),
    Safeguard(
        "the fence mistakes a late apply for the relabeling of a child, and admits it",
        f"{TEAM_CHART}/_fence.tpl",
        " && variables.onlyMetadata ?",
        " ?",
        "tests/charts/test_fence.py own_lease",
    ),
    Safeguard(
        "a fence that is installed again reads stale Leases",
        f"{TEAM_CHART}/fence-anchor.yaml",
        '"helm.sh/resource-policy" "keep" ',
        "",
        "tests/charts/test_fence.py comes_back",
    ),
    Safeguard(
        "the coordinator's finalizers stay on Roles after the chart is uninstalled",
        "manifests/charts/shardctl/templates/remove-finalizers.yaml",
        '"--rights-only" "--yes"',
        '"--rights-only" "--dry-run"',
        "scenarios/test_namespace_deletion.py no_way_out",
    ),
    Safeguard(
        "a Helm uninstall deletes the Shard CRD, and every Shard with it",
        "manifests/charts/shardctl/templates/crd.yaml",
        '"helm.sh/resource-policy" "keep"',
        "",
        "tests/charts/test_platform_chart.py is_kept",
    ),
]
