{{- /* A gateway restarts its operator by deleting its own pod. The pod's name is not known in advance, so the Role covers all pods. */}}
{{- if and (include "shardctl.isGateway" .) (include "shardctl.servesShard" .) }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "delete") }}
{{- $role := printf "shardctl:%s:%s:restart" .Release.Namespace .Release.Name }}
{{- include "shardctl.grant" (dict "root" . "name" $role "namespace" .Release.Namespace "account" .Release.Name "rules" (list $rule)) }}

{{- /* An admission policy lets each pod delete only itself, unless the operator's own permissions include deleting pods. */}}
{{- $rules := concat (.Values.rbac.rules | default list) (.Values.rbac.homeRules | default list) (.Values.rbac.clusterRules | default list) }}
{{- range .Values.rbac.clusterRoles }}
{{- /* Without a cluster, as in `helm template`, the ClusterRole cannot be read, so assume that it allows deleting pods. */}}
{{- $found := lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" . | default (dict "rules" (list $rule)) }}
{{- $rules = concat $rules ($found.rules | default list) }}
{{- end }}
{{- $deletesPods := false }}
{{- range $rules }}
{{- $resources := .resources | default list }}
{{- if and (or (has "pods" $resources) (has "*" $resources)) (or (has "delete" .verbs) (has "deletecollection" .verbs) (has "*" .verbs)) (or (has "" .apiGroups) (has "*" .apiGroups)) }}
{{- $deletesPods = true }}
{{- end }}
{{- end }}
{{- if and (not $deletesPods) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $name := printf "%s.%s.restart.shardctl.io" .Release.Name .Release.Namespace }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "shardctl.metadata" (dict "root" . "name" $name) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
  matchConditions:
    - name: this-release
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
  validations:
    - expression: oldObject.metadata.name in request.userInfo.?extra[?"authentication.kubernetes.io/pod-name"].orValue([])
      reason: Forbidden
      message: a pod of this release may delete only itself. To let the operator delete other pods, add that permission to rbac.rules
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "shardctl.metadata" (dict "root" . "name" $name) }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
{{- end }}
{{- end }}
