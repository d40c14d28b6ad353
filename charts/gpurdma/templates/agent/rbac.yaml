{{- /* RBAC cannot say "its own node's": the admission policy gpurdma-agent does. */}}
{{- define "gpurdma.agent.clusterRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities], verbs: [get, list, watch, create, patch]}
- {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities/status], verbs: [patch]}
{{- end }}
{{ include "gpurdma.account" (dict "root" . "component" "agent" "clusterRules" (include "gpurdma.agent.clusterRules" .)) }}
