{{- define "gpurdma-operator-device-taints.spec" }}
matchConstraints:
  resourceRules:
    - apiGroups: [resource.k8s.io]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE, DELETE]
      resources: [devicetaintrules]
variables:
  - {name: rule, expression: "request.operation == 'CREATE' ? dyn(object) : dyn(oldObject)"}
  - {name: labels, expression: "variables.rule.metadata.?labels.orValue({})"}
validations:
  - expression: >-
      request.operation != 'UPDATE' &&
      variables.labels[?'app.kubernetes.io/name'].orValue('') == 'gpurdma' &&
      variables.labels[?'app.kubernetes.io/component'].orValue('') == 'device-taint'
    message: the operator may only create and delete rules that carry its labels
    reason: Forbidden
  # A part that is left out matches everything.
  - expression: >-
      request.operation != 'CREATE' ||
      ['driver', 'pool', 'device'].all(part, variables.rule.spec.?deviceSelector[?part].orValue('') != '')
    message: the operator's rule must name a driver, a pool and a device
    reason: Forbidden
  # NoExecute would end the job that holds the device.
  - expression: >-
      request.operation != 'CREATE' ||
      variables.rule.spec.taint.key == 'gpurdma.io/failing' && variables.rule.spec.taint.effect == 'NoSchedule'
    message: the operator's taint must be gpurdma.io/failing:NoSchedule
    reason: Forbidden
{{- end }}
{{- if (.Values.deviceTaints).enabled }}
{{ include "gpurdma.policy" (dict "root" . "name" "gpurdma-operator-device-taints" "component" "operator") }}
{{- end }}
