{{- /* RBAC cannot say "its own node's": the admission policy gpurdma-agent does. */}}
{{- define "gpurdma.agent.clusterRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities], verbs: [get, list, watch, create, patch]}
- {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities/status], verbs: [patch]}
{{- /* Only the claim shows whether a pod has a GPU for itself, or with admin access. */}}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
{{- end }}
{{- define "gpurdma.agent.namespaceRules" }}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
{{- end }}
{{- end }}
{{ include "gpurdma.account" (dict "root" . "component" "agent"
  "clusterRules" (include "gpurdma.agent.clusterRules" .)
  "namespaceRules" (include "gpurdma.agent.namespaceRules" .)) }}
