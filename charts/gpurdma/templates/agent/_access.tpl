{{/* How an agent gets to see GPUs, where the values leave that to the cluster. */}}

{{/*
Takes the root, an API version and a kind. The cluster's one object of that kind as JSON, or nothing. Offline,
only its API can be known.
*/}}
{{- define "gpurdma.singleton" -}}
{{- $root := first . -}}
{{- if $root.Capabilities.APIVersions.Has (rest . | join "/") -}}
{{- if include "gpurdma.online" $root -}}
{{- with (lookup (index . 1) (index . 2) "" "").items }}{{ first . | toJson }}{{ end -}}
{{- else }}{}{{ end -}}
{{- end -}}
{{- end }}

{{/* The GPU Operator with its device plugin. */}}
{{- define "gpurdma.clusterPolicy" -}}
{{- include "gpurdma.singleton" (list . "nvidia.com/v1" "ClusterPolicy") -}}
{{- end }}

{{/* The GPU Operator with its DRA driver. */}}
{{- define "gpurdma.gpuCluster" -}}
{{- include "gpurdma.singleton" (list . "nvidia.com/v1alpha1" "GPUCluster") -}}
{{- end }}

{{/* Not empty from 1.34. An older API server drops `adminAccess` in silence, and the claim takes every GPU. */}}
{{- define "gpurdma.hasAdminAccess" -}}
{{- if semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version }}true{{ end -}}
{{- end }}

{{/* Takes the root and a DeviceClass's name. Not empty if an agent could claim its devices and leave them free. */}}
{{- define "gpurdma.hasDeviceClass" -}}
{{- $root := first . -}}
{{- if and (include "gpurdma.hasAdminAccess" $root) ($root.Capabilities.APIVersions.Has "resource.k8s.io/v1") -}}
{{- if lookup "resource.k8s.io/v1" "DeviceClass" "" (last .) }}true{{ end -}}
{{- end -}}
{{- end }}

{{/* Takes a ClusterPolicy. Not empty under CRI-O without CDI, where the GPU Operator uses a hook and no runtime class. */}}
{{- define "gpurdma.usesRuntimeHook" -}}
{{- if not (dig "spec" "cdi" "enabled" true .) -}}
{{- range (lookup "v1" "Node" "" "").items -}}
{{- if hasPrefix "cri-o" (dig "status" "nodeInfo" "containerRuntimeVersion" "" .) }}true{{ break }}{{ end -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* Takes the root and a pool's values. */}}
{{- define "gpurdma.chosenAccess" -}}
{{- $root := first . -}}
{{- $pool := last . -}}
{{- $policy := include "gpurdma.clusterPolicy" $root -}}
{{- $namespace := lookup "v1" "Namespace" "" $root.Release.Namespace -}}
{{- /* Without this label the API server refuses the claim, and with it the whole install. */ -}}
{{- $mayClaim := eq "true" (dig "metadata" "labels" "resource.kubernetes.io/admin-access" "" $namespace) -}}
{{- $dra := and $mayClaim (include "gpurdma.hasDeviceClass" (list $root $pool.deviceClassName)) -}}
{{- if $policy -}}
{{- if dig "spec" "cdi" "nriPluginEnabled" false (fromJson $policy) }}nri
{{- else if include "gpurdma.usesRuntimeHook" (fromJson $policy) }}default
{{- else }}runtimeClass
{{- end -}}
{{- else if and $dra (include "gpurdma.gpuCluster" $root) }}dra
{{- else if lookup "node.k8s.io/v1" "RuntimeClass" "" $pool.runtimeClassName }}runtimeClass
{{- else if $dra }}dra
{{- else if contains "-gke" (toString $root.Capabilities.KubeVersion.GitVersion) }}gke
{{- else }}default
{{- end -}}
{{- end }}

{{/* Takes a DeviceClass's name. Admin access shows every device, a tainted one too, and leaves each of them free. */}}
{{- define "gpurdma.claimSpec" -}}
devices:
  requests:
    - name: gpus
      exactly:
        deviceClassName: {{ quote . }}
        allocationMode: All
        adminAccess: true
        tolerations: [{operator: Exists}]
{{- end }}

{{/*
Takes the root and a DeviceClass's name. A claim template cannot be changed, so its name follows its spec. A server
without device taints drops the tolerations, so the name also changes when they arrive.
*/}}
{{- define "gpurdma.claimName" -}}
{{- $served := (first .).Capabilities -}}
{{- $taints := or (semverCompare ">=1.36.0-0" $served.KubeVersion.Version) ($served.APIVersions.Has "resource.k8s.io/v1alpha3/DeviceTaintRule") -}}
gpurdma-agent-{{ print (include "gpurdma.claimSpec" (last .)) $taints | sha256sum | trunc 8 }}
{{- end }}
