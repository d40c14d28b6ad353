{{/*
The agents' settings as a JSON list, one for each DaemonSet, that of `agent.*` itself first. Each has every key of
`agent` with nothing left to choose, and:

  name       the pool's; empty for `agent.*`
  path       where its values stand, for messages
  daemonSet  its DaemonSet's name
  image      as the chart's own `image`
  matches    node requirements, of which one holds for each of its nodes; none for `agent.*`
  provided   further requirements, which all hold for its nodes
  rules      lists of node requirements; an agent runs where one of each list holds
  waits      whether its pod has an anti-affinity, by which it waits until the node's old agent is gone
*/}}
{{- define "gpurdma.pools" -}}
{{- $agent := omit .Values.agent "pools" -}}
{{- /* `helm upgrade --reuse-values` hands on an older chart's defaults, which only this value gives away. */ -}}
{{- $version := .Values.valuesVersion | default 1 | int -}}
{{- if lt $version 2 }}{{ $_ := set $agent "busyGpus" "never" }}{{ end -}}
{{- if and (lt $version 3) (eq $agent.flapHold "10m") }}{{ $_ := set $agent "flapHold" "6h" }}{{ end -}}
{{- $policy := include "gpurdma.clusterPolicy" . -}}

{{- $pools := list -}}
{{- range $index, $given := .Values.agent.pools -}}
{{- $match := dict "key" $given.nodeLabel.key "operator" "Exists" -}}
{{- with $given.nodeLabel.values }}{{ $match = merge (dict "operator" "In" "values" .) $match }}{{ end -}}
{{- $own := dict "path" (printf "agent.pools[%d]" $index) "matches" (list $match) "nodes" "all" -}}
{{- $pools = append $pools (include "gpurdma.pool" (list $ $policy $agent $given $own) | fromJson) -}}
{{- end -}}

{{- $rest := include "gpurdma.pool" (list . $policy $agent (dict "name" "" "path" "agent" "matches" list)) | fromJson -}}
{{- if not $rest.nodes -}}
{{- /* A pod with NVIDIA's runtime class or claim cannot start on other nodes, so keep off them where labels allow. */ -}}
{{- $labelled := eq $rest.gpuAccess "gke" -}}
{{- if $rest.needsNvidia -}}
{{- $labelled = or $policy (include "gpurdma.gpuCluster" .) (include "gpurdma.nvidiaNodesMeet" (list . $rest.gpuNodes)) -}}
{{- end -}}
{{- $_ := set $rest "nodes" (empty $labelled | ternary "all" "gpu") -}}
{{- end -}}

{{- if $rest.needsNvidia -}}
{{- $matches := list
  (dict "key" "feature.node.kubernetes.io/amd-gpu" "operator" "In" "values" (list "true"))
  (dict "key" "feature.node.kubernetes.io/amd-vgpu" "operator" "In" "values" (list "true")) -}}
{{- $provided := list (dict "key" "nvidia.com/gpu.present" "operator" "NotIn" "values" (list "true")) -}}
{{- $selector := omit ($agent.nodeSelector | default dict) "nvidia.com/gpu.deploy.client" -}}
{{- $own := dict "name" "amd-auto" "path" "agent" "matches" $matches "provided" $provided "gpuAccess" "default" "nodes" $rest.nodes "nodeSelector" $selector -}}
{{- $pools = append $pools (include "gpurdma.pool" (list . $policy $agent $own) | fromJson) -}}
{{- end -}}

{{- /* From 26.7 the GPU Operator sets this label. It unloads a driver only when the pods that select it are gone. */ -}}
{{- $client := "nvidia.com/gpu.deploy.client" -}}
{{- if and $policy (include "gpurdma.nvidiaNodesMeet" (list . (list (dict "key" $client "operator" "Exists")))) -}}
{{- range $pool := append $pools $rest -}}
{{- if and $pool.needsNvidia (or $pool.name (eq $pool.nodes "gpu")) -}}
{{- $_ := set $pool "nodeSelector" (merge (dict) ($pool.nodeSelector | default dict) (dict $client "true")) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- /* The first match wins: a pool's nodes fail each way of matching an earlier pool. */ -}}
{{- $opposites := dict "In" "NotIn" "NotIn" "In" "Exists" "DoesNotExist" -}}
{{- $notEarlier := list -}}
{{- range $pool := append $pools $rest -}}
{{- $rules := concat (include "gpurdma.nodeRules" $pool | fromYamlArray) $notEarlier -}}
{{- $misses := list -}}
{{- with $pool.matches }}{{ $rules = append $rules . }}{{ end -}}
{{- range $pool.provided -}}
{{- $rules = append $rules (list .) -}}
{{- $misses = append $misses (set (deepCopy .) "operator" (get $opposites .operator)) -}}
{{- end -}}
{{- $_ := set $pool "rules" $rules -}}
{{- /*
Anti-affinity slows the scheduling of every pod, so `agent.*` does without where the user has no pools. A pool's rule
keeps it off all the same, though the scheduler then tries it again only after five minutes.
*/ -}}
{{- $_ := set $pool "waits" (or $pool.name $.Values.agent.pools | empty | not) -}}
{{- range $pool.matches -}}
{{- $notEarlier = append $notEarlier (prepend $misses (set (deepCopy .) "operator" (get $opposites .operator))) -}}
{{- end -}}
{{- end -}}
{{- prepend $pools $rest | toJson -}}
{{- end }}

