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
        "an empty value in the chart means everything",
        f"{TEAM_CHART}/checks.yaml",
        "{{- range $empty }}",
        "{{- range list }}",
        "tests/charts/test_team_chart.py wrong_values",
    ),
    Safeguard(
        "two releases collide on cluster-scoped names",
        f"{TEAM_CHART}/rbac.yaml",
        'printf "shardctl:%s:%s" .Release.Namespace .Release.Name',
        '"shardctl"',
        "tests/charts/test_team_chart.py share_no_object",
    ),
    Safeguard(
        "a late write passes the fence",
        f"{TEAM_CHART}/fence.yaml",
        'variables.pods.exists(pod, variables.holder.startsWith(pod + "_"))',
        "size(variables.pods) > 0",
        "scenarios/test_fence.py ten_writes",
    ),
    Safeguard(
        "a late apply passes the fence as a restamp",
        f"{TEAM_CHART}/_fence.tpl",
        " && variables.onlyMetadata ?",
        " ?",
        "tests/charts/test_fence.py own_lease",
    ),
    Safeguard(
        "a reinstalled fence goes by stale Leases",
        f"{TEAM_CHART}/fence-anchor.yaml",
        '"helm.sh/resource-policy" "keep" ',
        "",
        "tests/charts/test_fence.py comes_back",
    ),
    Safeguard(
        "kept rights outlast the platform",
        "manifests/charts/shardctl/templates/remove-finalizers.yaml",
        '"--rights-only" "--yes"',
        '"--rights-only" "--dry-run"',
        "scenarios/test_namespace_deletion.py no_way_out",
    ),
    Safeguard(
        "an uninstall deletes the CRD",
        "manifests/charts/shardctl/templates/crd.yaml",
        '"helm.sh/resource-policy" "keep"',
        "",
        "tests/charts/test_platform_chart.py is_kept",
    ),
]
