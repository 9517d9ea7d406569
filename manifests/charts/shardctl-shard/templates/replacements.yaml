{{- /* A pod can mount only what is in its own namespace. These replace the ConfigMaps and Secrets in the vendor's. */}}
{{- range (.Values.gateway).configMaps }}
---
apiVersion: v1
kind: ConfigMap
{{ include "shardctl.metadata" (dict "root" $ "name" (include "shardctl.replacementName" (dict "root" $ "name" .name)) "namespace" $.Release.Namespace) }}
{{- range $key, $value := pick . "data" "binaryData" }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}

{{- range uniq ((.Values.gateway).placeholderCertificates | default list) }}
{{- $name := include "shardctl.replacementName" (dict "root" $ "name" .) }}
{{- $data := (lookup "v1" "Secret" $.Release.Namespace $name).data }}
{{- if not $data }}
{{- $made := genSelfSignedCert "placeholder.invalid" nil nil 3650 }}
{{- /* The first three keys are cert-manager's, and the others are kube-webhook-certgen's. */}}
{{- $data = dict }}
{{- range $key, $text := dict "tls.crt" $made.Cert "tls.key" $made.Key "ca.crt" $made.Cert "cert" $made.Cert "key" $made.Key "ca" $made.Cert }}
{{- $_ := set $data $key (b64enc $text) }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Secret
{{ include "shardctl.metadata" (dict "root" $ "name" $name "namespace" $.Release.Namespace) }}
data: {{ toJson $data }}
{{- end }}
