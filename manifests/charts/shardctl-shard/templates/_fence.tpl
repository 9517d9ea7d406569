{{/*
The CEL variables of both policies in fence.yaml. Takes the root context.

Two labels tie an object to a partition. A primary object has the claim, <operator>.shardctl.io/owner. A child has the
partition label, <operator>.shardctl.io/partition, which the variables and the bindings' names call its stamp.

  primary             whether the object is of a kind that the operator reconciles
  oldClaim, newClaim  the claim before and after the write, as a list of one partition or of none
  oldStamp, newStamp  the same for the partition label
  onlyMetadata        whether the write changes nothing outside metadata
  shared              whether the object is a child that the objects of several partitions write
  marks, ownMarks     the partitions that the two labels name after the write, and those of them that are this shard's
  needed              the partitions whose Leases the writer must hold
*/}}
{{- define "shardctl.fenceVariables" -}}
{{- $resources := list }}
{{- range .Values.kinds }}{{ $resources = append $resources (printf "%s/%s" (.group | default "") .plural) }}{{ end -}}
- name: primary
  expression: request.resource.group + "/" + request.resource.resource in {{ toJson $resources }}
{{- /* A delete is treated as a write that leaves the labels unchanged. */}}
{{- range $name, $key := dict "Claim" "owner" "Stamp" "partition" }}
{{- $label := printf "%s.shardctl.io/%s" $.Values.operator $key | quote }}
{{- range $when, $object := dict "old" "oldObject" "new" "object == null ? oldObject : object" }}
- name: {{ $when }}{{ $name }}
  expression: >-
    [{{ $object }}]
    .filter(each, {{ if eq $name "Claim" }}variables.primary && {{ end }}each != null && has(each.metadata.labels) && {{ $label }} in each.metadata.labels)
    .map(each, string(each.metadata.labels[{{ $label }}]))
{{- end }}
{{- end }}
- name: onlyMetadata
  expression: >-
    object != null && oldObject != null && size(object) == size(oldObject)
    && object.all(key, key == "metadata" || (key in oldObject && object[key] == oldObject[key]))
{{- /* A write to a shared child needs no Lease. Nor does a metadata-only write that adds the `shared` label. */}}
{{- $shared := printf "%s.shardctl.io/shared" .Values.operator | quote }}
- name: shared
  expression: >-
    !variables.primary && (variables.onlyMetadata ? [oldObject, object] : [oldObject])
    .exists(each, each != null && has(each.metadata.labels) && {{ $shared }} in each.metadata.labels)
- name: marks
  expression: variables.newClaim + variables.newStamp
- name: ownMarks
  expression: variables.marks.filter(each, each.startsWith("{{ include "shardctl.shardName" . }}."))
{{- /*
The branches of `needed`, in order:
  1. A shared child needs no Lease.
  2. A change of the claim needs the Leases of the old and the new partition.
  3. A metadata-only change of the partition label needs the new partition's Lease. This is how an object's new owner
     takes over its children.
  4. Any other change of the partition label needs both Leases.
  5. A write to a claimed object's status needs the claim's Lease.
  6. If neither label names this shard, the write needs the other shard's Leases, and so is refused.
  7. Otherwise it needs the Lease of this shard's partition. If the two labels name different partitions of this shard,
     either Lease would do. A policy sees one Lease at a time and cannot check that, so none is required.
*/}}
- name: needed
  expression: >-
    variables.shared ? []
    : variables.oldClaim != variables.newClaim ? variables.oldClaim + variables.newClaim
    : variables.oldStamp != variables.newStamp && size(variables.newStamp) == 1 && variables.onlyMetadata ? variables.newStamp
    : variables.oldStamp != variables.newStamp ? variables.oldStamp + variables.newStamp
    : size(variables.newClaim) == 1 && request.?subResource.orValue("") == "status" ? variables.newClaim
    : size(variables.ownMarks) == 0 ? variables.marks
    : variables.ownMarks.filter(each, variables.ownMarks.all(other, other == each))
{{- end }}

{{/* The first lines of a policy that matches the writes of this release's ServiceAccount. Takes root and name. */}}
{{- define "shardctl.fencePolicy" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "shardctl.metadata" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: this-release
      expression: request.userInfo.username == "system:serviceaccount:{{ .root.Release.Namespace }}:{{ .root.Release.Name }}"
{{- end }}

{{/* A policy's binding. Takes root, name, policy, match (the matchResources), and optionally lease (the parameter). */}}
{{- define "shardctl.fenceBinding" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "shardctl.metadata" . }}
spec:
  policyName: {{ quote .policy }}
  validationActions: [Deny]
  matchResources: {{ toJson .match }}
  {{- with .lease }}
  {{- /* The API server looks up the Lease before it checks the user. With Deny, a missing Lease would block every user's writes. */}}
  paramRef: {name: {{ quote . }}, namespace: shardctl-system, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
