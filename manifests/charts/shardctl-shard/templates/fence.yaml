{{- if .Values.fence.enabled }}
{{- $name := printf "%s.%s.fence.shardctl.io" .Release.Name .Release.Namespace }}
{{- $shard := include "shardctl.shardName" . }}
{{- $claim := printf "%s.shardctl.io/owner" .Values.operator }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "shardctl.metadata" (dict "root" . "name" $name) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- range .Values.kinds }}
      - apiGroups: [{{ .group | default "" | quote }}]
        apiVersions: ["*"]
        resources: [{{ quote .plural }}, "{{ .plural }}/status"]
        operations: [CREATE, UPDATE, DELETE]
      {{- end }}
  matchConditions:
    - name: this-release
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
  variables:
    {{- /* Before the write and after it. No claim at all passes, which lets claims and handovers through. */}}
    - name: foreign
      expression: >-
        [oldObject, object]
        .filter(each, each != null && has(each.metadata.labels) && "{{ $claim }}" in each.metadata.labels)
        .map(each, string(each.metadata.labels["{{ $claim }}"]))
        .filter(claim, !claim.matches("^{{ $shard }}[.][0-9]+$"))
  validations:
    - expression: size(variables.foreign) == 0
      reason: Forbidden
      messageExpression: >-
        "the shard {{ $shard }} may not write an object with the claim " + variables.foreign[0]
        + ". Leave it to its owner, or move it first"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "shardctl.metadata" (dict "root" . "name" $name) }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [Deny]
{{- end }}
