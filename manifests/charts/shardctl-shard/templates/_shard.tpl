{{- define "shardctl.shardName" -}}
{{ .Values.shard.name | default .Release.Name }}
{{- end }}

{{/* The name of the Shard object, which also starts the names of its Leases. */}}
{{- define "shardctl.shardObject" -}}
{{ .Values.operator }}.{{ include "shardctl.shardName" . }}
{{- end }}
