{{- if .Values.bench.enabled }}
{{- $name := printf "%s-bench" .Release.Name }}
{{- $pod := include "podring.driverPod" (dict "root" . "command" "bench") -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "podring.jobName" (dict "name" $name "pod" $pod) }}
  {{- include "podring.driverMetadata" (dict "root" . "name" $name) | nindent 2 }}
spec:
  backoffLimit: 0
  template:
    {{- $pod | nindent 4 }}
{{- end }}
