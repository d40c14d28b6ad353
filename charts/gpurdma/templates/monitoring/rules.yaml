{{- with .Values.metrics.rules }}
{{- if .enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpurdma
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- merge (dict) .labels (include "gpurdma.labels" (list $ "operator") | fromYaml) | toYaml | nindent 4 }}
spec: {{- $.Files.Get "monitoring/rules.yaml" | nindent 2 }}
{{- end }}
{{- end }}
