{{- /* No scope is among the arguments. The instance follows its Shard, so a change of scope restarts no pod. */}}
{{- $args := list
  (print "--operator=" .Values.operator)
  (print "--shard=" (include "shardctl.shardName" .))
  (print "--drain-timeout=" (int .Values.drainTimeout))
}}
{{- /* After the drain come the handover hooks, and the freeing of the Leases. */}}
{{- $grace := add (int .Values.drainTimeout) 10 }}
{{- $pod := dict }}
{{- if include "shardctl.isGateway" . }}
{{- $pod = include "shardctl.gatewayPod" (dict "root" . "args" $args) | fromYaml }}
{{- /* A sidecar is told to stop only once the operator has. */}}
{{- $grace = add $grace 30 }}
{{- else }}
{{- $args = concat (list "run" .Values.target) $args (list (print "--workers=" (int .Values.workers))) }}
{{- $ports := include "shardctl.ports" . | fromYaml }}
{{- $pod = dict "containers" (list (include "shardctl.container" (dict "root" . "args" $args "ports" $ports) | fromYaml)) }}
{{- end }}
{{- include "shardctl.workload" (dict "root" . "name" .Release.Name "pod" $pod "graceSeconds" $grace) }}
