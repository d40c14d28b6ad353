{{/* The GPU Operator's ClusterPolicy as JSON, or nothing. Offline, only its API can be known. */}}
{{- define "gpurdma.gpuOperator" -}}
{{- if .Capabilities.APIVersions.Has "nvidia.com/v1/ClusterPolicy" -}}
{{- if include "gpurdma.online" . -}}
{{- with (lookup "nvidia.com/v1" "ClusterPolicy" "" "").items }}{{ first . | toJson }}{{ end -}}
{{- else }}{}{{ end -}}
{{- end -}}
{{- end }}

{{/* The newest version of the DRA API that the cluster serves, or nothing. */}}
{{- define "gpurdma.draVersion" -}}
{{- $newest := "" -}}
{{- range list "resource.k8s.io/v1beta1" "resource.k8s.io/v1beta2" "resource.k8s.io/v1" -}}
{{- if $.Capabilities.APIVersions.Has . }}{{ $newest = . }}{{ end -}}
{{- end -}}
{{- $newest -}}
{{- end }}

{{- define "gpurdma.hasDeviceClass" -}}
{{- with include "gpurdma.draVersion" . -}}
{{- if lookup . "DeviceClass" "" $.Values.agent.deviceClassName }}true{{ end -}}
{{- end -}}
{{- end }}

{{- define "gpurdma.gpuAccess" -}}
{{- $operator := include "gpurdma.gpuOperator" . -}}
{{- $namespace := lookup "v1" "Namespace" "" .Release.Namespace -}}
{{- /* Without this label the API server refuses the claim, and with it the whole install. */ -}}
{{- $mayClaim := eq "true" (dig "metadata" "labels" "resource.kubernetes.io/admin-access" "" $namespace) -}}
{{- if .Values.agent.gpuAccess -}}
{{ .Values.agent.gpuAccess }}
{{- else if dig "spec" "cdi" "nriPluginEnabled" false ($operator | default "{}" | fromJson) -}}
nri
{{- else if or $operator (lookup "node.k8s.io/v1" "RuntimeClass" "" .Values.agent.runtimeClassName) -}}
runtimeClass
{{- else if and $mayClaim (include "gpurdma.hasDeviceClass" .) -}}
dra
{{- else if contains "-gke" (toString .Capabilities.KubeVersion.GitVersion) -}}
gke
{{- else -}}
default
{{- end -}}
{{- end }}

{{/* A pod with NVIDIA's runtime class or claim cannot start on other nodes, so keep off them where labels allow. */}}
{{- define "gpurdma.agentNodes" -}}
{{- $access := include "gpurdma.gpuAccess" . -}}
{{- $labelled := or (eq $access "gke") (and (ne $access "default") (include "gpurdma.gpuOperator" .)) -}}
{{- .Values.agent.nodes | default (empty $labelled | ternary "all" "gpu") -}}
{{- end }}

{{/* Kubernetes ORs terms and ANDs within one, so "all of these must hold" is the product of their terms. */}}
{{- define "gpurdma.agentAffinity" -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $affinity := .Values.agent.affinity | default dict | deepCopy -}}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" list $affinity | default (list dict) -}}
{{- /* The GPU Operator takes its clients off a node by this label while it changes the driver. */ -}}
{{- $client := "nvidia.com/gpu.deploy.client" -}}
{{- $choices := list (list (dict "key" $client "operator" "In" "values" (list "true")) (dict "key" $client "operator" "DoesNotExist")) -}}
{{- if eq (include "gpurdma.agentNodes" .) "gpu" }}{{ $choices = append $choices .Values.agent.gpuNodes }}{{ end -}}
{{- range $choice := $choices -}}
{{- $product := list -}}
{{- range $term := $terms -}}
{{- range $choice -}}
{{- $product = append $product (set (deepCopy $term) "matchExpressions" (append ($term.matchExpressions | default list) .)) -}}
{{- end -}}
{{- end -}}
{{- $terms = $product -}}
{{- end -}}
{{- $nodeAffinity := set ($affinity.nodeAffinity | default dict) $required (dict "nodeSelectorTerms" $terms) -}}
{{- set $affinity "nodeAffinity" $nodeAffinity | toJson -}}
{{- end }}
