{{/*
The variables of the fence's policies. The last, `needed`, lists the partitions whose Leases a write needs.
Takes the root.
*/}}
{{- define "shardctl.fenceVariables" -}}
{{- $resources := list }}
{{- range .Values.kinds }}{{ $resources = append $resources (printf "%s/%s" (.group | default "") .plural) }}{{ end -}}
- name: primary
  expression: request.resource.group + "/" + request.resource.resource in {{ toJson $resources }}
{{- /* Each is a list of one partition, or of none. A delete counts as leaving the labels as they are. */}}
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
{{- /* A child that several objects write needs no Lease, and nor does the write of metadata that labels it so. */}}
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
In order: a shared child; a claim or a handover; a restamp, which takes a child from its last owner; any other change
of a stamp; a status. An object with both a claim and a stamp may be written by the holder of either. A policy sees one
Lease at a time, so it cannot check that where both are this shard's, and they differ.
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

{{/* The start of a policy on this release's writes. Takes root and name. */}}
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

{{/* Takes root, name, policy, match (its matchResources), and optionally lease. */}}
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
  {{- /* The Lease is looked up before the user is. With Deny, a missing one would refuse everybody's writes. */}}
  paramRef: {name: {{ quote . }}, namespace: shardctl-system, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
