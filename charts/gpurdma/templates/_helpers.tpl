{{/* Names are fixed, as the CRD and the node labels allow only one release in a cluster. */}}

{{/* Takes a component's name. */}}
{{- define "gpurdma.selector" -}}
app.kubernetes.io/name: gpurdma
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root, a component's name and its further labels. Nothing here names the version: only a real change rolls pods. */}}
{{- define "gpurdma.podLabels" -}}
{{- $root := first . -}}
{{- $own := include "gpurdma.selector" (index . 1) | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/instance" $root.Release.Name -}}
{{- merge $own (last . | default dict) $root.Values.commonLabels | toYaml -}}
{{- end }}

{{/* Takes the root and a component's name. */}}
{{- define "gpurdma.labels" -}}
{{- $root := first . -}}
{{- $own := include "gpurdma.selector" (last .) | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/instance" $root.Release.Name -}}
{{- $_ := set $own "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $own "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- merge $own $root.Values.commonLabels | toYaml -}}
{{- end }}

{{/*
Takes the root and an image's values. A published chart names its images in annotations and not in its values, which
--reuse-values would carry over to the next version. Each of their digests goes with one repository and tag alone.
*/}}
{{- define "gpurdma.image" -}}
{{- $chart := (first .).Chart -}}
{{- $image := last . -}}
{{- $repository := $image.repository | default (index $chart.Annotations "gpurdma.io/repository") | default "localhost/gpurdma" -}}
{{- $name := printf "%s:%s" $repository ($image.tag | default $chart.AppVersion) -}}
{{- $published := index $chart.Annotations "gpurdma.io/digests" | default "{}" | fromJson -}}
{{ $name }}{{ with $image.digest | default (get $published $name) }}@{{ . }}{{ end }}
{{- end }}

{{/* Takes a duration such as 1h30m. */}}
{{- define "gpurdma.seconds" -}}
{{- $units := dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 -}}
{{- $total := 0 -}}
{{- range regexFindAll "[0-9.]+[a-z]+" . -1 -}}
{{- $total = addf $total (mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-z]+" .))) -}}
{{- end -}}
{{- $total -}}
{{- end }}

{{/* Not empty when Helm is talking to a cluster, which `helm template` is not. */}}
{{- define "gpurdma.online" -}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}true{{ end -}}
{{- end }}

{{/* Not empty unless link checks are turned off. Values that are reused from an older chart do not mention them. */}}
{{- define "gpurdma.checksLinks" -}}
{{- if dig "enabled" true (.Values.linkChecks | default dict) }}true{{ end -}}
{{- end }}

{{/*
Takes the root, a component's values and its affinity. Our pods must run on a node that we have tainted, or nobody would
see its repair. That holds while nodeTaint is off too, as it is then that the operator lifts what is left.
*/}}
{{- define "gpurdma.placement" -}}
{{- $root := index . 0 -}}
{{- $values := index . 1 -}}
{{- $tolerations := $values.tolerations | default list -}}
{{- with $root.Values.startupTaint.key -}}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") -}}
{{- end -}}
{{- $tolerations = append $tolerations (dict "key" "gpurdma.io/unhealthy" "operator" "Exists" "effect" "NoSchedule") -}}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toJson }}
tolerations: {{ toJson $tolerations }}
{{- with index . 2 }}
affinity: {{ toJson . }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{/* What the operator and the prune job run as. It passes the restricted Pod Security level, and names no UID, as OpenShift picks one. */}}
{{- define "gpurdma.restrictedContainer" -}}
image: {{ include "gpurdma.image" (list . .Values.image) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ .Values.operator.resources | default dict | toJson }}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/*
A service account with its roles. Takes root, component, clusterRules, and optionally namespaceRules and
annotations.
*/}}
{{- define "gpurdma.account" -}}
{{- $name := printf "gpurdma-%s" .component -}}
{{- $cluster := dict "name" $name "labels" (include "gpurdma.labels" (list .root .component) | fromYaml) -}}
{{- with .annotations }}{{ $_ := set $cluster "annotations" . }}{{ end -}}
{{- $namespaced := merge (dict "namespace" .root.Release.Namespace) $cluster -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $namespaced | nindent 2 }}
{{- range $kind, $role := dict "ClusterRole" (list $cluster .clusterRules) "Role" (list $namespaced .namespaceRules) }}
{{- with last $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- first $role | toYaml | nindent 2 }}
rules: {{- trim . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- first $role | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}
{{- end }}
