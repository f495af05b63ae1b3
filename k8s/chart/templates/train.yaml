{{- if .Values.train.enabled }}
{{- $name := printf "%s-train" .Release.Name }}
{{- $pod := include "podring.driverPod" (dict "root" . "command" "train") -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "podring.jobName" (dict "name" $name "pod" $pod) }}
  {{- include "podring.driverMetadata" (dict "root" . "name" $name) | nindent 2 }}
spec:
  {{- include "podring.restartDriver" . | nindent 2 }}
  template:
    {{- $pod | nindent 4 }}
{{- end }}
