{{- /*
When the last policy that reads Leases is deleted, the API server stops its cache of them and never starts it again.
A later fence would go by stale holders, and refuse the true one. So one such policy stays. It matches no request.
*/}}
{{- if .Values.fence.enabled }}
{{- $name := printf "anchor.%s.%s.fence.shardctl.io" .Release.Name .Release.Namespace }}
{{- $stays := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $metadata := include "shardctl.metadata" (dict "root" . "name" $name "labels" (dict "shardctl.io/fence" "anchor") "annotations" $stays) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: coordination.k8s.io/v1, kind: Lease}
  matchConstraints:
    resourceRules:
      - {apiGroups: [fence.shardctl.io], apiVersions: [v1], resources: [nothing], operations: [CONNECT]}
  validations:
    - expression: "true"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Audit]
  paramRef: {name: coordinator, namespace: shardctl-system, parameterNotFoundAction: Allow}
{{- end }}
