{{- $args := list "coordinator" }}
{{- if not (include "shardctl.keepsRights" .) }}{{ $args = append $args "--no-keep-rights" }}{{ end }}
{{- $container := include "shardctl.container" (dict "root" . "args" $args "ports" .Values.ports) | fromYaml }}
{{- $pod := dict "containers" (list $container) }}
{{- include "shardctl.workload" (dict "root" . "name" "shardctl-coordinator" "pod" $pod "graceSeconds" 30) }}
