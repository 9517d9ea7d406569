{{/* The rules that shardctl needs for one entry of `kinds`. */}}
{{- define "shardctl.primaryRules" -}}
{{- $group := .group | default "" | quote -}}
- {apiGroups: [{{ $group }}], resources: [{{ quote .plural }}], verbs: [get, list, watch, patch]}
- {apiGroups: [{{ $group }}], resources: ["{{ .plural }}/status"], verbs: [patch]}
{{- /* The admission plugin OwnerReferencesPermissionEnforcement requires this to set blockOwnerDeletion on a child. */}}
- {apiGroups: [{{ $group }}], resources: ["{{ .plural }}/finalizers"], verbs: [update]}
{{- end }}

{{/* The part of some rules that only reads, as a JSON list. Takes the rules. */}}
{{- define "shardctl.readRules" }}
{{- $rules := list }}
{{- range $rule := . }}
{{- /* On a subresource such as pods/exec or services/proxy, `get` does more than read, and `*` includes those. */}}
{{- $resources := list }}
{{- range .resources }}{{ if or (not (contains "/" .)) (hasSuffix "/status" .) }}{{ $resources = append $resources . }}{{ end }}{{ end }}
{{- $groups := .apiGroups | default list }}
{{- $includesExec := and (has "*" $resources) (or (has "" $groups) (has "*" $groups)) }}
{{- $verbs := list }}
{{- range ternary (list "list" "watch") (list "get" "list" "watch") $includesExec }}
{{- if or (has . $rule.verbs) (has "*" $rule.verbs) }}{{ $verbs = append $verbs . }}{{ end }}
{{- end }}
{{- if and $resources $verbs }}
{{- $rules = append $rules (merge (dict "resources" $resources "verbs" $verbs) (pick . "apiGroups" "resourceNames")) }}
{{- end }}
{{- end }}
{{- toJson $rules }}
{{- end }}

