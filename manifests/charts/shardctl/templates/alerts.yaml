{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "shardctl.metadata" (dict "root" . "name" "shardctl" "namespace" .Release.Namespace "labels" .Values.alerts.labels) }}
spec:
  groups:
    - name: shardctl
      rules:
        {{- range $problem, $alert := .Files.Get "files/alerts.yaml" | fromYaml }}
        - alert: Shardctl{{ $problem }}
          expr: max by (operator, shard) (shardctl_problems{problem="{{ $problem }}"}) > 0
          for: {{ $.Values.alerts.for | quote }}
          labels: {severity: {{ $alert.severity }}}
          annotations: {{- omit $alert "severity" | toYaml | nindent 12 }}
        {{- end }}
        {{- /* Only the leading coordinator exports shardctl_problems, so without a leader none of the alerts above can fire. */}}
        - alert: ShardctlNoCoordinator
          expr: absent(leader_election_master_status{name="coordinator"} == 1)
          for: {{ .Values.alerts.for | quote }}
          labels: {severity: critical}
          annotations:
            summary: No shardctl coordinator is the leader, so problems are neither repaired nor reported.
            description: >-
              Check the pods of the Deployment shardctl-coordinator in {{ .Release.Namespace }}.
              If they are healthy, Prometheus is not scraping them: see podMonitor in the chart's values.
{{- end }}
