{{- /* After `helm upgrade --reuse-values` from an older chart, the value `dashboard` may be missing. */}}
{{- $dashboard := .Values.dashboard | default dict }}
{{- if $dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "shardctl.metadata" (dict "root" . "name" "shardctl-dashboard" "namespace" ($dashboard.namespace | default .Release.Namespace) "labels" ($dashboard.labels | default (dict "grafana_dashboard" "1")) "annotations" $dashboard.annotations) }}
data:
  shardctl.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
