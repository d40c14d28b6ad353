{{- /* Values that are each right alone and wrong together, or wrong for this cluster, which the schema cannot say. */}}
{{- if eq .Values.startupTaint.key "gpurdma.io/unhealthy" }}
{{- fail "startupTaint.key: gpurdma.io/unhealthy is the taint of nodeTaint. Choose another key" }}
{{- end }}

{{- $named := dict "amd-auto" "the chart's own pool for AMD nodes" }}
{{- range $index, $pool := .Values.agent.pools }}
{{- $path := printf "agent.pools[%d]" $index }}
{{- with get $named $pool.name }}
{{- fail (printf "%s.name: %q is already the name of %s" $path $pool.name .) }}
{{- end }}
{{- $_ := set $named $pool.name $path }}
{{- end }}

{{- range include "gpurdma.pools" . | fromJsonArray }}
{{- if lt (include "gpurdma.seconds" $.Values.staleAfter | float64) (include "gpurdma.seconds" .heartbeatInterval | mulf 3) }}
{{- fail (printf "staleAfter (%s) must be at least three times %s.heartbeatInterval (%s), or one late heartbeat removes labels" $.Values.staleAfter .path .heartbeatInterval) }}
{{- end }}
{{- if lt (include "gpurdma.seconds" .retryMax | float64) (include "gpurdma.seconds" .retryMin | float64) }}
{{- fail (printf "%s.retryMax (%s) must not be less than %s.retryMin (%s)" .path .retryMax .path .retryMin) }}
{{- end }}
{{- if hasSuffix ".sock" .podResourcesPath }}
{{- fail (printf "%s.podResourcesPath must be the folder of the kubelet's socket, such as %s" .path (dir .podResourcesPath)) }}
{{- end }}
{{- if and (eq .gpuAccess "dra") (not (include "gpurdma.hasAdminAccess" $)) }}
{{- fail (printf "%s.gpuAccess: dra needs Kubernetes 1.34 or later. On %s the agent would take every GPU from the jobs. Choose another mode, or give `helm template` the cluster's --kube-version" .path $.Capabilities.KubeVersion.Version) }}
{{- end }}
{{- end }}
