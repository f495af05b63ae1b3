{{- if include "podring.hasBudget" . -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ toJson .Release.Name }}
spec:
  # A label has one value, so no pod is under two budgets, which would block its eviction.
  selector:
    matchLabels:
      podring/role: executor
      disruption-budget: {{ toJson .Release.Name }}
  # maxUnavailable would allow no eviction at all, since the executors' owner has no replica count.
  minAvailable: {{ toJson .Values.disruptionBudget.minAvailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
{{- end }}
