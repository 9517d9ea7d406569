{{- if and .Values.shard.create .Values.operator (include "shardctl.servesShard" .) }}
{{- $shard := .Values.shard }}
apiVersion: shardctl.io/v1alpha1
kind: Shard
{{- /* For a subchart, shardctl's commands must not suggest `helm uninstall` or `helm upgrade`, which would delete the rest of the release. */}}
{{- $annotations := dict "shardctl.io/subchart" (not .Chart.IsRoot | toString) }}
{{ include "shardctl.metadata" (dict "root" . "name" (include "shardctl.shardObject" .) "annotations" $annotations) }}
spec:
  operator: {{ .Values.operator | quote }}
  kinds:
    {{- range .Values.kinds }}
    - group: {{ .group | default "" | quote }}
      kind: {{ .kind | quote }}
      {{- with .selector }}
      selector: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- with $shard.namespaces }}
  namespaces: {{- uniq . | toYaml | nindent 4 }}
  {{- end }}
  {{- with $shard.namespaceSelector }}
  namespaceSelector: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $shard.selector }}
  selector: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $shard.fieldSelector }}
  fieldSelector: {{ toJson . }}
  {{- end }}
  percent: {{ int $shard.percent }}
  priority: {{ int $shard.priority }}
  partitions: {{ int $shard.partitions }}
  {{- if eq (toString $shard.hashBy) "Namespace" }}
  hashBy: Namespace
  {{- end }}
{{- end }}
