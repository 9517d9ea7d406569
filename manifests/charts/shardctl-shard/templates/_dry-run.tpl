{{/* Templates for gateway.dryRun. */}}

{{/* A label selector as kubectl's -l takes it. Takes the selector. */}}
{{- define "shardctl.selectorText" }}
{{- $terms := list }}
{{- range $key, $value := .matchLabels }}{{ $terms = append $terms (print $key "=" $value) }}{{ end }}
{{- range .matchExpressions }}
{{- if has .operator (list "In" "NotIn") }}
{{- $terms = append $terms (printf "%s %s (%s)" .key (lower .operator) (join "," .values)) }}
{{- else }}
{{- $terms = append $terms (print (ternary "" "!" (eq .operator "Exists")) .key) }}
{{- end }}
{{- end }}
{{- join "," $terms }}
{{- end }}

{{/* A dry run has no Shard to read its scope from. This is a JSON list of flags. Takes the values under `shard`. */}}
{{- define "shardctl.scopeFlags" }}
{{- $flags := list }}
{{- with .namespaces }}{{ $flags = append $flags (print "--namespaces=" (join "," (uniq .))) }}{{ end }}
{{- with .namespaceSelector }}{{ $flags = append $flags (print "--namespace-selector=" (include "shardctl.selectorText" .)) }}{{ end }}
{{- with .selector }}{{ $flags = append $flags (print "--selector=" (include "shardctl.selectorText" .)) }}{{ end }}
{{- /* The kubelet expands $(NAME) in an argument, and reads $$ as $. */}}
{{- with .fieldSelector }}{{ $flags = append $flags (print "--field-selector=" (replace "$" "$$" .)) }}{{ end }}
{{- $flags = $flags | default (list "--all") }}
{{- range $key := list "priority" "percent" "partitions" }}{{ $flags = append $flags (printf "--%s=%d" $key (int (get $ $key))) }}{{ end }}
{{- toJson (append $flags (print "--hash-by=" (.hashBy | default "Name" | lower))) }}
{{- end }}

{{/* The ServiceAccount and the Job. Takes root, args and annotations. */}}
{{- define "shardctl.dryRun" }}
{{- $root := .root }}
{{- $timeout := int ($root.Values.gateway.dryRunTimeout | default 120) }}
{{- $folder := "/var/run/shardctl-report" }}
{{- $args := concat .args (list "--dry-run" (print "--timeout=" $timeout) (print "--report-dir=" $folder)) (include "shardctl.scopeFlags" $root.Values.shard | fromJsonArray) }}
{{- $pod := include "shardctl.gatewayPod" (dict "root" $root "args" $args) | fromYaml }}
{{- $mount := dict "name" "shardctl-report" "mountPath" $folder }}

{{- $gateway := first $pod.initContainers }}
{{- $_ := set $gateway "volumeMounts" (append $gateway.volumeMounts $mount) }}
{{- /* As a sidecar, the operator is stopped once the report is printed. A probe that failed would hold the report back. */}}
{{- $operator := omit (first $pod.containers) "startupProbe" "livenessProbe" "readinessProbe" }}
{{- $_ := set $operator "restartPolicy" "Always" }}
{{- $report := pick $gateway "image" "imagePullPolicy" "securityContext" "resources" }}
{{- $_ := set $report "name" "report" }}
{{- $_ := set $report "command" (list "python" "-c" ($root.Files.Get "files/print-report.py") $folder (toString (add $timeout 60))) }}
{{- $_ := set $report "volumeMounts" (list $mount) }}

{{- $_ := set $pod "initContainers" (list $gateway $operator) }}
{{- $_ := set $pod "containers" (list $report) }}
{{- $_ := set $pod "volumes" (append $pod.volumes (dict "name" "shardctl-report" "emptyDir" dict)) }}
{{- $_ := set $pod "restartPolicy" "Never" }}
{{- /*
If a sidecar never starts, neither does the report. The pod's deadline then fails the Job and keeps the logs. The Job's
own deadline deletes the pod, so it comes later, and is for a pod that is never scheduled.
*/}}
{{- $_ := set $pod "activeDeadlineSeconds" (add $timeout 240) }}
{{- $annotations := merge (dict "kubectl.kubernetes.io/default-container" "report") .annotations }}
{{- include "shardctl.serviceAccount" (dict "root" $root "name" $root.Release.Name) }}
---
apiVersion: batch/v1
kind: Job
{{ include "shardctl.metadata" (dict "root" $root "name" $root.Release.Name "namespace" $root.Release.Namespace) }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: {{ add $timeout 420 }}
  template: {{- include "shardctl.podTemplate" (dict "root" $root "name" $root.Release.Name "pod" $pod "graceSeconds" 15 "annotations" $annotations) | nindent 4 }}
{{- end }}
