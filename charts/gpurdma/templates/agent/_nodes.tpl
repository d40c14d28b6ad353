{{/* What the cluster's nodes show about where agents belong. `helm template` sees none. */}}

{{/*
The labels of each node that is seen to have an NVIDIA GPU, as a JSON list. Listing a large cluster takes seconds
and many templates ask, so the answer is kept in the root.
*/}}
{{- define "gpurdma.nvidiaNodes" -}}
{{- if not (hasKey . "gpurdmaNvidiaNodes") -}}
{{- $sliced := dict -}}
{{- if .Capabilities.APIVersions.Has "resource.k8s.io/v1" -}}
{{- range (lookup "resource.k8s.io/v1" "ResourceSlice" "" "").items -}}
{{- if eq .spec.driver "gpu.nvidia.com" }}{{ $_ := set $sliced (.spec.nodeName | default "") true }}{{ end -}}
{{- end -}}
{{- end -}}
{{- $found := list -}}
{{- range (lookup "v1" "Node" "" "").items -}}
{{- $labels := .metadata.labels | default dict -}}
{{- $offers := dig "status" "capacity" dict . | keys | join " " | regexMatch "nvidia[.]com/(gpu|mig-)" -}}
{{- if or $offers (hasKey $sliced .metadata.name) (hasKey $labels "nvidia.com/gpu.present") -}}
{{- $found = append $found $labels -}}
{{- end -}}
{{- end -}}
{{- $_ := set . "gpurdmaNvidiaNodes" (toJson $found) -}}
{{- end -}}
{{- .gpurdmaNvidiaNodes -}}
{{- end }}

{{/* Takes the root and node requirements. Not empty if there are NVIDIA nodes, and each has a label that one of them asks for. */}}
{{- define "gpurdma.nvidiaNodesMeet" -}}
{{- $nodes := include "gpurdma.nvidiaNodes" (first .) | fromJsonArray -}}
{{- $all := not (empty $nodes) -}}
{{- range $labels := $nodes -}}
{{- $meets := false -}}
{{- range last $ -}}
{{- $listed := and (eq .operator "In") (has (get $labels .key) (.values | default list)) -}}
{{- if and (hasKey $labels .key) (or (eq .operator "Exists") $listed) }}{{ $meets = true }}{{ break }}{{ end -}}
{{- end -}}
{{- if not $meets }}{{ $all = false }}{{ break }}{{ end -}}
{{- end -}}
{{- if $all }}true{{ end -}}
{{- end }}
