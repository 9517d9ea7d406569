{{- /*
The platform chart creates the level shardctl-leases. The API server ignores a FlowSchema whose level does not exist, so
the second one applies where that chart is older or is not used.
*/}}
{{- if and (include "shardctl.servesShard" .) (include "shardctl.hasFlowControl" .) }}
{{- range $index, $level := list "shardctl-leases" "workload-high" }}
{{- $name := printf "%s.%s.%s.shardctl.io" $.Release.Name $.Release.Namespace (ternary "leases" "leases-fallback" (eq $index 0)) }}
{{- include "shardctl.leaseFlowSchema" (dict "root" $ "name" $name "account" $.Release.Name "level" $level "precedence" (add 100 $index)) }}
{{- end }}
{{- end }}
