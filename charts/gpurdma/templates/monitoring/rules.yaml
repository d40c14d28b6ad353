{{- with .Values.metrics.rules }}
{{- if .enabled -}}
{{- $rules := $.Files.Get "monitoring/rules.yaml" | fromYaml }}
{{- $added := .alertLabels | default dict }}
{{- range $rules.groups }}
{{- range .rules }}{{ $_ := set . "labels" (merge (dict) $added .labels) }}{{ end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpurdma
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- merge (dict) .labels (include "gpurdma.labels" (list $ "operator") | fromYaml) | toYaml | nindent 4 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
