{{- $operator := .Values.operator -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpurdma-operator
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpurdma.labels" (list . "operator") | nindent 4 }}
spec:
  replicas: {{ $operator.replicas }}
  selector:
    matchLabels: {{- include "gpurdma.selector" "operator" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpurdma.podLabels" (list . "operator" $operator.podLabels) | nindent 8 }}
      annotations:
        # A new pod has the new template at once. A running one gets it a minute or two later.
        gpurdma.io/agent-template: {{ include "gpurdma.daemonSets" . | sha256sum | quote }}
        # Where the pod's image has been rewritten, the operator replaces this one in the agents' template alike.
        gpurdma.io/chart-image: {{ include "gpurdma.image" (list . .Values.image) | quote }}
        {{- with $operator.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: gpurdma-operator
      enableServiceLinks: false
      {{- include "gpurdma.placement" (list . $operator $operator.affinity) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gpurdma.selector" "operator" | nindent 14 }}
      containers:
        - name: operator
          {{- include "gpurdma.restrictedContainer" . | nindent 10 }}
          args:
            - operator
            - --namespace={{ .Release.Namespace }}
            - --agent-template=/etc/gpurdma/daemonset.yaml
            - --agent-start-timeout={{ $operator.agentStartTimeout }}
            - --leader-elect
            - --metrics-port={{ .Values.metrics.port }}
            - --stale-after={{ .Values.staleAfter }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if .Values.startupTaint.key }}
            - --startup-taint={{ .Values.startupTaint.key }}
            - --startup-timeout={{ .Values.startupTaint.timeout }}
            {{- if .Values.startupTaint.keepOnFailure }}
            - --keep-taint-on-failure
            {{- end }}
            {{- end }}
            {{- if (.Values.nodeTaint).enabled }}
            - --node-taint
            {{- with .Values.nodeTaint.maxPercent }}
            - --node-taint-max-percent={{ . }}
            {{- end }}
            {{- with .Values.nodeTaint.after }}
            - --node-taint-after={{ . }}
            {{- end }}
            {{- end }}
            {{- if (.Values.deviceTaints).enabled }}
            - --device-taints
            - --device-taints-owner=gpurdma-device-taints
            {{- with .Values.deviceTaints.maxPercent }}
            - --device-taints-max-percent={{ . }}
            {{- end }}
            {{- end }}
            {{- if (.Values.nodeCondition).enabled }}
            - --node-condition
            {{- with .Values.nodeCondition.maxPercent }}
            - --node-condition-max-percent={{ . }}
            {{- end }}
            {{- end }}
            {{- if include "gpurdma.checksLinks" . }}
            {{- range $name := list "interval" "trafficClass" "groupBy" }}
            {{- with get ($.Values.linkChecks | default dict) $name }}
            - --link-check-{{ kebabcase $name }}={{ . }}
            {{- end }}
            {{- end }}
            {{- else }}
            - --no-link-checks
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 100
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 3
          volumeMounts:
            - {name: agent-template, mountPath: /etc/gpurdma, readOnly: true}
      volumes:
        - {name: agent-template, configMap: {name: gpurdma-agent}}
