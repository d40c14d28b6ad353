{{- define "gpurdma.prune.clusterRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
- {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities], verbs: [list, deletecollection]}
{{- end }}
{{- define "gpurdma.prune.namespaceRules" }}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpurdma-operator], verbs: [get, delete]}
{{- end }}
{{- /*
After the delete, so that no operator puts a label back. The job brings its own account, which exists only while
it runs: the operator's is gone by then, and no admission policy names this one.
*/}}
{{- if or (eq .Values.prune.hook "always") (and (eq .Values.prune.hook "auto") (include "gpurdma.online" .)) }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{ include "gpurdma.account" (dict "root" . "component" "prune" "annotations" $hook
  "clusterRules" (include "gpurdma.prune.clusterRules" .)
  "namespaceRules" (include "gpurdma.prune.namespaceRules" .)) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gpurdma-prune
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpurdma.labels" (list . "prune") | nindent 4 }}
  annotations: {{- merge (dict "helm.sh/hook-weight" "1") $hook | toYaml | nindent 4 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "gpurdma.podLabels" (list . "prune" dict) | nindent 8 }}
      {{- with .Values.operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: gpurdma-prune
      restartPolicy: Never
      enableServiceLinks: false
      {{- include "gpurdma.placement" (list . .Values.operator .Values.operator.affinity) | nindent 6 }}
      containers:
        - name: prune
          {{- include "gpurdma.restrictedContainer" . | nindent 10 }}
          args:
            - prune
            - --namespace={{ .Release.Namespace }}
            {{- with .Values.startupTaint.key }}
            - --startup-taint={{ . }}
            {{- end }}
{{- end }}
