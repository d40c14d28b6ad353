{{- if eq (include "gpurdma.gpuAccess" .) "dra" }}
{{- $version := include "gpurdma.draVersion" . | default "resource.k8s.io/v1" }}
{{- /* Admin access shows every device and leaves each of them free for other claims. */}}
{{- $request := dict "deviceClassName" .Values.agent.deviceClassName "allocationMode" "All" "adminAccess" true }}
{{- if ne $version "resource.k8s.io/v1beta1" }}{{ $request = dict "exactly" $request }}{{ end }}
apiVersion: {{ $version }}
kind: ResourceClaimTemplate
metadata:
  name: gpurdma-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpurdma.labels" (list . "agent") | nindent 4 }}
spec:
  spec:
    devices:
      requests:
        - {{ set $request "name" "gpus" | toJson }}
{{- end }}
