{{- /* Values that are each right alone and wrong together, which the schema cannot say. */}}
{{- $agent := .Values.agent }}
{{- if lt (include "gpurdma.seconds" .Values.staleAfter | float64) (include "gpurdma.seconds" $agent.heartbeatInterval | mulf 3) }}
{{- fail (printf "staleAfter (%s) must be at least three times agent.heartbeatInterval (%s), or one late heartbeat removes labels" .Values.staleAfter $agent.heartbeatInterval) }}
{{- end }}
{{- if lt (include "gpurdma.seconds" $agent.retryMax | float64) (include "gpurdma.seconds" $agent.retryMin | float64) }}
{{- fail (printf "agent.retryMax (%s) must not be less than agent.retryMin (%s)" $agent.retryMax $agent.retryMin) }}
{{- end }}
