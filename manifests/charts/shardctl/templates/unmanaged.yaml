{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "shards.shardctl.io" }}
{{- $crdIsReady := contains "\"unmanaged\":" (toJson $crd.spec) }}
{{- $annotations := dict "argocd.argoproj.io/sync-wave" "1" "argocd.argoproj.io/sync-options" "SkipDryRunOnMissingResource=true" }}
{{- /*
Helm cannot apply a Shard in the same step as the CRD that it needs. So until the cluster's CRD has spec.unmanaged, the
Shard is created by a hook, with the annotations that let the next upgrade adopt it into the release. Without a cluster,
as in `helm template`, even the lookup of kube-system is empty, and the Shard is an ordinary manifest.
*/}}
{{- if and (lookup "v1" "Namespace" "" "kube-system") (not $crdIsReady) }}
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

{{- /*
Helm does not track what a hook created. If such a Shard is removed from the values before an upgrade has adopted it,
this second hook deletes it.
*/}}
{{- if $crdIsReady }}
{{- range (lookup "shardctl.io/v1alpha1" "Shard" "" "").items }}
{{- $existing := .metadata.annotations | default dict }}
{{- $ours := and (get $existing "helm.sh/hook") (eq (get $existing "meta.helm.sh/release-name") $.Release.Name) }}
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
