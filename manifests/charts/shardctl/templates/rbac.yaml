{{- define "shardctl.coordinatorRules" -}}
cluster:
  - {apiGroups: [shardctl.io], resources: [shards], verbs: [get, list, watch]}
  - {apiGroups: [shardctl.io], resources: [shards/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- if include "shardctl.keepsRights" . }}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [list, watch, patch]}
  {{- end }}
  {{- range .Values.kinds }}
  - {apiGroups: [{{ .group | default "" | quote }}], resources: [{{ quote .plural }}], verbs: [get, list, watch, patch]}
  {{- end }}
leases:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch]}
{{- end }}

{{- $rules := include "shardctl.coordinatorRules" . | fromYaml }}
{{- $grant := dict "root" . "name" "shardctl-coordinator" "account" "shardctl-coordinator" }}
{{- include "shardctl.grant" (merge (dict "rules" $rules.cluster) $grant) }}
{{- include "shardctl.grant" (merge (dict "rules" $rules.leases "namespace" "shardctl-system") $grant) }}
