{{/* Templates for webhook.enabled. Each takes the root context, unless it says otherwise. */}}

{{/* The Deployment, its Service, and the webhook configurations. */}}
{{- define "shardctl.webhook" }}
{{- $args := list "webhook" .Values.target (print "--operator=" .Values.operator) (print "--service=" .Release.Name) "--listen=:9443" }}
{{- $volumes := list }}
{{- $mounts := list }}
{{- with .Values.webhook.certificateSecret }}
{{- $volumes = list (dict "name" "shardctl-certificate" "secret" (dict "secretName" .)) }}
{{- /* With a subPath, the kubelet would not update the files when the certificate is renewed. */}}
{{- $mounts = list (dict "name" "shardctl-certificate" "mountPath" "/var/run/shardctl-certificate" "readOnly" true) }}
{{- $args = append $args (print "--cert-dir=" (first $mounts).mountPath) }}
{{- end }}
{{- $container := include "shardctl.container" (dict "root" . "args" $args "ports" (include "shardctl.ports" . | fromYaml) "noLease" true) | fromYaml }}
{{- $_ := set $container "ports" (append $container.ports (dict "name" "webhook" "containerPort" 9443)) }}
{{- $_ := set $container "volumeMounts" (concat $container.volumeMounts $mounts) }}
{{- /* The Service goes on sending connections to a pod for a moment after the pod is deleted. */}}
{{- $_ := set $container "lifecycle" (dict "preStop" (dict "exec" (dict "command" (list "sleep" "5")))) }}
{{- $pod := dict "containers" (list $container) "volumes" $volumes }}
{{- include "shardctl.workload" (dict "root" . "name" .Release.Name "pod" $pod "graceSeconds" 30 "redundant" true) }}
---
apiVersion: v1
kind: Service
{{ include "shardctl.metadata" (dict "root" . "name" .Release.Name "namespace" .Release.Namespace) }}
spec:
  selector: {{- include "shardctl.selectorLabels" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhook}
{{- /*
The pods fill these in. The release creates them so that an uninstall deletes them, and leaves out the field `webhooks`
so that an upgrade does not touch it.
*/}}
{{- range list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}
{{ include "shardctl.metadata" (dict "root" $ "name" (print $.Values.operator ".shardctl.io")) }}
{{- end }}
{{- end }}

{{/*
The rules that do nothing but read, as a JSON list. Takes the rules. A rule that also writes is for a shard's children,
such as Secrets, which the webhook has no need to read in every namespace.
*/}}
{{- define "shardctl.rulesThatOnlyRead" }}
{{- $rules := list }}
{{- range . }}{{ if not (without .verbs "get" "list" "watch") }}{{ $rules = append $rules . }}{{ end }}{{ end }}
{{- include "shardctl.readRules" $rules }}
{{- end }}

{{/* The release's roles, as a JSON list of the arguments of shardctl.grant. Each name is only a suffix. */}}
{{- define "shardctl.webhookRoles" }}
{{- $rbac := .Values.rbac }}
{{- $cluster := include "shardctl.rulesThatOnlyRead" (concat ($rbac.rules | default list) ($rbac.clusterRules | default list)) | fromJsonArray }}
{{- /* Without `create`, a pod that outlives an uninstall cannot bring the configurations back and block the kind. */}}
{{- $cluster = append $cluster (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations" "validatingwebhookconfigurations") "resourceNames" (list (print .Values.operator ".shardctl.io")) "verbs" (list "get" "patch")) }}
{{- range .Values.kinds }}
{{- $cluster = append $cluster (dict "apiGroups" (list (.group | default "")) "resources" (list .plural) "verbs" (list "get" "list")) }}
{{- $crd := printf "%s.%s" .plural (.group | default "") | trimSuffix "." }}
{{- $cluster = append $cluster (dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "resourceNames" (list $crd) "verbs" (list "get" "patch")) }}
{{- end }}
{{- $home := include "shardctl.rulesThatOnlyRead" $rbac.homeRules | fromJsonArray }}
{{- if not .Values.webhook.certificateSecret }}
{{- $home = append $home (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list (print .Values.operator "-webhook-tls")) "verbs" (list "get" "create" "patch")) }}
{{- end }}
{{- $grants := list (dict "name" "" "rules" $cluster) (dict "name" ":home" "namespace" .Release.Namespace "rules" $home) }}
{{- range $rbac.otherNamespaces }}
{{- $grants = append $grants (dict "name" ":other" "namespace" .namespace "rules" (include "shardctl.rulesThatOnlyRead" .rules | fromJsonArray)) }}
{{- end }}
{{- toJson $grants }}
{{- end }}

{{/* A JSON list of error messages about the webhook's values. */}}
{{- define "shardctl.webhookMistakes" }}
{{- $mistakes := list }}
{{- if include "shardctl.runsWebhookCommand" . }}
{{- if include "shardctl.isGateway" . }}
{{- $mistakes = append $mistakes "webhook.enabled is for an operator that is built on shardctl. For a vendor's image, set gateway.webhookOnly instead." }}
{{- end }}
{{- if not (regexMatch "^[a-z][-a-z0-9]*$" .Release.Name) }}
{{- $mistakes = append $mistakes (printf "%q cannot name the webhook's Service. Give the release a name that starts with a letter and has no dot." .Release.Name) }}
{{- end }}
{{- range $key, $port := pick .Values.ports "metrics" "health" }}
{{- if eq (int $port) 9443 }}
{{- $mistakes = append $mistakes (printf "The webhook listens on port 9443. Set ports.%s to another port." $key) }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $mistakes }}
{{- end }}
