{{- define "gpurdma-operator-nodes.spec" }}
{{- $unhealthy := "taint.key == 'gpurdma.io/unhealthy' && taint.effect == 'NoSchedule'" }}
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
  # With the effect NoExecute, a taint would end every job.
  - expression: >-
      variables.taints.all(taint, taint in variables.oldTaints
      {{- if (.Values.nodeTaint).enabled }} || {{ $unhealthy }} && taint.?value.orValue('') == ''{{ end }})
    {{- if (.Values.nodeTaint).enabled }}
    message: the operator may add no taint but gpurdma.io/unhealthy:NoSchedule
    {{- else }}
    message: the operator may only lift its start-up taint, and add none while nodeTaint is off
    {{- end }}
    reason: Forbidden
  # Once nodeTaint is turned off, the operator lifts the taints that it had set.
  - expression: >-
      variables.oldTaints.all(taint,
        taint in variables.taints || taint.key == {{ toJson .Values.startupTaint.key }} || {{ $unhealthy }})
    message: the operator may only lift its start-up taint and gpurdma.io/unhealthy:NoSchedule
    reason: Forbidden
  - expression: >-
      ['annotations', 'finalizers', 'ownerReferences', 'generateName'].all(field,
        variables.after.metadata[?field] == variables.before.metadata[?field]) &&
      [variables.after.spec, variables.before.spec].all(spec, spec.all(field,
        field == 'taints' || variables.after.spec[?field] == variables.before.spec[?field]))
    message: the operator may change nothing on a Node but its labels and its taints
    reason: Forbidden
{{- end }}
{{ include "gpurdma.policy" (dict "root" . "name" "gpurdma-operator-nodes" "component" "operator") }}
