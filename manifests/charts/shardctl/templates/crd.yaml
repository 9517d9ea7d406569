{{- if .Values.installCRDs }}
{{- $crd := .Files.Get "files/shard-crd.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "shardctl.labels" . | fromYaml) }}
{{- /* Deleting the CRD would delete every Shard. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- toYaml $crd }}
{{- end }}
