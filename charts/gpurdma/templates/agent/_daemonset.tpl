{{- define "gpurdma.agentEnv" -}}
{{- $agent := .Values.agent -}}
{{- $access := include "gpurdma.gpuAccess" . -}}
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

{{/* The DaemonSet that the operator creates and keeps. docs/security.md explains each privilege. */}}
{{- define "gpurdma.daemonSet" -}}
{{- $agent := .Values.agent -}}
{{- $access := include "gpurdma.gpuAccess" . -}}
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
  name: gpurdma-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpurdma.podLabels" (list . "agent") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpurdma.selector" "agent" | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ toJson $agent.maxUnavailable }}
  template:
    metadata:
      labels: {{- include "gpurdma.podLabels" (list . "agent") | nindent 8 }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: gpurdma-agent
      hostNetwork: true
      hostPID: true
      enableServiceLinks: false
      {{- include "gpurdma.placement" (list . $agent (include "gpurdma.agentAffinity" . | fromJson)) | nindent 6 }}
      {{- if eq $access "runtimeClass" }}
      runtimeClassName: {{ quote $agent.runtimeClassName }}
      {{- else if eq $access "dra" }}
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: gpurdma-agent}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "gpurdma.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --node-name=$(NODE_NAME)
            - --gpu-access={{ $access }}
            - --health-file=/tmp/alive
            - --stale-after={{ .Values.staleAfter }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- range list "root" "busyGpus" "timeout" "lookInterval" "heartbeatInterval" "reprobeInterval" "retryMin" "retryMax" "bootWait" "flapWindow" "flapHold" "restartAfter" }}
            - {{ printf "--%s=%s" (kebabcase .) (get $agent .) | quote }}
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
          env: {{- include "gpurdma.agentEnv" . | nindent 12 }}
          resources: {{ toJson $resources }}
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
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
