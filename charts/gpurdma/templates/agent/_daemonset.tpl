{{/* Takes a pool. */}}
{{- define "gpurdma.agentEnv" -}}
{{- $agent := . -}}
{{- $access := $agent.gpuAccess -}}
{{- $own := dict -}}
{{- /* With NRI and DRA the devices come by CDI, and this variable would make a default runtime add them twice. */ -}}
{{- if has $access (list "default" "runtimeClass") -}}
{{- $own = dict "NVIDIA_VISIBLE_DEVICES" "all" "NVIDIA_DRIVER_CAPABILITIES" "compute,utility" -}}
{{- end -}}
{{- $libraries := list (eq $access "gke" | ternary "/usr/local/nvidia/lib64" "") (and $agent.rocmPath "/opt/rocm/lib") -}}
{{- with compact $libraries }}{{ $_ := set $own "LD_LIBRARY_PATH" (join ":" .) }}{{ end -}}
{{- range $agent.extraEnv }}{{ $_ := unset $own .name }}{{ end -}}
- {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
{{- range $name, $value := $own }}
- {name: {{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- range $agent.extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* Where `gpurdma` looks for the kubelet's socket, below its root. */}}
{{- define "gpurdma.podResourcesPath" }}/var/lib/kubelet/pod-resources{{ end }}

{{/*
Takes a pool. Where its container gets the socket's folder, as a JSON list: where `gpurdma probe` looks, with and without
the agent's --root. The second is left out inside a mount of the user's, where no mount point can be made if it is read-only.
*/}}
{{- define "gpurdma.podResourcesMounts" -}}
{{- $usual := include "gpurdma.podResourcesPath" . -}}
{{- $belowRoot := print .root $usual | clean -}}
{{- range .extraVolumeMounts -}}
{{- $inside := print (.mountPath | default "/" | clean | trimSuffix "/") "/" -}}
{{- if hasPrefix $inside (print $belowRoot "/") }}{{ $belowRoot = $usual }}{{ end -}}
{{- end -}}
{{- list $usual $belowRoot | uniq | toJson -}}
{{- end }}

{{/* The DaemonSets that the operator creates and keeps, as one YAML stream. */}}
{{- define "gpurdma.daemonSets" -}}
{{- range $index, $pool := include "gpurdma.pools" . | fromJsonArray -}}
{{- if $index }}{{ print "\n---\n" }}{{ end -}}
{{- include "gpurdma.daemonSet" (list $ $pool) -}}
{{- end -}}
{{- end }}

{{/* Takes the root and a pool. docs/security.md explains each privilege. */}}
{{- define "gpurdma.daemonSet" -}}
{{- $root := first . -}}
{{- $agent := last . | deepCopy -}}
{{- $access := $agent.gpuAccess -}}
{{- $_ := set $agent "priorityClassName" ($agent.priorityClassName | default "gpurdma-agent") -}}
{{- /* A selector cannot be changed, so that of `agent.*` matches the pools' pods too. Each pod's owner tells them apart. */ -}}
{{- $selector := include "gpurdma.selector" "agent" | fromYaml -}}
{{- with $agent.name }}{{ $_ := set $selector "gpurdma.io/pool" . }}{{ end -}}
{{- $labels := include "gpurdma.podLabels" (list $root "agent" (merge (dict) $selector ($agent.podLabels | default dict))) -}}
{{- $annotations := $agent.podAnnotations | default dict | deepCopy -}}
{{- if eq $access "nri" -}}
{{- $annotations = merge $annotations (dict "nvidia.cdi.k8s.io/container.agent" "management.nvidia.com/gpu=all") -}}
{{- end -}}
{{- $resources := $agent.resources | default dict | deepCopy -}}
{{- if eq $access "dra" }}{{ $_ := set $resources "claims" (list (dict "name" "gpus")) }}{{ end -}}
{{- /* No port to ask: the agent touches this file at each look. */ -}}
{{- $minutes := divf (include "gpurdma.seconds" $agent.lookInterval) 60 | ceil | add 4 -}}
{{- $alive := list "sh" "-c" (printf "find /tmp/alive -mmin -%d | grep -q ." $minutes) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $agent.daemonSet }}
  namespace: {{ quote $root.Release.Namespace }}
  labels: {{- nindent 4 $labels }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ toJson $agent.maxUnavailable }}
  template:
    metadata:
      labels: {{- nindent 8 $labels }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: gpurdma-agent
      hostNetwork: true
      hostPID: true
      enableServiceLinks: false
      {{- include "gpurdma.placement" (list $root $agent (include "gpurdma.agentAffinity" $agent | fromJson)) | nindent 6 }}
      {{- if eq $access "runtimeClass" }}
      runtimeClassName: {{ quote $agent.runtimeClassName }}
      {{- else if eq $access "dra" }}
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: {{ include "gpurdma.claimName" (list $root $agent.deviceClassName) | quote }}}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "gpurdma.image" (list $root $agent.image) | quote }}
          imagePullPolicy: {{ $agent.image.pullPolicy }}
          args:
            - agent
            - --node-name=$(NODE_NAME)
            - --gpu-access={{ $access }}
            - --health-file=/tmp/alive
            - --stale-after={{ $root.Values.staleAfter }}
            - --log-format={{ $root.Values.log.format }}
            - --log-level={{ $root.Values.log.level }}
            {{- range list "root" "busyGpus" "timeout" "lookInterval" "heartbeatInterval" "reprobeInterval" "retryMin" "retryMax" "bootWait" "flapWindow" "flapHold" "restartAfter" }}
            - {{ printf "--%s=%s" (kebabcase .) (get $agent .) | quote }}
            {{- end }}
            {{- if ne (clean (print "/" $agent.root)) "/" }}
            - --pod-resources-path={{ include "gpurdma.podResourcesPath" . }}
            {{- end }}
            {{- range $agent.gpus }}
            - {{ printf "--gpu=%s" . | quote }}
            {{- end }}
            {{- range $agent.nics }}
            - {{ printf "--nic=%s" . | quote }}
            {{- end }}
            {{- if $agent.acceptRegistration }}
            - --accept-registration
            {{- end }}
            {{- $expected := list }}
            {{- range $key, $value := $agent.expect }}
            {{- /* As JSON, because Go would print a large number with an exponent. */}}
            {{- $expected = append $expected (printf "%s=%s" $key (toJson $value | trimAll "\"")) }}
            {{- end }}
            {{- with $expected }}
            - {{ printf "--expect=%s" (join "," .) | quote }}
            {{- end }}
            {{- range $agent.ignoreFindings }}
            - --ignore-finding={{ . }}
            {{- end }}
            {{- if not (dig "bandwidth" true $agent) }}
            - --no-bandwidth
            {{- end }}
            {{- if not (dig "users" true $agent) }}
            - --no-users
            {{- end }}
          env: {{- include "gpurdma.agentEnv" $agent | nindent 12 }}
          resources: {{ toJson $resources }}
          # The root stays writable, as under crun before 1.26 CDI's hooks cannot link the driver's libraries otherwise.
          securityContext:
            privileged: true
            runAsUser: 0
          terminationMessagePolicy: FallbackToLogsOnError
          # A rollout waits for this, so a version that cannot start stops at the first nodes.
          startupProbe:
            exec: {command: {{ toJson $alive }}}
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 60
          # Seldom, as starting a process in the container costs more than the idle agent does.
          livenessProbe:
            exec: {command: {{ toJson $alive }}}
            periodSeconds: 120
            timeoutSeconds: 20
            failureThreshold: 2
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range include "gpurdma.podResourcesMounts" $agent | fromJsonArray }}
            - {name: pod-resources, mountPath: {{ quote . }}, readOnly: true}
            {{- end }}
            {{- if eq $access "gke" }}
            - {name: nvidia, mountPath: /usr/local/nvidia, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- if $agent.rocmPath }}
            - {name: rocm, mountPath: /opt/rocm, readOnly: true}
            {{- end }}
            {{- range $agent.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        # The folder and not the socket, which a kubelet that restarts makes anew.
        - {name: pod-resources, hostPath: {path: {{ quote $agent.podResourcesPath }}, type: DirectoryOrCreate}}
        {{- if eq $access "gke" }}
        - {name: nvidia, hostPath: {path: /home/kubernetes/bin/nvidia}}
        {{- end }}
        {{- with $agent.rocmPath }}
        - {name: rocm, hostPath: {path: {{ quote . }}}}
        {{- end }}
        {{- range $agent.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
