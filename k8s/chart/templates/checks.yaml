{{- /* Refuses what values.schema.json cannot, or cannot explain. It renders nothing. */}}

{{- /* A CronJob's name may have 52 characters, and the names of executors' pods begin with a Job's. */}}
{{- if not (regexMatch "^[a-z0-9-]{1,24}$" .Release.Name) }}
  {{- fail "the release's name begins those of its Jobs and pods; choose one of up to 24 characters, without dots" }}
{{- end }}

{{- range $name, $_ := .Values.env }}
  {{- if and (regexMatch "(?i)secret|passw|token|credential|access_?key|api_?key" $name) (not (hasSuffix "_FILE" $name)) }}
    {{- fail (printf "env.%s would show in the pods' specs; put it in a Secret, and name that in envFrom" $name) }}
  {{- end }}
{{- end }}

{{- $instead := dict
  "num-executors" "executors.count" "executor-cores" "executors.cores" "executor-memory" "executors.memory"
  "image" "image" "env" "env" "secret-env" "envFrom" "volume" "volumes and volumeMounts"
  "data" "the job's `data`" "output" "the job's `output` or `runs`"
}}
{{- $fixed := list "master" "deploy-mode" "name" "namespace" "driver-port" "pod-template" "executor-pod-template" "driver-pod-template" }}
{{- $nightly := .Values.nightly }}
{{- range $key, $flags := dict "train.flags" .Values.train.flags "bench.flags" .Values.bench.flags "nightly.flags" $nightly.flags "nightly.firstFlags" $nightly.firstFlags }}
  {{- range $name, $_ := $flags }}
    {{- if hasKey $instead $name }}
      {{- fail (printf "%s cannot have %s; set %s instead" $key $name (get $instead $name)) }}
    {{- else if or (has $name $fixed) (and (hasPrefix "nightly" $key) (has $name (list "continue-from" "overwrite"))) }}
      {{- fail (printf "%s cannot have %s, which the chart decides; remove it" $key $name) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range $name, $_ := $nightly.firstFlags }}
  {{- if hasKey $nightly.flags $name }}
    {{- fail (printf "%s is in nightly.flags and in nightly.firstFlags; keep one" $name) }}
  {{- end }}
{{- end }}

{{- if $nightly.enabled }}
  {{- if not (contains "{day}" $nightly.data) }}
    {{- fail "nightly.data must name each day's data with {day}, as in /data/days/{day}.csv" }}
  {{- end }}
  {{- if ge (int $nightly.waitSeconds) (int $nightly.deadlineSeconds) }}
    {{- fail "nightly.deadlineSeconds includes the wait for data; make it more than nightly.waitSeconds" }}
  {{- end }}
{{- end }}

{{- /* An output elsewhere in the pod would be lost with it. */}}
{{- range $job, $output := dict "train" .Values.train.output "bench" .Values.bench.output "nightly" $nightly.runs "dataset" "/data/fashion-mnist" }}
  {{- if and (get $.Values $job).enabled (hasPrefix "/" $output) (not (and $.Values.claim (hasPrefix "/data/" (clean $output)))) }}
    {{- fail (printf "%s writes to %s, which is not on the claim; set `claim`, and write under /data/" $job $output) }}
  {{- end }}
{{- end }}
