{{/* What an instance needs on one entry of `kinds`. */}}
{{- define "shardctl.primaryRules" -}}
{{- $group := .group | default "" | quote -}}
- {apiGroups: [{{ $group }}], resources: [{{ quote .plural }}], verbs: [get, list, watch, patch]}
- {apiGroups: [{{ $group }}], resources: ["{{ .plural }}/status"], verbs: [patch]}
{{- /* Some clusters ask for this before a child's ownerReference may block its parent's deletion. */}}
- {apiGroups: [{{ $group }}], resources: ["{{ .plural }}/finalizers"], verbs: [update]}
{{- end }}

{{- $shard := .Values.shard }}
{{- $events := dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create" "patch") }}
{{- $inScope := list $events }}
{{- $cluster := list (dict "apiGroups" (list "shardctl.io") "resources" (list "shards") "verbs" (list "get" "list" "watch")) }}
{{- $eventsInDefault := false }}
{{- range .Values.kinds }}
{{- $rules := include "shardctl.primaryRules" . | fromYamlArray }}
{{- if not .clusterScoped }}
{{- $inScope = concat $inScope $rules }}
{{- else if or $shard.selector .selector (not (or $shard.namespaces $shard.namespaceSelector)) }}
{{- $cluster = concat $cluster $rules }}
{{- $eventsInDefault = true }}
{{- else }}
{{- /* With namespaces and no label selector the shard takes none of these. It only looks for old claims. */}}
{{- $cluster = append $cluster (set (first $rules) "verbs" (list "list")) }}
{{- end }}
{{- end }}
{{- $inScope = concat $inScope (.Values.rbac.rules | default list) }}
{{- $cluster = concat $cluster (.Values.rbac.clusterRules | default list) }}

{{- /* A colon is in no namespace's or release's name, so two releases never share one of these names. */}}
{{- $prefix := printf "shardctl:%s:%s" .Release.Namespace .Release.Name }}
{{- $grants := list }}
{{- /* The coordinator keeps what has these labels while its namespace is being deleted. At home, the pod goes too. */}}
{{- $kept := dict "shardctl.io/operator" .Values.operator "shardctl.io/shard" (include "shardctl.shardName" .) }}
{{- if $shard.namespaces }}
{{- range uniq $shard.namespaces }}
{{- $grants = append $grants (dict "name" $prefix "namespace" . "rules" $inScope "labels" (ternary dict $kept (eq . $.Release.Namespace))) }}
{{- end }}
{{- if $eventsInDefault }}
{{- $grants = append $grants (dict "name" (print $prefix ":events") "namespace" "default" "rules" (list $events)) }}
{{- end }}
{{- else }}
{{- $cluster = concat $cluster $inScope }}
{{- end }}
{{- $grants = append $grants (dict "name" $prefix "rules" $cluster) }}
{{- $home := .Values.rbac.homeRules | default list }}
{{- /* Behind a gateway, a list of a kind that is not primary takes in the home namespace. */}}
{{- if and (include "shardctl.isGateway" .) $shard.namespaces }}
{{- $home = concat $home (.Values.rbac.rules | default list) }}
{{- end }}
{{- with $home }}
{{- $grants = append $grants (dict "name" (print $prefix ":home") "namespace" $.Release.Namespace "rules" .) }}
{{- end }}

{{- $names := list }}
{{- range until (int $shard.partitions) }}
{{- $names = append $names (printf "%s.%d" (include "shardctl.shardObject" $) .) }}
{{- end }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" $names "verbs" (list "get" "list" "watch" "create" "patch") }}
{{- $grants = append $grants (dict "name" (print $prefix ":leases") "namespace" "shardctl-system" "rules" (list $leases)) }}

{{- range $grants }}
{{- include "shardctl.grant" (set (set . "root" $) "account" $.Release.Name) }}
{{- end }}

{{- /* With no list of namespaces, one binding holds everywhere. */}}
{{- $places := list "" }}
{{- with $shard.namespaces }}{{ $places = append . $.Release.Namespace | uniq }}{{ end }}
{{- range $role := uniq (.Values.rbac.clusterRoles | default list) }}
{{- range $places }}
{{- $binding := dict "root" $ "name" (print $prefix ":role:" $role) "namespace" . "account" $.Release.Name "roleKind" "ClusterRole" "role" $role }}
{{- if not (has . (list "" $.Release.Namespace)) }}{{ $_ := set $binding "labels" $kept }}{{ end }}
{{- include "shardctl.binding" $binding }}
{{- end }}
{{- end }}
