{{/* A policy for one service account, with its binding. Takes root, name, component and optionally paramRef. NAME.spec is the rest of its spec. */}}
{{- define "gpurdma.policy" -}}
{{- if .root.Values.admissionPolicies.enabled -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
  labels: {{- include "gpurdma.labels" (list .root .component) | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: {{ .component }}
      expression: request.userInfo.username == 'system:serviceaccount:{{ .root.Release.Namespace }}:gpurdma-{{ .component }}'
  {{- include (printf "%s.spec" .name) .root | trim | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels: {{- include "gpurdma.labels" (list .root .component) | nindent 4 }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
  {{- with .paramRef }}
  paramRef: {{ toJson . }}
  {{- end }}
{{- end -}}
{{- end }}

{{/*
CEL that holds when an optional value is what the chart says. Takes the value's path and the chart's value.
Plain equality would not do: the API server fills in defaults, drops zero values and rewrites quantities.
*/}}
{{- define "gpurdma.pinned" -}}
{{- $path := first . -}}
{{- $wanted := last . -}}
{{- if kindIs "map" $wanted -}}
{{ $path }}.hasValue()
{{- range $key, $value := omit $wanted "sizeLimit" "divisor" "storage" }} && {{ include "gpurdma.pinned" (list (printf "%s[?%q]" $path $key) $value) }}{{ end -}}
{{- else if kindIs "slice" $wanted -}}
size({{ $path }}.orValue([])) == {{ len $wanted }}
{{- range $index, $value := $wanted }} && {{ include "gpurdma.pinned" (list (printf "%s[?%d]" $path $index) $value) }}{{ end -}}
{{- else if kindIs "invalid" $wanted -}}
!{{ $path }}.hasValue()
{{- else if $wanted -}}
{{ $path }} == optional.of({{ toJson $wanted }})
{{- else -}}
{{ $path }}.orValue({{ toJson $wanted }}) == {{ toJson $wanted }}
{{- end -}}
{{- end }}
