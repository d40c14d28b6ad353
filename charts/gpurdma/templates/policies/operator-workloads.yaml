{{- /* The agents are root on every node, and the image has a shell. So all that decides what they run is pinned. */}}
{{- define "gpurdma-operator-workloads.spec" }}
{{- $parts := dict }}
{{- range include "gpurdma.pools" . | fromJsonArray }}
{{- $pod := (include "gpurdma.daemonSet" (list $ .) | fromYaml).spec.template.spec }}
{{- $container := merge (first $pod.containers) (dict "terminationMessagePath" "/dev/termination-log") }}
{{- $_ := set $parts .daemonSet (dict "pod" $pod "container" $container) }}
{{- end }}
matchConstraints:
  resourceRules:
    - apiGroups: [apps]
      apiVersions: [v1]
      operations: [CREATE, UPDATE, DELETE]
      resources: [daemonsets]
variables:
  # The name of the DaemonSet that is written. A deletion writes none.
  - {name: written, expression: "object == null ? '' : object.metadata.name"}
  - {name: pod, expression: dyn(object).spec.template.spec}
  - {name: container, expression: "variables.pod.containers[0]"}
validations:
  - expression: >-
      request.namespace == {{ toJson .Release.Namespace }} && (object == null
        ? oldObject.metadata.name.startsWith('gpurdma-agent-')
        : variables.written in {{ keys $parts | sortAlpha | toJson }})
    message: the operator may write no workload but its DaemonSets
    reason: Forbidden
  - expression: object == null || size(variables.pod.containers) == 1
    message: the operator may not add a container
    reason: Forbidden
  {{- $fields := dict
    "pod" (list "initContainers" "serviceAccountName" "volumes" "runtimeClassName" "hostIPC" "hostAliases")
    "container" (list "image" "command" "args" "env" "envFrom" "workingDir" "volumeMounts"
      "lifecycle" "startupProbe" "livenessProbe" "readinessProbe" "terminationMessagePath") }}
  {{- range $part, $names := $fields }}
  {{- range $field := $names }}
  {{- $clauses := list }}
  {{- range $daemonSet, $wanted := $parts }}
  {{- $value := index $wanted $part $field }}
  {{- $clause := include "gpurdma.pinned" (list (printf "variables.%s.?%s" $part $field) $value) }}
  {{- if and (eq $field "image") (eq $value (include "gpurdma.image" (list $ $.Values.image))) }}
  {{- $clause = printf "%s || %s" $clause (include "gpurdma.hasOperatorImage" $) }}
  {{- end }}
  {{- $clauses = append $clauses (printf "(variables.written != %q || %s)" $daemonSet $clause) }}
  {{- end }}
  - expression: {{ join " && " $clauses | quote }}
    message: the operator may not depart from the chart's {{ $field }}
    reason: Forbidden
  {{- end }}
  {{- end }}
{{- end }}
{{ include "gpurdma.policy" (dict "root" . "name" "gpurdma-operator-workloads" "component" "operator") }}
