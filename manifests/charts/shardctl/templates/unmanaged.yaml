{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "shards.shardctl.io" }}
{{- $ready := contains "\"unmanaged\":" (toJson $crd.spec) }}
{{- $annotations := dict "argocd.argoproj.io/sync-wave" "1" "argocd.argoproj.io/sync-options" "SkipDryRunOnMissingResource=true" }}
{{- /*
Helm cannot apply a Shard together with the CRD that it needs. So the first time it is a hook, and carries the marks by
which the next upgrade adopts it. With no cluster to ask, as in `helm template`, every lookup is empty.
*/}}
{{- if and (lookup "v1" "Namespace" "" "kube-system") (not $ready) }}
{{- $annotations = dict "helm.sh/hook" "post-install,post-upgrade" "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace }}
{{- end }}
{{- $names := list }}
{{- range .Values.unmanaged }}
{{- $names = append $names (print .operator ".unmanaged") }}
---
apiVersion: shardctl.io/v1alpha1
kind: Shard
{{ include "shardctl.metadata" (dict "root" $ "name" (last $names) "annotations" $annotations) }}
spec:
  operator: {{ quote .operator }}
  kinds:
    {{- range .kinds }}
    - {group: {{ .group | default "" | quote }}, kind: {{ quote .kind }}}
    {{- end }}
  priority: -2147483648
  unmanaged: true
{{- end }}

{{- /* Helm forgets what a hook made. One that leaves the values before it is adopted is deleted by another hook. */}}
{{- if $ready }}
{{- range (lookup "shardctl.io/v1alpha1" "Shard" "" "").items }}
{{- $notes := .metadata.annotations | default dict }}
{{- $ours := and (get $notes "helm.sh/hook") (eq (get $notes "meta.helm.sh/release-name") $.Release.Name) }}
{{- if and $ours .spec.unmanaged (not (has .metadata.name $names)) }}
{{- $deleting := dict "helm.sh/hook" "post-install,post-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
apiVersion: shardctl.io/v1alpha1
kind: Shard
{{ include "shardctl.metadata" (dict "root" $ "name" .metadata.name "annotations" $deleting) }}
spec: {{ toJson .spec }}
{{- end }}
{{- end }}
{{- end }}
