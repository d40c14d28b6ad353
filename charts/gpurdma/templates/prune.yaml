{{- define "gpurdma.prune.clusterRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
- {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities, gpurdmachecks], verbs: [list, deletecollection]}
# To see that no other namespace holds an installation.
- {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpurdma-operator], verbs: [list]}
{{- if (.Values.nodeCondition).enabled }}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- end }}
{{- if (.Values.deviceTaints).enabled }}
- {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, delete]}
{{- end }}
{{- end }}
{{- define "gpurdma.prune.namespaceRules" }}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpurdma-operator], verbs: [get, delete]}
{{- end }}
{{- define "gpurdma.prune.conditionRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [list]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- end }}

{{- /*
A hook that runs `gpurdma prune`. Takes root, component, hook, args and the rules of gpurdma.account. The job brings
its own account, which exists only while it runs: the operator's rights are gone by then, and no admission policy
names this one.
*/}}
{{- define "gpurdma.pruneJob" }}
{{- $root := .root }}
{{- $hook := dict "helm.sh/hook" .hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
{{ include "gpurdma.account" (set . "annotations" $hook) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gpurdma-{{ .component }}
  namespace: {{ quote $root.Release.Namespace }}
  labels: {{- include "gpurdma.labels" (list $root .component) | nindent 4 }}
  annotations: {{- merge (dict "helm.sh/hook-weight" "1") $hook | toYaml | nindent 4 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "gpurdma.podLabels" (list $root .component dict) | nindent 8 }}
      {{- with $root.Values.operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: gpurdma-{{ .component }}
      restartPolicy: Never
      enableServiceLinks: false
      {{- include "gpurdma.placement" (list $root $root.Values.operator $root.Values.operator.affinity) | nindent 6 }}
      containers:
        - name: prune
          {{- include "gpurdma.restrictedContainer" $root | nindent 10 }}
          args: {{ prepend .args "prune" | toJson }}
{{- end }}

{{- if or (eq .Values.prune.hook "always") (and (eq .Values.prune.hook "auto") (include "gpurdma.online" .)) }}
{{- $args := list (printf "--namespace=%s" .Release.Namespace) }}
{{- with .Values.startupTaint.key }}{{ $args = append $args (printf "--startup-taint=%s" .) }}{{ end }}
{{- /* After the delete, so that no operator puts a label back. */}}
{{- include "gpurdma.pruneJob" (dict "root" . "component" "prune" "hook" "post-delete" "args" $args
  "clusterRules" (include "gpurdma.prune.clusterRules" .)
  "namespaceRules" (include "gpurdma.prune.namespaceRules" .)) }}

{{- /* This upgrade turns the condition off. One that stayed True would have its node remediated for ever. */}}
{{- if and (not (.Values.nodeCondition).enabled) (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "gpurdma-node-condition") }}
{{- include "gpurdma.pruneJob" (dict "root" . "component" "prune-condition" "hook" "post-upgrade"
  "args" (list "--only-condition") "clusterRules" (include "gpurdma.prune.conditionRules" .)) }}
{{- end }}
{{- end }}
