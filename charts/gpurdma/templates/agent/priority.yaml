apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpurdma-agent
  labels: {{- include "gpurdma.labels" (list . "agent") | nindent 4 }}
description: No job preempts an agent, and no agent preempts a job.
# The highest that a class outside the system's own may have.
value: 1000000000
preemptionPolicy: Never
