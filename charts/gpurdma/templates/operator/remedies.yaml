{{- /* Each remedy has a role of its own, which exists only while it is on. */}}
{{- define "gpurdma-device-taints.rules" }}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, watch, create, delete]}
# This role owns the rules, so that the garbage collector deletes them with it.
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [gpurdma-device-taints], verbs: [get]}
{{- end }}
{{- define "gpurdma-node-condition.rules" }}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- end }}

{{- if and (.Values.deviceTaints).enabled (include "gpurdma.online" .) }}
{{- $served := false }}
{{- range list "v1" "v1beta2" "v1alpha3" }}
{{- $served = or $served ($.Capabilities.APIVersions.Has (printf "resource.k8s.io/%s/DeviceTaintRule" .)) }}
{{- end }}
{{- if not $served }}
{{- fail "deviceTaints.enabled: this cluster does not serve DeviceTaintRules. Before Kubernetes 1.37 they need a feature gate and an API version turned on: see docs/keep-jobs-off.md" }}
{{- end }}
{{- end }}

{{- range $name, $remedy := dict "gpurdma-device-taints" .Values.deviceTaints "gpurdma-node-condition" .Values.nodeCondition }}
{{- if ($remedy).enabled }}
{{- $metadata := dict "name" $name "labels" (include "gpurdma.labels" (list $ "operator") | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include (printf "%s.rules" $name) $ | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: gpurdma-operator, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
