{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpurdma
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- merge (dict) .labels (include "gpurdma.labels" (list $ "operator") | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpurdma.selector" "operator" | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .interval }}
      # `node` is the node that a series describes, not the one that the operator runs on.
      honorLabels: true
{{- end }}
{{- end }}
