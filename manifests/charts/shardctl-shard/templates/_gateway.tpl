{{/* A vendor's operator, with `shardctl gateway` as its sidecar. `helm upgrade --reuse-values` may leave `gateway` out. */}}

{{- define "shardctl.isGateway" -}}
{{ if ((.Values.gateway).image).repository }}true{{ end }}
{{- end }}

{{/* A gateway shares its pod's ports with the operator, so it keeps clear of those that operators like. */}}
{{- define "shardctl.ports" }}
{{- $ports := dict "metrics" 8080 "health" 8081 }}
{{- if include "shardctl.isGateway" . }}{{ $ports = dict "metrics" 18080 "health" 18081 "gateway" 18443 }}{{ end }}
{{- toYaml (merge dict (.Values.ports | default dict) $ports) }}
{{- end }}

{{- define "shardctl.accountFolder" }}/var/run/secrets/kubernetes.io/serviceaccount{{ end }}

{{/* Takes root, and the arguments that `run` has too. */}}
{{- define "shardctl.gatewayPod" }}
{{- $gateway := .root.Values.gateway }}
{{- $ports := include "shardctl.ports" .root | fromYaml }}
{{- $accountFolder := include "shardctl.accountFolder" . }}
{{- $args := concat (list "gateway") .args (list "--credentials-dir=/var/run/shardctl" (print "--listen=127.0.0.1:" (int $ports.gateway))) }}
{{- range .root.Values.kinds }}
{{- $args = append $args (printf "--kind=%s.%s" .plural (.group | default "") | trimSuffix ".") }}
{{- end }}
{{- range $gateway.leaderLeases }}{{ $args = append $args (print "--leader-lease=" .) }}{{ end }}
{{- $args = append $args "--restart-pod" }}
{{- $byName := ne (toString $gateway.serveClusterName) "false" }}
{{- range $gateway.ports }}{{ if eq (int .containerPort) 443 }}{{ $byName = false }}{{ end }}{{ end }}
{{- if $byName }}{{ $args = append $args "--also-listen=127.0.0.1:443" }}{{ end }}

{{- $sidecar := include "shardctl.container" (dict "root" .root "args" $args "ports" $ports) | fromYaml }}
{{- $_ := set $sidecar "restartPolicy" "Always" }}
{{- /* The operator starts when this probe passes, and by then its credentials must be there. */}}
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
{{- /* Some clients ignore those two variables. Pod Security allows this sysctl, by which any user may listen on 443. */}}
{{- if $byName }}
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
  {{- /* Not in memory. That folder has the mode of /tmp, where the gateway lets no other user read its files. */}}
  - {name: shardctl-credentials, emptyDir: {}}
  {{- /* What Kubernetes would have mounted in every container. */}}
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

{{/* A YAML list of what is wrong with the gateway's values. Takes the root. */}}
{{- define "shardctl.gatewayMistakes" }}
{{- $gateway := .Values.gateway | default dict }}
{{- $mistakes := list }}
{{- /* `helm upgrade --reuse-values` brings the old defaults of these two, which are empty, so the schema takes them. */}}
{{- range $key, $why := dict "drainMetrics" "a move now waits for the operator to exit" "allowOwnerlessDeletes" "it let one team delete another's data, and a team's own ownerless objects are now deleted without it" }}
{{- if get $gateway $key }}
{{- $mistakes = append $mistakes (printf "gateway.%s has been removed: %s. Take it out of your values. With --reuse-values, add: --set gateway.%s=false" $key $why $key) }}
{{- end }}
{{- end }}
{{- if not (include "shardctl.isGateway" .) }}
{{- range $key := list "command" "args" "env" "envFrom" "ports" "volumes" "volumeMounts" "leaderLeases" }}
{{- if get $gateway $key }}
{{- $mistakes = append $mistakes (printf "gateway.%s is set, but gateway.image.repository is not. Name the vendor's image there, or take the gateway values out." $key) }}
{{- end }}
{{- end }}
{{- else }}
{{- if .Values.target }}
{{- $mistakes = append $mistakes "Both target and gateway.image are set. Keep target for an operator that is built on shardctl, or gateway for a vendor's image." }}
{{- end }}
{{- if not (or $gateway.image.tag $gateway.image.digest) }}
{{- $mistakes = append $mistakes "Neither gateway.image.tag nor gateway.image.digest is set. Give one: --set-string gateway.image.tag=1.0" }}
{{- end }}
{{- if not .Values.startupProbe }}
{{- $mistakes = append $mistakes "startupProbe is off, so the operator would start before its gateway serves. Leave it on." }}
{{- end }}
{{- range $gateway.env }}
{{- if has .name (list "KUBERNETES_SERVICE_HOST" "KUBERNETES_SERVICE_PORT") }}
{{- $mistakes = append $mistakes (printf "gateway.env sets %s, which must lead to the gateway. Take it out. To change the sidecar's, use extraEnv." .name) }}
{{- end }}
{{- end }}
{{- $ports := include "shardctl.ports" . | fromYaml }}
{{- if has (int $ports.gateway) (list (int $ports.metrics) (int $ports.health)) }}
{{- $mistakes = append $mistakes "ports.gateway is the same as ports.metrics or ports.health. Give it a port of its own." }}
{{- end }}
{{- range $theirs := $gateway.ports }}
{{- range $key, $ours := $ports }}
{{- if eq (int $ours) (int $theirs.containerPort) }}
{{- $mistakes = append $mistakes (printf "The operator and its gateway would both listen on port %d. Set ports.%s to another." (int $ours) $key) }}
{{- end }}
{{- end }}
{{- end }}
{{- $volumes := list }}
{{- range concat ($gateway.volumes | default list) (.Values.extraVolumes | default list) }}
{{- if or (has .name $volumes) (has .name (list "shardctl-tmp" "shardctl-operator-tmp" "shardctl-credentials" "shardctl-token")) }}
{{- $mistakes = append $mistakes (printf "The pod has a volume %q already. Give this one another name." .name) }}
{{- end }}
{{- $volumes = append $volumes .name }}
{{- end }}
{{- range $gateway.volumeMounts }}
{{- if hasPrefix (include "shardctl.accountFolder" .) (clean .mountPath) }}
{{- $mistakes = append $mistakes (printf "gateway.volumeMounts has %s, where the operator finds the gateway's credentials. Take it out." .mountPath) }}
{{- else if not (has .name $volumes) }}
{{- $mistakes = append $mistakes (printf "gateway.volumeMounts names the volume %q, which is not in gateway.volumes. Add it there." .name) }}
{{- end }}
{{- end }}
{{- if semverCompare "<1.29.0-0" .Capabilities.KubeVersion.Version }}
{{- $mistakes = append $mistakes (printf "The gateway is a native sidecar, which needs Kubernetes 1.29 or later. This is %s." .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- end }}
{{- toJson $mistakes }}
{{- end }}
