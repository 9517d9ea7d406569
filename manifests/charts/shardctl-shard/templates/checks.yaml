{{- $shard := .Values.shard }}
{{- $gateway := include "shardctl.isGateway" . }}
{{- $serves := include "shardctl.servesShard" . }}
{{- $webhook := include "shardctl.isWebhook" . }}
{{- $mistakes := concat (include "shardctl.gatewayMistakes" . | fromJsonArray) (include "shardctl.webhookMistakes" . | fromJsonArray) }}
{{- if not .Values.operator }}
{{- $mistakes = append $mistakes (printf "operator is not set. Give %s: --set operator=sites" ($gateway | empty | ternary "the name in the operator's Operator(...)" "a name that all the operator's shards share")) }}
{{- end }}
{{- if not (or .Values.target $gateway) }}
{{- $mistakes = append $mistakes "target is not set. Give what `shardctl run` loads in the image: file.py, module:attribute or watches.yaml. For a vendor's image, set gateway.image instead." }}
{{- end }}
{{- if and $gateway (not .Values.image.repository) }}
{{- $mistakes = append $mistakes "image.repository is not set. Name shardctl's own image, which the sidecar runs: --set image.repository=registry.example.com/shardctl" }}
{{- else if not .Values.image.repository }}
{{- $mistakes = append $mistakes "image.repository is not set. Name the operator's image: --set image.repository=registry.example.com/sites" }}
{{- end }}
{{- if not (or .Values.image.tag .Values.image.digest) }}
{{- $mistakes = append $mistakes "Neither image.tag nor image.digest is set. Give one: --set-string image.tag=1.0" }}
{{- end }}
{{- if and .Values.burst (not (float64 .Values.qps)) }}
{{- $mistakes = append $mistakes "burst limits nothing without qps. Set qps too, or set burst to 0." }}
{{- end }}
{{- if and $gateway (not .Values.kinds) (not $webhook) }}
{{- $mistakes = append $mistakes "kinds is empty. List each kind that the operator reconciles, as in: kinds: [{group: apps, kind: Deployment, plural: deployments}]" }}
{{- else if not (or $gateway .Values.kinds) }}
{{- $mistakes = append $mistakes "kinds is empty. Run `shardctl rbac TARGET > rbac.yaml`, and add: --values rbac.yaml" }}
{{- end }}
{{- if not $webhook }}
{{- $seen := list }}
{{- $selectors := dict "shard.selector" $shard.selector "shard.namespaceSelector" $shard.namespaceSelector }}
{{- range .Values.kinds }}
{{- $id := list (.group | default "") .kind }}
{{- if has $id $seen }}
{{- $mistakes = append $mistakes (printf "kinds lists %s twice. Keep one entry for each kind." .kind) }}
{{- end }}
{{- $seen = append $seen $id }}
{{- $_ := set $selectors (printf "The selector of %s in kinds" .kind) .selector }}
{{- end }}
{{- $name := include "shardctl.shardName" . }}
{{- if not (regexMatch "^[a-z0-9]([-a-z0-9]{0,57}[a-z0-9])?$" $name) }}
{{- $mistakes = append $mistakes (printf "%q cannot name a shard. Set shard.name to at most 59 lower-case letters, digits and '-', with a letter or digit at each end." $name) }}
{{- end }}

