{{- define "gpurdma-operator-condition.spec" }}
matchConstraints:
  resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [nodes/status]
variables:
  - {name: after, expression: dyn(object)}
  - {name: before, expression: dyn(oldObject)}
  - {name: others, expression: "variables.after.status.?conditions.orValue([]).filter(one, one.type != 'GpuRdmaProblem')"}
  - {name: oldOthers, expression: "variables.before.status.?conditions.orValue([]).filter(one, one.type != 'GpuRdmaProblem')"}
validations:
  - expression: variables.others == variables.oldOthers
    message: the operator may change no condition but GpuRdmaProblem
    reason: Forbidden
  # A write to the status can change the metadata too. The API server drops only a change to the spec.
  - expression: >-
      ['labels', 'annotations', 'finalizers', 'ownerReferences', 'generateName'].all(field,
        variables.after.metadata[?field] == variables.before.metadata[?field]) &&
      [variables.after.status, variables.before.status].all(status, status.all(field,
        field == 'conditions' || variables.after.status[?field] == variables.before.status[?field]))
    message: the operator may change nothing through a Node's status but its condition
    reason: Forbidden
{{- end }}
{{- if (.Values.nodeCondition).enabled }}
{{ include "gpurdma.policy" (dict "root" . "name" "gpurdma-operator-condition" "component" "operator") }}
{{- end }}
