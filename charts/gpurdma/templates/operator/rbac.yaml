{{- define "gpurdma.operator.clusterRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
- {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities], verbs: [get, list, watch, patch]}
- {apiGroups: [gpurdma.io], resources: [gpurdmachecks], verbs: [list, watch, delete]}
{{- if include "gpurdma.checksLinks" . }}
- {apiGroups: [gpurdma.io], resources: [gpurdmachecks], verbs: [create]}
{{- end }}
- {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities/status, gpurdmachecks/status], verbs: [patch]}
# Events about Nodes belong in the namespace `default`.
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- define "gpurdma.operator.namespaceRules" }}
{{- $daemonSets := list }}
{{- range include "gpurdma.pools" . | fromJsonArray }}{{ $daemonSets = append $daemonSets .daemonSet }}{{ end }}
# A removed pool's name is no longer known here. The policy gpurdma-operator-workloads narrows `delete`.
- {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch, delete]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: {{ toJson $daemonSets }}, verbs: [create, patch]}
- {apiGroups: [""], resources: [serviceaccounts], resourceNames: [gpurdma-agent], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpurdma-operator], verbs: [get, update]}
{{- end }}
{{ include "gpurdma.account" (dict "root" . "component" "operator"
  "clusterRules" (include "gpurdma.operator.clusterRules" .)
  "namespaceRules" (include "gpurdma.operator.namespaceRules" .)) }}
