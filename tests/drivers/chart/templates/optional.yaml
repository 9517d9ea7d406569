{{- if .Values.far }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kept
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- if .Values.monitored }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
{{- end }}
{{- if .Values.hook }}
---
# No pod runs in a test, so Helm waits for this for ever.
apiVersion: batch/v1
kind: Job
metadata:
  name: hook
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: hook, image: hook}]
{{- end }}
{{- if .Values.leak }}
{{- fail (printf "%s and %s" ((lookup "v1" "Secret" .Release.Namespace "licence").data.key | b64dec) .Values.token) }}
{{- end }}
