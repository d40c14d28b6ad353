{{- $classes := list }}
{{- range include "gpurdma.pools" . | fromJsonArray }}
{{- if eq .gpuAccess "dra" }}{{ $classes = append $classes .deviceClassName }}{{ end }}
{{- end }}
{{- range uniq $classes }}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: {{ include "gpurdma.claimName" (list $ .) }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "gpurdma.labels" (list $ "agent") | nindent 4 }}
spec:
  spec: {{- include "gpurdma.claimSpec" . | nindent 4 }}
{{- end }}
