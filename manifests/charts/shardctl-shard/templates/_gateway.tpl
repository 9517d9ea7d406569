{{/* Templates for an unchanged operator that runs with `shardctl gateway` as its sidecar. */}}

{{/* A gateway shares the pod's network with the operator, so its defaults avoid the ports that operators often use. */}}
{{- define "shardctl.ports" }}
{{- $ports := dict "metrics" 8080 "health" 8081 }}
{{- if include "shardctl.isGateway" . }}{{ $ports = dict "metrics" 18080 "health" 18081 "gateway" 18443 }}{{ end }}
{{- toYaml (merge dict (.Values.ports | default dict) $ports) }}
{{- end }}

{{- define "shardctl.accountFolder" }}/var/run/secrets/kubernetes.io/serviceaccount{{ end }}

{{/* The name of the release's own ConfigMap or Secret that replaces a vendor's. Takes root and name. */}}
{{- define "shardctl.replacementName" }}{{ .root.Release.Name }}.{{ .name }}{{ end }}

{{/* The values under `gateway` as JSON, with the references to replaced ConfigMaps and Secrets changed. */}}
{{- define "shardctl.gatewayValues" }}
{{- $gateway := deepCopy .Values.gateway }}
{{- $references := list }}
{{- range $gateway.env }}{{ $references = append $references (.valueFrom).configMapKeyRef }}{{ end }}
{{- range $gateway.envFrom }}{{ $references = append $references .configMapRef }}{{ end }}
{{- range $gateway.volumes }}
{{- $references = append $references .configMap }}
{{- range (.projected).sources }}{{ $references = append $references .configMap }}{{ end }}
{{- end }}
{{- $copied := list }}
{{- range $gateway.configMaps }}{{ $copied = append $copied .name }}{{ end }}
{{- range compact $references }}
{{- if has .name $copied }}{{ $_ := set . "name" (include "shardctl.replacementName" (dict "root" $ "name" .name)) }}{{ end }}
{{- end }}
{{- range $gateway.volumes }}
{{- if has (.secret).secretName ($gateway.placeholderCertificates | default list) }}
{{- $_ := set .secret "secretName" (include "shardctl.replacementName" (dict "root" $ "name" .secret.secretName)) }}
{{- end }}
{{- end }}
{{- toJson $gateway }}
{{- end }}

{{/* The containers and volumes of the pod. Takes root, and args: the flags that depend on what the release is for. */}}
{{- define "shardctl.gatewayPod" }}
{{- $gateway := include "shardctl.gatewayValues" .root | fromJson }}
{{- $ports := include "shardctl.ports" .root | fromYaml }}
{{- $accountFolder := include "shardctl.accountFolder" . }}
{{- $args := concat (list "gateway") .args (list "--credentials-dir=/var/run/shardctl" (print "--listen=127.0.0.1:" (int $ports.gateway))) }}
{{- if not (include "shardctl.isWebhook" .root) }}
{{- range .root.Values.kinds }}
{{- $args = append $args (printf "--kind=%s.%s" .plural (.group | default "") | trimSuffix ".") }}
{{- end }}
{{- if $gateway.clusterDuties }}{{ $args = append $args "--cluster-duties" }}{{ end }}
{{- end }}
{{- range $gateway.leaderLeases }}{{ $args = append $args (print "--leader-lease=" .) }}{{ end }}
{{- if include "shardctl.servesShard" .root }}{{ $args = append $args "--restart-pod" }}{{ end }}
{{- $serveClusterName := ne (toString $gateway.serveClusterName) "false" }}
{{- range $gateway.ports }}{{ if eq (int .containerPort) 443 }}{{ $serveClusterName = false }}{{ end }}{{ end }}
{{- if $serveClusterName }}{{ $args = append $args "--also-listen=127.0.0.1:443" }}{{ end }}

{{- $sidecar := include "shardctl.container" (dict "root" .root "args" $args "ports" $ports) | fromYaml }}
{{- $_ := set $sidecar "restartPolicy" "Always" }}
{{- /* The operator starts when this probe passes, so the probe waits until the gateway has written its credentials. */}}
{{- with $sidecar.startupProbe }}{{ $_ := set .httpGet "path" "/readyz" }}{{ end }}
{{- range $sidecar.ports }}{{ $_ := set . "name" (print "gateway-" .name) }}{{ end }}
{{- $_ := set $sidecar "volumeMounts" (concat $sidecar.volumeMounts (list
  (dict "name" "shardctl-token" "mountPath" $accountFolder "readOnly" true)
  (dict "name" "shardctl-credentials" "mountPath" "/var/run/shardctl")
)) }}

