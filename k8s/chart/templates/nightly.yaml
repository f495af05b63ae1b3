{{- with .Values.nightly }}
{{- if .enabled }}
{{- $name := printf "%s-nightly" $.Release.Name }}
{{- $first := include "podring.flags" .firstFlags | fromJsonArray }}
{{- $flags := include "podring.driverFlags" (dict "root" $ "name" $name "flags" .flags) | fromJsonArray }}
{{- /* The image's train-nightly says what these mean. */}}
{{- $jobName := dict "fieldRef" (dict "fieldPath" "metadata.labels['batch.kubernetes.io/job-name']") }}
{{- $env := list
  (dict "name" "NIGHTLY_JOB" "valueFrom" $jobName)
  (dict "name" "NIGHTLY_RELEASE" "value" $.Release.Name)
  (dict "name" "NIGHTLY_DAYS_AGO" "value" (toJson .daysAgo))
  (dict "name" "NIGHTLY_DATA" "value" .data)
  (dict "name" "NIGHTLY_RUNS" "value" (clean .runs))
  (dict "name" "NIGHTLY_WAIT_FOR" "value" (include "podring.waitFor" (dict "root" $ "job" .)))
  (dict "name" "NIGHTLY_WAIT_SECONDS" "value" (toJson .waitSeconds))
  (dict "name" "NIGHTLY_FIRST_FLAGS" "value" (len $first | toString))
}}
{{- $pod := dict "root" $ "labels" (dict "podring/role" "driver") "command" (list "train-nightly") "args" (concat $first $flags) "env" $env -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ toJson $name }}
  labels:
    {{- include "podring.releaseLabels" $ | nindent 4 }}
spec:
  schedule: {{ toJson .schedule }}
  timeZone: Etc/UTC # A run's day is counted in UTC too.
  suspend: {{ .suspend }}
  concurrencyPolicy: Forbid # Each run needs the one before it.
  successfulJobsHistoryLimit: {{ toJson .keepJobs }}
  failedJobsHistoryLimit: {{ toJson .keepJobs }}
  jobTemplate:
    metadata:
      {{- include "podring.driverMetadata" (dict "root" $ "name" $name) | nindent 6 }}
    spec:
      activeDeadlineSeconds: {{ toJson .deadlineSeconds }}
      {{- include "podring.restartDriver" $ | nindent 6 }}
      template:
        {{- include "podring.jobPod" $pod | nindent 8 }}
{{- end }}
{{- end }}
