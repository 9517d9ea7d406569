{{- /*
The fence: admission policies that refuse this release's writes unless they come from the pod that holds the Lease of the
object's partition. _fence.tpl explains their variables.
*/}}
{{- if and .Values.fence.enabled (include "shardctl.servesShard" .) }}
{{- $name := printf "%s.%s.fence.shardctl.io" .Release.Name .Release.Namespace }}
{{- $shard := include "shardctl.shardName" . }}
{{- $labels := dict "claim" (print .Values.operator ".shardctl.io/owner") "stamp" (print .Values.operator ".shardctl.io/partition") }}
{{- $partitions := list }}
{{- range until (int .Values.shard.partitions) }}{{ $partitions = append $partitions (printf "%s.%d" $shard .) }}{{ end }}

{{- /* The first policy refuses writes to the objects of other shards' partitions. It reads no Lease. */}}
{{- include "shardctl.fencePolicy" (dict "root" . "name" $name) }}
  variables:
    {{- include "shardctl.fenceVariables" . | nindent 4 }}
    {{- /* After shard.partitions is lowered, a removed partition may still release its objects, or restore a claim that someone removed. */}}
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
        + (variables.foreign[0] in variables.oldClaim + variables.newClaim ? "claim " : "partition label ") + variables.foreign[0]
        + ". Leave the object to the shard that owns it, or move it to this shard first"
{{- range $labelName, $label := $labels }}
{{- $match := dict "objectSelector" (dict "matchExpressions" (list (dict "key" $label "operator" "Exists"))) }}
{{- include "shardctl.fenceBinding" (dict "root" $ "name" (printf "%s.%s" $labelName $name) "policy" $name "match" $match) }}
{{- end }}

{{- /* The second policy is bound once for each partition's Lease. Only the pod that holds it may write that partition's objects. */}}
{{- $holder := print "holder." $name }}
{{- /*
An operator behind a gateway puts no partition label on its children. If the shard has only one partition, a write to any
object that has an ownerReference needs that partition's Lease.
*/}}
{{- $guardOwned := and (include "shardctl.isGateway" .) (eq (len $partitions) 1) }}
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
        {{- if $guardOwned }}
        {{- /* Except for what the release's own Deployment, ReplicaSet or pod owns: the pod itself, and what the operator creates at startup. */}}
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
{{- range $labelName, $label := $labels }}
{{- $match := dict "objectSelector" (dict "matchLabels" (dict $label $partition)) }}
{{- include "shardctl.fenceBinding" (merge (dict "name" (printf "%s-%d.%s" $labelName $number $holder) "match" $match) $binding) }}
{{- end }}
{{- if $guardOwned }}
{{- $namespaces := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system" "kube-node-lease" "shardctl-system") }}
{{- with $.Values.shard.namespaces }}{{ $_ := set (set $namespaces "operator" "In") "values" (uniq .) }}{{ end }}
{{- $rule := dict "apiGroups" (list "*") "apiVersions" (list "*") "resources" (list "*/*") "operations" (list "*") "scope" "Namespaced" }}
{{- $match := dict "namespaceSelector" (dict "matchExpressions" (list $namespaces)) "resourceRules" (list $rule) }}
{{- include "shardctl.fenceBinding" (merge (dict "name" (print "owned." $holder) "match" $match) $binding) }}
{{- end }}
{{- end }}
{{- end }}
