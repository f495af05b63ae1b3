{{- if .Values.dataset.enabled }}
{{- $args := list "data" "fetch" "fashion-mnist" "--output=/data/fashion-mnist" }}
{{- with .Values.dataset.mirror }}
{{- $args = append $args (printf "--mirror=%s" .) }}
{{- end }}
{{- $pod := include "podring.jobPod" (dict "root" . "labels" dict "command" (list "podring") "args" $args) -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "podring.jobName" (dict "name" (printf "%s-dataset" .Release.Name) "pod" $pod) }}
  labels:
    {{- include "podring.releaseLabels" . | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    {{- $pod | nindent 4 }}
{{- end }}
