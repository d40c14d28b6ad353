{{- define "gpurdma-operator-reports.spec" }}
matchConstraints:
  resourceRules:
    - apiGroups: [gpurdma.io]
      apiVersions: ["*"]
      operations: [UPDATE]
      resources: [gpurdmacapabilities]
variables:
  - {name: after, expression: dyn(object)}
  - {name: before, expression: dyn(oldObject)}
validations:
  - expression: >-
      ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(field,
        variables.after.metadata[?field] == variables.before.metadata[?field]) &&
      variables.after.?spec.?paused.orValue(false) == variables.before.?spec.?paused.orValue(false)
    message: the operator may only ask for a probe, give a task and leave or lift a check's blame
    reason: Forbidden
{{- end }}
{{ include "gpurdma.policy" (dict "root" . "name" "gpurdma-operator-reports" "component" "operator") }}
