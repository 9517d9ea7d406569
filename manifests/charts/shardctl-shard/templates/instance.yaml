{{- $args := list (print "--operator=" .Values.operator) }}
{{- $workload := dict "root" . "name" .Release.Name "annotations" dict }}
{{- if include "shardctl.isWebhook" . }}
{{- $args = append $args "--webhook-only" }}
{{- /* A vendor's Service often selects the same label keys as the chart does, so these pods are selected by another. */}}
{{- $selector := dict "shardctl.io/webhook" .Release.Name }}
{{- $_ := set $workload "selector" $selector }}
{{- $_ := set $workload "labels" (merge dict $selector (.Values.gateway.serviceSelector | default dict)) }}
{{- else }}
{{- /* The scope is not in the arguments. The pods read it from the Shard, so a change of scope restarts no pod. */}}
{{- $args = concat $args (list (print "--shard=" (include "shardctl.shardName" .)) (print "--drain-timeout=" (int .Values.drainTimeout))) }}
{{- range uniq (.Values.readNamespaces | default list) }}{{ $args = append $args (print "--read-namespace=" .) }}{{ end }}
{{- end }}
{{- if and (include "shardctl.servesShard" .) (float64 .Values.qps) }}
{{- $args = append $args (print "--qps=" (float64 .Values.qps)) }}
{{- with .Values.burst }}{{ $args = append $args (print "--burst=" (int .)) }}{{ end }}
{{- end }}
{{- with (.Values.gateway).configMaps }}
{{- /* Most operators read their configuration once, so a change to it replaces the pods. */}}
{{- $_ := set $workload.annotations "shardctl.io/config-maps" (toJson . | sha256sum) }}
{{- end }}

{{- /* The extra time is for the handover hooks and for giving up the Leases, which follow the drain. */}}
{{- $grace := add (int .Values.drainTimeout) 10 }}
{{- if include "shardctl.runsWebhookCommand" . }}
{{- include "shardctl.webhook" . }}
{{- else if not (include "shardctl.isGateway" .) }}
{{- $args = concat (list "run" .Values.target) $args (list (print "--workers=" (int .Values.workers))) }}
{{- $ports := include "shardctl.ports" . | fromYaml }}
{{- $pod := dict "containers" (list (include "shardctl.container" (dict "root" . "args" $args "ports" $ports) | fromYaml)) }}
{{- include "shardctl.workload" (set (set $workload "pod" $pod) "graceSeconds" $grace) }}
{{- else if include "shardctl.isDryRun" . }}
{{- include "shardctl.dryRun" (set $workload "args" $args) }}
{{- else }}
{{- $pod := include "shardctl.gatewayPod" (dict "root" . "args" $args) | fromYaml }}
{{- /* The kubelet sends SIGTERM to a sidecar only after the operator's container has exited. */}}
{{- include "shardctl.workload" (set (set $workload "pod" $pod) "graceSeconds" (add $grace 30)) }}
{{- end }}
