{{- define "shardctl.shardName" -}}
{{ .Values.shard.name | default .Release.Name }}
{{- end }}

{{/* The name of the Shard object, which is also the prefix of its Leases' names. */}}
{{- define "shardctl.shardObject" -}}
{{ .Values.operator }}.{{ include "shardctl.shardName" . }}
{{- end }}
