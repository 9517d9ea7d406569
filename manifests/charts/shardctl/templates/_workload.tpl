{{/*
Templates for both the coordinator and a shard's pods. Both charts have this file, and a test keeps the copies equal.
A template that "takes root and name" is given a dict with those keys, where root is the chart's root context.
*/}}

{{- define "shardctl.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "shardctl.labels" -}}
{{ include "shardctl.selectorLabels" . }}
{{- with .Values.image.tag | default .Chart.AppVersion | trunc 63 | trimAll "-_." }}
app.kubernetes.io/version: {{ quote . }}
{{- end }}
app.kubernetes.io/part-of: shardctl
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_." | quote }}
{{- end }}

{{/* An object's metadata. Takes root, name, and optionally namespace, annotations and labels. */}}
{{- define "shardctl.metadata" -}}
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- merge (include "shardctl.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/*
A Role and its RoleBinding to a ServiceAccount, or with no namespace a ClusterRole and its ClusterRoleBinding.
Takes account, rules, and the arguments of shardctl.metadata.
*/}}
{{- define "shardctl.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "shardctl.metadata" . }}
rules: {{- toYaml .rules | nindent 2 }}
{{- include "shardctl.binding" (merge (dict "roleKind" $kind "role" .name) .) }}
{{- end }}

{{/* Binds a role to a ServiceAccount. Takes account, roleKind, role, and the arguments of shardctl.metadata. */}}
{{- define "shardctl.binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "ClusterRoleBinding" "RoleBinding" (empty .namespace) }}
{{ include "shardctl.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .roleKind }}
  name: {{ .role | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ .account | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/* An image's reference. Takes image, and tag: the default for an image with neither a tag nor a digest. */}}
{{- define "shardctl.image" -}}
{{ .image.repository }}
{{- with .image.tag | default (ternary .tag "" (empty .image.digest)) }}:{{ . }}{{ end }}
{{- with .image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* The fields that the values set in the spec of every pod of the release. Takes the root context. */}}
{{- define "shardctl.podSettings" }}
{{- $settings := dict }}
{{- with .Values.podSecurityContext }}{{ $_ := set $settings "securityContext" . }}{{ end }}
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
{{- with get $.Values $key }}{{ $_ := set $settings $key . }}{{ end }}
{{- end }}
{{- toYaml $settings }}
{{- end }}

{{/* The container that runs shardctl. Takes root, args, ports, and noLease for a command that holds no Lease. */}}
{{- define "shardctl.container" }}
{{- $values := .root.Values }}
{{- $env := dict "HOME" (dict "name" "HOME" "value" "/tmp") }}
{{- range $name, $field := dict "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace" }}
{{- $_ := set $env $name (dict "name" $name "valueFrom" (dict "fieldRef" (dict "fieldPath" $field))) }}
{{- end }}
{{- range $values.extraEnv }}{{ $_ := unset $env .name }}{{ end }}
{{- $ownEnv := list }}
{{- range $env }}{{ $ownEnv = append $ownEnv . }}{{ end }}
{{- $tmp := list (dict "name" "shardctl-tmp" "mountPath" "/tmp") }}
{{- range $values.extraVolumeMounts }}
{{- if eq .mountPath "/tmp" }}{{ $tmp = list }}{{ end }}
{{- end }}
name: shardctl
image: {{ include "shardctl.image" (dict "image" $values.image "tag" .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy | default "IfNotPresent" | quote }}
command: [shardctl]
args:
  {{- range .args }}
  - {{ toJson . }}
  {{- end }}
  {{- if not .noLease }}
  - "--lease-duration={{ int $values.leaseDuration }}"
  {{- end }}
  - "--metrics-address=:{{ int .ports.metrics }}"
  - "--health-address=:{{ int .ports.health }}"
  - "--log-level={{ $values.log.level }}"
  - "--log-format={{ $values.log.format }}"
  {{- range $values.extraArgs }}
  - {{ toJson . }}
  {{- end }}
env: {{ concat $ownEnv ($values.extraEnv | default list) | toJson }}
ports:
  - {name: metrics, containerPort: {{ int .ports.metrics }}}
  {{- if ne (int .ports.health) (int .ports.metrics) }}
  - {name: health, containerPort: {{ int .ports.health }}}
  {{- end }}
{{- range $key, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
{{- with get $values $key }}
{{ $key }}:
  httpGet: {path: {{ $path }}, port: {{ int $.ports.health }}}
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- range $key := list "resources" "securityContext" }}
{{- with get $values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
volumeMounts: {{ concat $tmp ($values.extraVolumeMounts | default list) | toJson }}
{{- end }}

{{/* The pods' ServiceAccount. Takes root and name. */}}
{{- define "shardctl.serviceAccount" }}
apiVersion: v1
kind: ServiceAccount
{{ include "shardctl.metadata" (dict "root" .root "name" .name "namespace" .root.Release.Namespace "annotations" .root.Values.serviceAccount.annotations) }}
{{- end }}

{{/*
The template of a Deployment's or a Job's pods. Takes root, name, graceSeconds, and pod: the containers, and any other
fields of the pod's spec. It may also take annotations, and labels, which win over the chart's own.
*/}}
{{- define "shardctl.podTemplate" }}
{{- $values := .root.Values }}
{{- $volumes := concat (list (dict "name" "shardctl-tmp" "emptyDir" dict)) (.pod.volumes | default list) ($values.extraVolumes | default list) }}
{{- $pod := include "shardctl.podSettings" .root | fromYaml }}
{{- range $key, $value := .pod }}{{ $_ := set $pod $key $value }}{{ end }}
{{- $_ := set $pod "volumes" $volumes }}
{{- /* The pods have no label with the chart's version, so that a change of that version alone restarts no pod. */}}
{{- $labels := merge (omit (include "shardctl.labels" .root | fromYaml) "helm.sh/chart") ($values.podLabels | default dict) }}
{{- range $key, $value := .labels }}{{ $_ := set $labels $key $value }}{{ end -}}
metadata:
  labels: {{- toYaml $labels | nindent 4 }}
  {{- with merge dict (.annotations | default dict) ($values.podAnnotations | default dict) }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ .name | quote }}
  terminationGracePeriodSeconds: {{ .graceSeconds }}
  {{- toYaml $pod | nindent 2 }}
{{- end }}

{{/*
The ServiceAccount, the Deployment, and the optional PodDisruptionBudget and PodMonitor. Takes the arguments of
shardctl.podTemplate, and optionally selector: labels that select the pods in place of the chart's own. With
redundant, there are two replicas and a PodDisruptionBudget, unless the values say otherwise.
*/}}
{{- define "shardctl.workload" }}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $own := dict "root" $root "name" .name "namespace" $root.Release.Namespace }}
{{- $selector := .selector | default (include "shardctl.selectorLabels" $root | fromYaml) }}
{{- $metricsPort := (first (first (.pod.initContainers | default .pod.containers)).ports).name }}
{{- $redundant := not (empty .redundant) }}
{{- include "shardctl.serviceAccount" . }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "shardctl.metadata" $own }}
spec:
  replicas: {{ int (ternary $values.replicas (ternary 2 1 $redundant) (hasKey $values "replicas")) }}
  {{- /* The new pod must be ready before the old one gives up its Leases. */}}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template: {{- include "shardctl.podTemplate" . | nindent 4 }}
{{- if dig "enabled" $redundant $values.podDisruptionBudget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "shardctl.metadata" $own }}
spec:
  maxUnavailable: {{ toJson $values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
{{- if $values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "shardctl.metadata" (merge (dict "labels" $values.podMonitor.labels) $own) }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ $metricsPort }}
      interval: {{ $values.podMonitor.interval | quote }}
{{- end }}
{{- end }}

{{/*
Whether Lease requests get a priority level of their own: "true" or nothing. Takes the root context.
After `helm upgrade --reuse-values` from an older chart, the value is missing, which counts as on. The API is from
Kubernetes 1.29. Without a cluster, a Helm that was built with no version of Kubernetes assumes v1.20.0.
*/}}
{{- define "shardctl.hasFlowControl" }}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- if and (ne (toString (.Values.flowControl).enabled) "false") (or (semverCompare ">=1.29.0-0" $version) (eq $version "v1.20.0")) }}true{{ end }}
{{- end }}

{{/* Sends a ServiceAccount's requests for shardctl's Leases to a priority level. Takes root, name, account, level and precedence. */}}
{{- define "shardctl.leaseFlowSchema" }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "shardctl.metadata" . }}
spec:
  matchingPrecedence: {{ .precedence }}
  priorityLevelConfiguration: {name: {{ .level }}}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ quote .account }}, namespace: {{ quote .root.Release.Namespace }}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [shardctl-system], verbs: ["*"]}
{{- end }}

{{/* Fails with all the error messages at once, if there are any. Takes a list of messages. */}}
{{- define "shardctl.refuse" }}
{{- if . }}{{ fail (printf "\n- %s" (join "\n- " .)) }}{{ end }}
{{- end }}
