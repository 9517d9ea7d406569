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
        {{- /* Only the leader exports problems, so with none every alert above falls silent. */}}
        - alert: ShardctlNoCoordinator
          expr: absent(leader_election_master_status{name="coordinator"} == 1)
          for: {{ .Values.alerts.for | quote }}
          labels: {severity: critical}
          annotations:
            summary: No shardctl coordinator leads, so problems are neither repaired nor reported.
            description: >-
              Look at the pods of the Deployment shardctl-coordinator in {{ .Release.Namespace }}.
              If they are well, Prometheus does not scrape them: see podMonitor in the chart's values.
{{- end }}
