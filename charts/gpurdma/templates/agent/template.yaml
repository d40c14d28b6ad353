apiVersion: v1
kind: ConfigMap
metadata:
  name: gpurdma-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpurdma.labels" (list . "agent") | nindent 4 }}
data:
  daemonset.yaml: | {{- include "gpurdma.daemonSets" . | nindent 4 }}
