{{/* `helm upgrade --reuse-values` may leave the value out, which means on. */}}
{{- define "shardctl.keepsRights" -}}
{{ if ne (toString .Values.keepRights) "false" }}true{{ end }}
{{- end }}

{{/* Helm would wait in vain for a Job there. With no cluster to ask, as in `helm template`, every lookup is empty. */}}
{{- define "shardctl.hasNoNode" -}}
{{ if and (lookup "v1" "Namespace" "" "kube-system") (not (lookup "v1" "Node" "" "").items) }}true{{ end }}
{{- end }}
