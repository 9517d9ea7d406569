{{- $mistakes := list }}
{{- if not .Values.image.repository }}
{{- $mistakes = append $mistakes "image.repository is not set, and no image is published. Build the Dockerfile and push the image, then name it: --set image.repository=registry.example.com/shardctl" }}
{{- end }}
{{- $operators := list }}
{{- range .Values.unmanaged }}
{{- if has .operator $operators }}
{{- $mistakes = append $mistakes (printf "unmanaged lists %s twice. Keep one entry, with all its kinds." .operator) }}
{{- end }}
{{- $operators = append $operators .operator }}
{{- end }}
{{- /* This check needs a cluster. Without one, as in `helm template`, even the lookup of kube-system is empty. */}}
{{- if ne .Release.Namespace "shardctl-system" }}
{{- if and (lookup "v1" "Namespace" "" "kube-system") (not (lookup "v1" "Namespace" "" "shardctl-system")) }}
{{- $mistakes = append $mistakes "shardctl keeps its Leases in the namespace shardctl-system, which does not exist. Install with: --namespace shardctl-system --create-namespace" }}
{{- end }}
{{- end }}
{{- include "shardctl.refuse" $mistakes }}
