{{- include "shardctl.workload" (dict "root" . "name" "shardctl-coordinator" "args" (list "coordinator") "graceSeconds" 30) }}