{{- $tmp := list (dict "name" "shardctl-operator-tmp" "mountPath" "/tmp") }}
{{- range $gateway.volumeMounts }}
{{- if eq .mountPath "/tmp" }}{{ $tmp = list }}{{ end }}
{{- end }}
{{- $credentials := dict "name" "shardctl-credentials" "mountPath" $accountFolder "readOnly" true }}
{{- $address := list
  (dict "name" "KUBERNETES_SERVICE_HOST" "value" "127.0.0.1")
  (dict "name" "KUBERNETES_SERVICE_PORT" "value" (toString (int $ports.gateway)))
}}
automountServiceAccountToken: false
{{- if eq (toString $gateway.enableServiceLinks) "false" }}
enableServiceLinks: false
{{- end }}
{{- /*
Some clients ignore KUBERNETES_SERVICE_HOST and connect to kubernetes.default.svc. The sysctl lets the gateway listen on
port 443 without being root, and the restricted Pod Security Standard allows it.
*/}}
{{- if $serveClusterName }}
hostAliases:
  - {ip: 127.0.0.1, hostnames: [kubernetes, kubernetes.default, kubernetes.default.svc, kubernetes.default.svc.cluster.local]}
{{- $security := deepCopy (.root.Values.podSecurityContext | default dict) }}
{{- $sysctl := dict "name" "net.ipv4.ip_unprivileged_port_start" "value" "443" }}
{{- if not (contains $sysctl.name (toJson $security.sysctls)) }}
{{- $_ := set $security "sysctls" (append ($security.sysctls | default list) $sysctl) }}
{{- end }}
securityContext: {{ toJson $security }}
{{- end }}
initContainers: [{{ toJson $sidecar }}]
containers:
  - name: operator
    image: {{ include "shardctl.image" (dict "image" $gateway.image "tag" "") | quote }}
    imagePullPolicy: {{ $gateway.image.pullPolicy | default "IfNotPresent" | quote }}
    env: {{ concat $address ($gateway.env | default list) | toJson }}
    volumeMounts: {{ concat (list $credentials) $tmp ($gateway.volumeMounts | default list) | toJson }}
    {{- range $key := list "command" "args" "workingDir" "envFrom" "ports" "startupProbe" "livenessProbe" "readinessProbe" "lifecycle" "resources" "securityContext" }}
    {{- with get $gateway $key }}
    {{ $key }}: {{ toJson . }}
    {{- end }}
    {{- end }}
