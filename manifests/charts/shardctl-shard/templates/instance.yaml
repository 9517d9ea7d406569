{{- /* No scope is among the arguments. The instance follows its Shard, so a change of scope restarts no pod. */}}
{{- $args := list "run" .Values.target
  (print "--operator=" .Values.operator)
  (print "--shard=" (include "shardctl.shardName" .))
  (print "--workers=" (int .Values.workers))
  (print "--drain-timeout=" (int .Values.drainTimeout))
}}
{{- /* After the drain come the handover hooks, and the freeing of the Leases. */}}
{{- $grace := add (int .Values.drainTimeout) 10 }}
{{- include "shardctl.workload" (dict "root" . "name" .Release.Name "args" $args "graceSeconds" $grace) }}