{{- /* An empty selector or list would match every object. That is refused, as it is more likely a mistake in a values file. */}}
{{- $empty := list }}
{{- range $where, $selector := $selectors }}
{{- if kindIs "map" $selector }}
{{- if not (or $selector.matchLabels $selector.matchExpressions) }}{{ $empty = append $empty $where }}{{ end }}
{{- end }}
{{- end }}
{{- range $key := list "namespaces" "fieldSelector" }}
{{- $part := index $shard $key }}
{{- if and (empty $part) (not (kindIs "invalid" $part)) }}{{ $empty = append $empty (print "shard." $key) }}{{ end }}
{{- end }}
{{- range $empty }}
{{- $mistakes = append $mistakes (printf "%s is empty. Fill it in, or leave it out. Only shard.allNamespaces=true means everything." .) }}
{{- end }}
{{- if not (or $empty $shard.namespaces $shard.namespaceSelector $shard.selector $shard.fieldSelector $shard.allNamespaces) }}
{{- $mistakes = append $mistakes "The shard has no scope. Give shard.namespaces, as in --set 'shard.namespaces={a-dev,a-prod}', or shard.namespaceSelector, shard.selector or shard.fieldSelector. To serve everything, set shard.allNamespaces=true." }}
{{- end }}
{{- $namespaceValues := list }}
{{- range $key := list "namespaces" "namespaceSelector" "allNamespaces" }}
{{- if index $shard $key }}{{ $namespaceValues = append $namespaceValues (print "shard." $key) }}{{ end }}
{{- end }}
{{- if gt (len $namespaceValues) 1 }}
{{- $mistakes = append $mistakes (printf "%s each choose the namespaces. Keep one of them." (join " and " $namespaceValues)) }}
{{- end }}
{{- end }}

{{- $others := list }}
{{- range .Values.rbac.otherNamespaces }}
{{- if has .namespace $others }}
{{- $mistakes = append $mistakes (printf "rbac.otherNamespaces lists %s twice. Keep one entry for each namespace." .namespace) }}
{{- end }}
{{- $others = append $others .namespace }}
{{- end }}
{{- $scoped := ternary ($shard.namespaces | default list) list (empty $webhook) }}
{{- $read := ternary list (.Values.readNamespaces | default list) (empty $scoped) }}
{{- range $namespace := uniq $read }}
{{- range uniq ($.Values.rbac.clusterRoles | default list) }}
{{- if not (or (has $namespace $others) (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" .)) }}
{{- $mistakes = append $mistakes (printf "readNamespaces has %s, but the chart cannot read the ClusterRole %q to grant its read verbs there. With `helm template`, give the rules to read %s with in rbac.otherNamespaces." $namespace . $namespace) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Without a cluster, Helm assumes the Kubernetes version that it was built with, or v1.20.0 if the build did not set one. */}}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- if and $serves .Values.fence.enabled (semverCompare "<1.30.0-0" $version) (ne $version "v1.20.0") }}
{{- $mistakes = append $mistakes (printf "The fence needs Kubernetes 1.30 or later, and this is %s. Turn it off with --set fence.enabled=false. The API server will then accept writes from a pod that has lost its Lease. With `helm template`, give the cluster's version in --kube-version." $version) }}
{{- end }}

{{- /*
These checks need a cluster. Without one, as in `helm template`, even the lookup of kube-system is empty.
A subchart skips them, because its parent chart may create the CRD, the namespaces and the ClusterRoles.
*/}}
{{- if and .Chart.IsRoot (lookup "v1" "Namespace" "" "kube-system") }}
{{- if and $serves (not (.Capabilities.APIVersions.Has "shardctl.io/v1alpha1")) }}
{{- $mistakes = append $mistakes "The cluster has no Shard CRD. Install the chart shardctl first, into shardctl-system." }}
{{- end }}
{{- range $where, $namespaces := dict "shard.namespaces" $scoped "readNamespaces" $read "rbac.otherNamespaces" $others }}
{{- range uniq $namespaces }}
{{- if and (ne . $.Release.Namespace) (not (lookup "v1" "Namespace" "" .)) }}
{{- $mistakes = append $mistakes (printf "The namespace %s does not exist, so the chart cannot create a Role in it. Create the namespace, or remove it from %s." . $where) }}
{{- end }}
{{- end }}
{{- end }}
{{- range uniq (.Values.rbac.clusterRoles | default list) }}
{{- if not (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" .) }}
{{- $mistakes = append $mistakes (printf "The ClusterRole %q does not exist. Install the vendor's roles first, or remove it from rbac.clusterRoles." .) }}
{{- end }}
{{- end }}
{{- end }}
{{- include "shardctl.refuse" $mistakes }}