volumes:
  - {name: shardctl-operator-tmp, emptyDir: {}}
  {{- /*
  Not `medium: Memory`. Such a volume has the mode of /tmp, and in a folder with that mode the gateway makes its files
  readable only by its own user, which may not be the operator's.
  */}}
  - {name: shardctl-credentials, emptyDir: {}}
  {{- /* The volume that automountServiceAccountToken would have added. Only the sidecar mounts it. */}}
  - name: shardctl-token
    projected:
      sources:
        - serviceAccountToken: {path: token, expirationSeconds: 3607}
        - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
        - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
  {{- range $gateway.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* A JSON list of error messages about the gateway's values. Takes the root context. */}}
{{- define "shardctl.gatewayMistakes" }}
{{- $gateway := .Values.gateway | default dict }}
{{- $mistakes := list }}
{{- /* The schema still accepts these two values, because `helm upgrade --reuse-values` passes on their old, empty defaults. */}}
{{- range $key, $why := dict "drainMetrics" "a move now waits for the operator to exit" "allowOwnerlessDeletes" "it let one shard delete another's data, and a shard can now delete its own objects that have no ownerReference without it" }}
{{- if get $gateway $key }}
{{- $mistakes = append $mistakes (printf "gateway.%s has been removed: %s. Remove it from your values. With --reuse-values, add: --set gateway.%s=false" $key $why $key) }}
{{- end }}
{{- end }}
{{- if not (include "shardctl.isGateway" .) }}
{{- range $key := list "command" "args" "env" "envFrom" "ports" "volumes" "volumeMounts" "configMaps" "placeholderCertificates" "leaderLeases" "clusterDuties" "webhookOnly" "serviceSelector" "dryRun" }}
{{- if get $gateway $key }}
{{- $mistakes = append $mistakes (printf "gateway.%s is set, but gateway.image.repository is not. Name the vendor's image there, or remove the gateway values." $key) }}
{{- end }}
{{- end }}
{{- else }}
{{- if .Values.target }}
{{- $mistakes = append $mistakes "Both target and gateway.image are set. Keep target for an operator that is built on shardctl, or gateway for a vendor's image." }}
{{- end }}
{{- if not (or $gateway.image.tag $gateway.image.digest) }}
{{- $mistakes = append $mistakes "Neither gateway.image.tag nor gateway.image.digest is set. Give one: --set-string gateway.image.tag=1.0" }}
{{- end }}
{{- if and $gateway.webhookOnly $gateway.dryRun }}
{{- $mistakes = append $mistakes "Both gateway.webhookOnly and gateway.dryRun are set. A webhook release persists nothing, so it needs no dry run. Keep one of them." }}
{{- end }}
{{- if and $gateway.serviceSelector (not $gateway.webhookOnly) }}
{{- $mistakes = append $mistakes "gateway.serviceSelector is set, but gateway.webhookOnly is not. Only a webhook release may take over a Service. Remove it from this release's values." }}
{{- end }}
{{- if and $gateway.webhookOnly $gateway.placeholderCertificates }}
{{- $mistakes = append $mistakes "gateway.placeholderCertificates is set, and the API server would not trust such a certificate. Set it to [] in a webhook release." }}
{{- end }}
{{- if $gateway.dryRun }}
{{- range .Values.kinds }}
{{- if .selector }}
{{- $mistakes = append $mistakes (printf "A dry run cannot apply the selector of %s in kinds. Move it to shard.selector." .kind) }}
{{- end }}
{{- end }}
{{- end }}
{{- if not .Values.startupProbe }}
{{- $mistakes = append $mistakes "startupProbe is off, so the operator would start before its gateway serves. Remove the setting that turns the probe off." }}
{{- end }}
{{- range $gateway.env }}
{{- if has .name (list "KUBERNETES_SERVICE_HOST" "KUBERNETES_SERVICE_PORT") }}
{{- $mistakes = append $mistakes (printf "gateway.env sets %s, which must lead to the gateway, so the chart sets it. Remove it. To set it for the sidecar, use extraEnv." .name) }}
{{- end }}
{{- end }}
{{- $ports := include "shardctl.ports" . | fromYaml }}
{{- if has (int $ports.gateway) (list (int $ports.metrics) (int $ports.health)) }}
{{- $mistakes = append $mistakes "ports.gateway is the same as ports.metrics or ports.health. Give it a port of its own." }}
{{- end }}
{{- range $operatorPort := $gateway.ports }}
{{- range $key, $gatewayPort := $ports }}
{{- if eq (int $gatewayPort) (int $operatorPort.containerPort) }}
{{- $mistakes = append $mistakes (printf "The operator and its gateway would both listen on port %d. Set ports.%s to another port." (int $gatewayPort) $key) }}
{{- end }}
{{- end }}
{{- end }}
{{- $volumes := list }}
{{- range concat ($gateway.volumes | default list) (.Values.extraVolumes | default list) }}
{{- if or (has .name $volumes) (has .name (list "shardctl-tmp" "shardctl-operator-tmp" "shardctl-credentials" "shardctl-token" "shardctl-report")) }}
{{- $mistakes = append $mistakes (printf "The pod has a volume %q already. Give this one another name." .name) }}
{{- end }}
{{- $volumes = append $volumes .name }}
{{- end }}
{{- range $gateway.volumeMounts }}
{{- if hasPrefix (include "shardctl.accountFolder" .) (clean .mountPath) }}
{{- $mistakes = append $mistakes (printf "gateway.volumeMounts has %s, where the operator finds the gateway's credentials. Remove that mount." .mountPath) }}
{{- else if not (has .name $volumes) }}
{{- $mistakes = append $mistakes (printf "gateway.volumeMounts names the volume %q, which is not in gateway.volumes. Add it there." .name) }}
{{- end }}
{{- end }}
{{- if semverCompare "<1.29.0-0" .Capabilities.KubeVersion.Version }}
{{- $mistakes = append $mistakes (printf "The gateway is a native sidecar, which needs Kubernetes 1.29 or later. The cluster's version is %s." .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- end }}
{{- toJson $mistakes }}
{{- end }}