{{/* Takes the root, the ClusterPolicy's JSON, and maps of settings, of which a later one's key replaces an earlier one's. */}}
{{- define "gpurdma.pool" -}}
{{- $root := first . -}}
{{- $policy := index . 1 | default "{}" | fromJson -}}
{{- $pool := dict -}}
{{- range slice . 2 }}{{ range $key, $value := . }}{{ $_ := set $pool $key $value }}{{ end }}{{ end -}}
{{- $_ := set $pool "daemonSet" (list "gpurdma-agent" $pool.name | compact | join "-") -}}
{{- $_ := set $pool "runtimeClassName" (coalesce $pool.runtimeClassName (dig "spec" "operator" "runtimeClass" "" $policy) "nvidia") -}}
{{- if not $pool.gpuAccess }}{{ $_ := set $pool "gpuAccess" (include "gpurdma.chosenAccess" (list $root $pool)) }}{{ end -}}
{{- $isK0s := contains "k0s" (toString $root.Capabilities.KubeVersion.GitVersion) -}}
{{- $kubelets := $isK0s | ternary "/var/lib/k0s/kubelet/pod-resources" (include "gpurdma.podResourcesPath" $root) -}}
{{- $_ := set $pool "podResourcesPath" ($pool.podResourcesPath | default $kubelets) -}}
{{- $_ := set $pool "needsNvidia" (has $pool.gpuAccess (list "runtimeClass" "nri" "dra")) -}}

{{- $image := deepCopy $root.Values.image -}}
{{- with $pool.image -}}
{{- /* The chart's digest is that of the chart's image. */ -}}
{{- if or .repository .tag }}{{ $_ := set $image "digest" "" }}{{ end -}}
{{- $image = mergeOverwrite $image . -}}
{{- end -}}
{{- set $pool "image" $image | toJson -}}
{{- end }}

{{/* Takes a pool. Where its agents may run, other pools aside. model/labels.py reads the drivers' labels alike. */}}
{{- define "gpurdma.nodeRules" -}}
# The GPU Operator takes the driver's users off a node while it changes the driver.
- - {key: nvidia.com/gpu.deploy.client, operator: In, values: ["true"]}
  - {key: nvidia.com/gpu.deploy.client, operator: DoesNotExist}
# Before 26.7 it sets only this label, which comes before it restarts the driver's pod.
- - {key: nvidia.com/gpu-driver-upgrade-state, operator: NotIn, values: [pod-restart-required]}
# With its DRA driver it sets only its own pods' labels, and cannot go on while a claim like the agent's is held.
- - {key: nvidia.com/gpu.deploy.dra-validator, operator: NotIn, values: [paused-for-driver-upgrade]}
# The Network Operator is replacing the NICs' driver.
- - {key: network.nvidia.com/operator.mofed.wait, operator: NotIn, values: ["true"]}
# Fargate runs no DaemonSet's pod.
- - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
{{- if .needsNvidia }}
# The GPU Operator gives such a node's GPUs to virtual machines, and the node gets no container toolkit.
- - {key: nvidia.com/gpu.deploy.sandbox-validator, operator: DoesNotExist}
{{- end }}
{{- if eq .nodes "gpu" }}
- {{ toJson .gpuNodes }}
{{- end }}
{{- end }}

{{/* Takes a pool. Kubernetes ORs terms and ANDs within one, so "all of these must hold" is the product of their terms. */}}
{{- define "gpurdma.agentAffinity" -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $affinity := .affinity | default dict | deepCopy -}}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" list $affinity | default (list dict) -}}
{{- range $choice := .rules -}}
{{- $product := list -}}
{{- range $term := $terms -}}
{{- range $choice -}}
{{- $product = append $product (set (deepCopy $term) "matchExpressions" (append ($term.matchExpressions | default list) .)) -}}
{{- end -}}
{{- end -}}
{{- $terms = $product -}}
{{- end -}}
{{- $_ := set $affinity "nodeAffinity" (set ($affinity.nodeAffinity | default dict) $required (dict "nodeSelectorTerms" $terms)) -}}
{{- if .waits -}}
{{- $agents := dict "matchLabels" (include "gpurdma.selector" "agent" | fromYaml) -}}
{{- $apart := dig "podAntiAffinity" $required list $affinity -}}
{{- $apart = append $apart (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $agents) -}}
{{- $_ := set $affinity "podAntiAffinity" (set ($affinity.podAntiAffinity | default dict) $required $apart) -}}
{{- end -}}
{{- toJson $affinity -}}
{{- end }}
