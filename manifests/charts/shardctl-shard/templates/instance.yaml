{{- /* The scope is not in the arguments. The pods read it from the Shard, so a change of scope restarts no pod. */}}
{{- $args := list
  (print "--operator=" .Values.operator)
  (print "--shard=" (include "shardctl.shardName" .))
  (print "--drain-timeout=" (int .Values.drainTimeout))
}}
{{- /* The extra time is for the handover hooks and for giving up the Leases, which follow the drain. */}}
{{- $grace := add (int .Values.drainTimeout) 10 }}
{{- $pod := dict }}
{{- if include "shardctl.isGateway" . }}
{{- $pod = include "shardctl.gatewayPod" (dict "root" . "args" $args) | fromYaml }}
{{- /* The kubelet sends SIGTERM to a sidecar only after the operator's container has exited. */}}
{{- $grace = add $grace 30 }}
{{- else }}
{{- $args = concat (list "run" .Values.target) $args (list (print "--workers=" (int .Values.workers))) }}
{{- $ports := include "shardctl.ports" . | fromYaml }}
{{- $pod = dict "containers" (list (include "shardctl.container" (dict "root" . "args" $args "ports" $ports) | fromYaml)) }}
{{- end }}
{{- include "shardctl.workload" (dict "root" . "name" .Release.Name "pod" $pod "graceSeconds" $grace) }}