{{- /* The name of a namespace or a release cannot contain a colon, so these names are unique to the release. */}}
{{- $prefix := printf "shardctl:%s:%s" .Release.Namespace .Release.Name }}
{{- if include "shardctl.runsWebhookCommand" . }}
{{- range include "shardctl.webhookRoles" . | fromJsonArray }}
{{- if .rules }}{{ include "shardctl.grant" (merge (dict "root" $ "account" $.Release.Name "name" (print $prefix .name)) .) }}{{ end }}
{{- end }}
{{- else }}
{{- $serves := include "shardctl.servesShard" . }}
{{- $webhook := include "shardctl.isWebhook" . }}
{{- /* A gateway's webhook release has the permissions of a shard that has no limit on its scope. */}}
{{- $shard := ternary .Values.shard dict (empty $webhook) }}
{{- $events := dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create" "patch") }}
{{- $inScope := list $events }}
{{- $cluster := list }}
{{- if not $webhook }}
{{- $cluster = append $cluster (dict "apiGroups" (list "shardctl.io") "resources" (list "shards") "verbs" (list "get" "list" "watch")) }}
{{- end }}
{{- /* A gateway that persists nothing must tell a CRD from an aggregated API, whose server may ignore a dry run. */}}
{{- if not $serves }}
{{- $cluster = append $cluster (dict "apiGroups" (list "apiregistration.k8s.io") "resources" (list "apiservices") "verbs" (list "get")) }}
{{- end }}
{{- /* The coordinator finds the namespaces that a Shard selects. A dry run has no Shard, so it finds them itself. */}}
{{- if and (include "shardctl.isDryRun" .) $shard.namespaceSelector }}
{{- $cluster = append $cluster (dict "apiGroups" (list "") "resources" (list "namespaces") "verbs" (list "get" "list" "watch")) }}
{{- end }}
{{- $eventsInDefault := false }}
{{- range .Values.kinds }}
{{- $rules := include "shardctl.primaryRules" . | fromYamlArray }}
{{- if not .clusterScoped }}
{{- $inScope = concat $inScope $rules }}
{{- else if or $shard.selector .selector (not (or $shard.namespaces $shard.namespaceSelector)) }}
{{- $cluster = concat $cluster $rules }}
{{- $eventsInDefault = true }}
{{- else }}
{{- /* A shard that selects namespaces and has no label selector gets no cluster-scoped objects. It only lists them, to find its old claims. */}}
{{- $cluster = append $cluster (set (first $rules) "verbs" (list "list")) }}
{{- end }}
{{- end }}
{{- $inScope = concat $inScope (.Values.rbac.rules | default list) }}
{{- $cluster = concat $cluster (.Values.rbac.clusterRules | default list) }}

{{- $grants := list }}
{{- /*
The coordinator keeps Roles and RoleBindings that have these labels while their namespace is being deleted. Those in the
release's namespace do not get the labels, because the pod that would use them is deleted with that namespace.
*/}}
{{- $keepLabels := dict "shardctl.io/operator" .Values.operator "shardctl.io/shard" (include "shardctl.shardName" .) }}
{{- if not $serves }}{{ $keepLabels = dict }}{{ end }}
{{- if $shard.namespaces }}
{{- range uniq $shard.namespaces }}
{{- $grants = append $grants (dict "name" $prefix "namespace" . "rules" $inScope "labels" (ternary dict $keepLabels (eq . $.Release.Namespace))) }}
{{- end }}
{{- if $eventsInDefault }}
{{- $grants = append $grants (dict "name" (print $prefix ":events") "namespace" "default" "rules" (list $events)) }}
{{- end }}
{{- else }}
{{- $cluster = concat $cluster $inScope }}
{{- end }}
{{- $grants = append $grants (dict "name" $prefix "rules" $cluster) }}
{{- $releaseRules := .Values.rbac.homeRules | default list }}
{{- /* When an operator behind a gateway lists a kind that is not in `kinds`, the gateway includes the release's namespace. */}}
{{- if and (include "shardctl.isGateway" .) $shard.namespaces }}
{{- $releaseRules = concat $releaseRules (.Values.rbac.rules | default list) }}
{{- end }}
{{- with $releaseRules }}
{{- $grants = append $grants (dict "name" (print $prefix ":home") "namespace" $.Release.Namespace "rules" .) }}
{{- end }}

{{- /* Without shard.namespaces, the release may already read every namespace. */}}
{{- if and $shard.namespaces .Values.readNamespaces }}
{{- $rules := .Values.rbac.rules | default list }}
{{- /* Binding a ClusterRole would grant its writes too, so its rules are copied. */}}
{{- range .Values.rbac.clusterRoles }}
{{- $rules = concat $rules ((lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" .).rules | default list) }}
{{- end }}
{{- range $namespace := uniq .Values.readNamespaces }}
{{- with include "shardctl.readRules" $rules | fromJsonArray }}
{{- $grants = append $grants (dict "name" (print $prefix ":read") "namespace" $namespace "rules" .) }}
{{- end }}
{{- end }}
{{- end }}

{{- range $other := .Values.rbac.otherNamespaces }}
{{- with .rules }}
{{- $grants = append $grants (dict "name" (print $prefix ":other") "namespace" $other.namespace "rules" .) }}
{{- end }}
{{- range $kind, $roles := dict "Role" .roles "ClusterRole" .clusterRoles }}
{{- range uniq ($roles | default list) }}
{{- include "shardctl.binding" (dict "root" $ "name" (printf "%s:other:%s:%s" $prefix (lower $kind) .) "namespace" $other.namespace "account" $.Release.Name "roleKind" $kind "role" .) }}
{{- end }}
{{- end }}
{{- end }}

{{- if $serves }}
{{- $names := list }}
{{- range until (int $shard.partitions) }}
{{- $names = append $names (printf "%s.%d" (include "shardctl.shardObject" $) .) }}
{{- end }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" $names "verbs" (list "get" "list" "watch" "create" "patch") }}
{{- $grants = append $grants (dict "name" (print $prefix ":leases") "namespace" "shardctl-system" "rules" (list $leases)) }}
{{- end }}

{{- range $grants }}
{{- include "shardctl.grant" (set (set . "root" $) "account" $.Release.Name) }}
{{- end }}

{{- /* Without shard.namespaces, each ClusterRole gets one ClusterRoleBinding. The empty namespace stands for that. */}}
{{- $namespaces := list "" }}
{{- with $shard.namespaces }}{{ $namespaces = append . $.Release.Namespace | uniq }}{{ end }}
{{- range $role := uniq (.Values.rbac.clusterRoles | default list) }}
{{- range $namespaces }}
{{- $binding := dict "root" $ "name" (print $prefix ":role:" $role) "namespace" . "account" $.Release.Name "roleKind" "ClusterRole" "role" $role }}
{{- if not (has . (list "" $.Release.Namespace)) }}{{ $_ := set $binding "labels" $keepLabels }}{{ end }}
{{- include "shardctl.binding" $binding }}
{{- end }}
{{- end }}
{{- end }}
