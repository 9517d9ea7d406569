{{- /*
When the last policy that has Leases as its parameters is deleted, the API server stops its informer for Leases, and does
not start it again until it restarts. A fence that is installed later would then see stale Leases, and refuse the writes
of their current holders. This policy prevents that: it is kept on uninstall, and it matches no request.
*/}}
{{- if and .Values.fence.enabled (include "shardctl.servesShard" .) }}
{{- $name := printf "anchor.%s.%s.fence.shardctl.io" .Release.Name .Release.Namespace }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $metadata := include "shardctl.metadata" (dict "root" . "name" $name "labels" (dict "shardctl.io/fence" "anchor") "annotations" $keep) }}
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
