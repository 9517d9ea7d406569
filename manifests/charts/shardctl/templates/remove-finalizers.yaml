{{- /*
With keepRights, the coordinator puts finalizers on Roles and RoleBindings. This Job removes them when the chart is
uninstalled or keepRights is turned off, because the coordinator then no longer can. It is a post-delete or post-upgrade
hook with its own ServiceAccount, so it runs when no coordinator can add the finalizers again.
*/}}
{{- $isOn := include "shardctl.keepsRights" . }}
{{- $wasOn := false }}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "shardctl-coordinator").rules }}
{{- if has "rolebindings" .resources }}{{ $wasOn = true }}{{ end }}
{{- end }}
{{- if and (or $isOn $wasOn) (not (include "shardctl.hasNoNode" .)) }}
{{- $name := "shardctl-let-go" }}
{{- $hook := dict "helm.sh/hook" (ternary "post-upgrade" "post-delete" (empty $isOn)) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $cluster := dict "root" . "name" $name "annotations" $hook }}
{{- $own := merge (dict "namespace" .Release.Namespace) $cluster }}
{{- $rule := dict "apiGroups" (list "rbac.authorization.k8s.io") "resources" (list "roles" "rolebindings") "verbs" (list "get" "list" "patch") }}
{{- $container := include "shardctl.container" (dict "root" . "ports" .Values.ports) | fromYaml }}
{{- $container = omit $container "ports" "startupProbe" "livenessProbe" "readinessProbe" }}
{{- $_ := set $container "args" (list "uninstall" "--rights-only" "--yes") }}
apiVersion: v1
kind: ServiceAccount
{{ include "shardctl.metadata" $own }}
{{- include "shardctl.grant" (merge (dict "account" $name "rules" (list $rule)) $cluster) }}
---
apiVersion: batch/v1
kind: Job
{{ include "shardctl.metadata" (set $own "annotations" (merge (dict "helm.sh/hook-weight" "1") $hook)) }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/part-of" "shardctl") (.Values.podLabels | default dict) | toJson }}
      annotations: {{ .Values.podAnnotations | default dict | toJson }}
    spec:
      {{- $pod := include "shardctl.podSettings" . | fromYaml }}
      {{- $_ := set $pod "serviceAccountName" $name }}
      {{- $_ := set $pod "restartPolicy" "Never" }}
      {{- $_ := set $pod "containers" (list $container) }}
      {{- $_ := set $pod "volumes" (prepend (.Values.extraVolumes | default list) (dict "name" "shardctl-tmp" "emptyDir" dict)) }}
      {{- toYaml $pod | nindent 6 }}
{{- end }}
