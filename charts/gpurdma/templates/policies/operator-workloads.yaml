{{- /* The agents are root on every node, and the image has a shell. So all that decides what they run is pinned. */}}
{{- define "gpurdma-operator-workloads.spec" }}
{{- $pod := (include "gpurdma.daemonSet" . | fromYaml).spec.template.spec }}
matchConstraints:
  resourceRules:
    - apiGroups: [apps]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [daemonsets]
variables:
  - {name: pod, expression: dyn(object).spec.template.spec}
  - {name: container, expression: "variables.pod.containers[0]"}
validations:
  - expression: object.metadata.name == 'gpurdma-agent' && request.namespace == {{ toJson .Release.Namespace }}
    message: the operator may write no workload but its DaemonSet
    reason: Forbidden
  - expression: size(variables.pod.containers) == 1
    message: the operator may not add a container
    reason: Forbidden
  {{- $fields := dict
    "pod" (list $pod "initContainers" "serviceAccountName" "volumes" "runtimeClassName" "hostIPC" "hostAliases")
    "container" (list (first $pod.containers) "image" "command" "args" "env" "envFrom" "workingDir" "volumeMounts"
      "lifecycle" "startupProbe" "livenessProbe" "readinessProbe" "terminationMessagePath") }}
  {{- $defaults := dict "terminationMessagePath" "/dev/termination-log" }}
  {{- range $part, $names := $fields }}
  {{- range rest $names }}
  {{- $wanted := index (merge (dict) (first $names) $defaults) . }}
  - expression: {{ include "gpurdma.pinned" (list (printf "variables.%s.?%s" $part .) $wanted) | quote }}
    message: the operator may not depart from the chart's {{ . }}
    reason: Forbidden
  {{- end }}
  {{- end }}
{{- end }}
{{ include "gpurdma.policy" (dict "root" . "name" "gpurdma-operator-workloads" "component" "operator") }}
