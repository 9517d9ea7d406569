{{- if .Values.fence.enabled }}
{{- $name := printf "%s.%s.fence.shardctl.io" .Release.Name .Release.Namespace }}
{{- $shard := include "shardctl.shardName" . }}
{{- $labels := dict "claim" (print .Values.operator ".shardctl.io/owner") "stamp" (print .Values.operator ".shardctl.io/partition") }}
{{- $partitions := list }}
{{- range until (int .Values.shard.partitions) }}{{ $partitions = append $partitions (printf "%s.%d" $shard .) }}{{ end }}

{{- /* The first policy keeps the release to its own partitions. It needs no Lease. */}}
{{- include "shardctl.fencePolicy" (dict "root" . "name" $name) }}
  variables:
    {{- include "shardctl.fenceVariables" . | nindent 4 }}
    {{- /* A partition that has been retired may still put a stripped claim back, and hand its objects over. */}}
    - name: foreign
      expression: >-
        variables.needed.filter(each, !(each in {{ toJson $partitions }})
        && !(each.startsWith("{{ $shard }}.") && variables.oldClaim + variables.newClaim == [each]
        && request.operation == "UPDATE"))
  validations:
    - expression: size(variables.foreign) == 0
      reason: Forbidden
      messageExpression: >-
        "the shard {{ $shard }} may not write an object with the "
        + (variables.foreign[0] in variables.oldClaim + variables.newClaim ? "claim " : "stamp ") + variables.foreign[0]
        + ". Leave it to its owner, or move it first"
{{- range $mark, $label := $labels }}
{{- $match := dict "objectSelector" (dict "matchExpressions" (list (dict "key" $label "operator" "Exists"))) }}
{{- include "shardctl.fenceBinding" (dict "root" $ "name" (printf "%s.%s" $mark $name) "policy" $name "match" $match) }}
{{- end }}

{{- /* The second is given one partition's Lease at a time, and keeps that partition to the pod that holds it. */}}
{{- $holder := print "holder." $name }}
{{- /* A vendor's operator stamps no child. With one partition, whatever has an owner needs that one Lease. */}}
{{- $owned := and (include "shardctl.isGateway" .) (eq (len $partitions) 1) }}
{{- include "shardctl.fencePolicy" (dict "root" . "name" $holder) }}
  paramKind: {apiVersion: coordination.k8s.io/v1, kind: Lease}
  variables:
    {{- include "shardctl.fenceVariables" . | nindent 4 }}
    - name: partition
      expression: params.metadata.name.substring({{ add1 (len .Values.operator) }})
    - name: holder
      expression: params.?spec.?holderIdentity.orValue("")
    - name: pods
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/pod-name"].orValue([])
    - name: guarded
      expression: >-
        variables.partition in variables.needed
        {{- if $owned }}
        {{- /* What the release's own workload owns needs no Lease: its pod, and what the operator sets up as it starts. */}}
        || [oldObject, object].exists(each, each != null && has(each.metadata) && has(each.metadata.ownerReferences)
        && !(request.namespace == "{{ .Release.Namespace }}" && each.metadata.ownerReferences.all(owner,
        owner.kind == "Deployment" ? owner.name == "{{ .Release.Name }}"
        : owner.kind in ["ReplicaSet", "Pod"] && variables.pods.exists(pod, (pod + "-").startsWith(owner.name + "-")))))
        {{- end }}
  validations:
    - expression: '!variables.guarded || variables.pods.exists(pod, variables.holder.startsWith(pod + "_"))'
      reason: Forbidden
      messageExpression: >-
        "only the pod that holds the Lease " + params.metadata.name + " may write this object. Its holder is "
        + (variables.holder == "" ? "nobody" : variables.holder) + ", and the write came from "
        + (size(variables.pods) == 0 ? "no pod" : variables.pods[0])
{{- range $number, $partition := $partitions }}
{{- $binding := dict "root" $ "policy" $holder "lease" (printf "%s.%s" $.Values.operator $partition) }}
{{- range $mark, $label := $labels }}
{{- $match := dict "objectSelector" (dict "matchLabels" (dict $label $partition)) }}
{{- include "shardctl.fenceBinding" (merge (dict "name" (printf "%s-%d.%s" $mark $number $holder) "match" $match) $binding) }}
{{- end }}
{{- if $owned }}
{{- $namespaces := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system" "kube-node-lease" "shardctl-system") }}
{{- with $.Values.shard.namespaces }}{{ $_ := set (set $namespaces "operator" "In") "values" (uniq .) }}{{ end }}
{{- $rule := dict "apiGroups" (list "*") "apiVersions" (list "*") "resources" (list "*/*") "operations" (list "*") "scope" "Namespaced" }}
{{- $match := dict "namespaceSelector" (dict "matchExpressions" (list $namespaces)) "resourceRules" (list $rule) }}
{{- include "shardctl.fenceBinding" (merge (dict "name" (print "owned." $holder) "match" $match) $binding) }}
{{- end }}
{{- end }}
{{- end }}
