{{- /* For people and their jobs. Nothing is bound to them, and they are not aggregated into the built-in roles. */}}
{{- define "gpurdma.viewer.rules" }}
  - {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities, gpurdmachecks], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses], verbs: [list]}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpurdma-viewer
  labels: {{- include "gpurdma.labels" (list . "viewer") | nindent 4 }}
rules: {{- include "gpurdma.viewer.rules" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpurdma-checker
  labels: {{- include "gpurdma.labels" (list . "checker") | nindent 4 }}
rules: {{- include "gpurdma.viewer.rules" . }}
  - {apiGroups: [gpurdma.io], resources: [gpurdmachecks], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpurdma-maintainer
  labels: {{- include "gpurdma.labels" (list . "maintainer") | nindent 4 }}
rules: {{- include "gpurdma.viewer.rules" . }}
  - {apiGroups: [gpurdma.io], resources: [gpurdmachecks], verbs: [create, delete]}
  # For `reprobe` and `verify`. This reaches a report's spec, and not its status.
  - {apiGroups: [gpurdma.io], resources: [gpurdmacapabilities], verbs: [patch]}
