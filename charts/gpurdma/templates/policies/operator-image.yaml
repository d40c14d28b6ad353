{{- /*
Kustomize and its like rewrite the operator's image, and cannot see the agents' inside a ConfigMap or a policy. The
operator then gives the agents its own, and labels their DaemonSet. This policy holds it to that.

Its parameters are Pods because the API server watches those in any case. Its watch on another built-in kind would
end with an uninstall, and not begin again.
*/}}
{{- define "gpurdma.hasOperatorImage" -}}
object.metadata.?labels[?'gpurdma.io/image'] == optional.of('operator')
{{- end }}
{{- define "gpurdma-operator-image.spec" }}
paramKind: {apiVersion: v1, kind: Pod}
matchConstraints:
  objectSelector:
    matchLabels: {gpurdma.io/image: operator}
  resourceRules:
    - apiGroups: [apps]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [daemonsets]
variables:
  # An evicted pod may be kept for long, with an earlier image.
  - name: evicted
    expression: params.status.phase in ['Failed', 'Succeeded'] && !has(params.metadata.deletionTimestamp)
validations:
  - expression: >-
      !({{ include "gpurdma.hasOperatorImage" . }}) || variables.evicted ||
      params.spec.containers.exists(own,
        own.name == 'operator' && own.image == object.spec.template.spec.containers[0].image)
    message: the operator may not depart from the chart's image, but for the one that all of its own pods run
    reason: Forbidden
{{- end }}
{{- $pods := dict "selector" (dict "matchLabels" (include "gpurdma.selector" "operator" | fromYaml))
  "namespace" .Release.Namespace "parameterNotFoundAction" "Deny" }}
{{ include "gpurdma.policy" (dict "root" . "name" "gpurdma-operator-image" "component" "operator" "paramRef" $pods) }}
