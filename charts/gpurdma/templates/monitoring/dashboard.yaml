{{- with .Values.metrics.dashboard }}
{{- if .enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpurdma-dashboard
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- merge (dict) .labels (include "gpurdma.labels" (list $ "operator") | fromYaml) | toYaml | nindent 4 }}
data:
  gpurdma.json: {{ $.Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
{{- end }}
