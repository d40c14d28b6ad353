{{- if or .Values.metrics.service.enabled .Values.metrics.serviceMonitor.enabled -}}
apiVersion: v1
kind: Service
metadata:
  name: gpurdma-metrics
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpurdma.labels" (list . "operator") | nindent 4 }}
  {{- with .Values.metrics.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector: {{- include "gpurdma.selector" "operator" | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
{{- end }}
