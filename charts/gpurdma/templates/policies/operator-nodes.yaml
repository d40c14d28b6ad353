{{- define "gpurdma-operator-nodes.spec" }}
matchConstraints:
  resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [nodes]
variables:
  - {name: after, expression: dyn(object)}
  - {name: before, expression: dyn(oldObject)}
  - {name: labels, expression: "variables.after.metadata.?labels.orValue({})"}
  - {name: oldLabels, expression: "variables.before.metadata.?labels.orValue({})"}
  - {name: taints, expression: "variables.after.spec.?taints.orValue([])"}
  - {name: oldTaints, expression: "variables.before.spec.?taints.orValue([])"}
validations:
  - expression: >-
      variables.labels.all(key, key.startsWith('gpurdma.io/') || variables.oldLabels[?key] == variables.labels[?key]) &&
      variables.oldLabels.all(key, key.startsWith('gpurdma.io/') || key in variables.labels)
    message: the operator may change only labels under gpurdma.io/
    reason: Forbidden
  # Not even its own taint may be added: with the effect NoExecute that would end every job.
  - expression: >-
      variables.taints.all(taint, taint in variables.oldTaints) &&
      variables.oldTaints.all(taint, taint.key == {{ toJson .Values.startupTaint.key }} || taint in variables.taints)
    message: the operator may only lift its start-up taint
    reason: Forbidden
  - expression: >-
      ['annotations', 'finalizers', 'ownerReferences', 'generateName'].all(field,
        variables.after.metadata[?field] == variables.before.metadata[?field]) &&
      [variables.after.spec, variables.before.spec].all(spec, spec.all(field,
        field == 'taints' || variables.after.spec[?field] == variables.before.spec[?field]))
    message: the operator may change nothing on a Node but its labels and its taint
    reason: Forbidden
{{- end }}
{{ include "gpurdma.policy" (dict "root" . "name" "gpurdma-operator-nodes" "component" "operator") }}
