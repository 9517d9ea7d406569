{{/* Whether keepRights is on. After `helm upgrade --reuse-values` from an older chart it may be missing, which means on. */}}
{{- define "shardctl.keepsRights" -}}
{{ if ne (toString .Values.keepRights) "false" }}true{{ end }}
{{- end }}

{{/*
Whether the cluster has no node, so that a hook's Job would never run and Helm would time out.
This is false without a cluster, as in `helm template`, where even the lookup of kube-system is empty.
*/}}
{{- define "shardctl.hasNoNode" -}}
{{ if and (lookup "v1" "Namespace" "" "kube-system") (not (lookup "v1" "Node" "" "").items) }}true{{ end }}
{{- end }}
