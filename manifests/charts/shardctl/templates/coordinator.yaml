{{- $container := include "shardctl.container" (dict "root" . "args" (list "coordinator") "ports" .Values.ports) | fromYaml }}
{{- $pod := dict "containers" (list $container) }}
{{- include "shardctl.workload" (dict "root" . "name" "shardctl-coordinator" "pod" $pod "graceSeconds" 30) }}
