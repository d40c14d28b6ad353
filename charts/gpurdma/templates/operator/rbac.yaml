{{- define "gpurdma.operator.clusterRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
- {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities], verbs: [get, list, watch]}
- {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities/status], verbs: [patch]}
# Events about Nodes belong in the namespace `default`.
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- define "gpurdma.operator.namespaceRules" }}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [gpurdma-agent], verbs: [create, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpurdma-operator], verbs: [get, update]}
{{- end }}
{{ include "gpurdma.account" (dict "root" . "component" "operator"
  "clusterRules" (include "gpurdma.operator.clusterRules" .)
  "namespaceRules" (include "gpurdma.operator.namespaceRules" .)) }}
