{{- /* Refuses what values.schema.json cannot, or cannot explain. It renders nothing. */}}

{{- /* A CronJob's name may have 52 characters, and the names of executors' pods begin with a Job's. */}}
{{- if not (regexMatch "^[a-z0-9-]{1,24}$" .Release.Name) }}
  {{- fail "the release's name begins those of its Jobs and pods; choose one of up to 24 characters, without dots" }}
{{- end }}

{{- /* The rule of podring's LooksSecret, but a variable may name the file that holds a secret. */}}
{{- range $name, $value := .Values.env }}
  {{- $named := regexReplaceAll "[_.-]" $name "" | regexMatch "(?i)secret|passw|token|credential|accesskey|apikey" }}
  {{- if or (and $named (not (hasSuffix "_FILE" $name))) (regexMatch "://[^/ ]*:[^/ ]*@" $value) }}
    {{- fail (printf "env.%s would show in the pods' specs; put it in a Secret, and name that in envFrom" $name) }}
  {{- end }}
{{- end }}

{{- $instead := dict
  "num-executors" "executors.count" "executor-cores" "executors.cores" "executor-memory" "executors.memory"
  "driver-cores" "driver.resources" "driver-memory" "driver.resources"
  "driver-node-selector" "driver.nodeSelector" "driver-toleration" "driver.tolerations"
  "image" "image" "env" "env" "secret-env" "envFrom" "volume" "volumes and volumeMounts"
  "data" "the job's `data`" "output" "the job's `output` or `runs`"
}}
{{- $fixed := list "master" "deploy-mode" "name" "namespace" "driver-port" "pod-template" "executor-pod-template" "driver-pod-template" "detach" "upload-path" }}
{{- $nightly := .Values.nightly }}
{{- range $key, $flags := dict "train.flags" .Values.train.flags "bench.flags" .Values.bench.flags "nightly.flags" $nightly.flags "nightly.firstFlags" $nightly.firstFlags }}
  {{- range $name, $value := $flags }}
    {{- if hasKey $instead $name }}
      {{- fail (printf "%s cannot have %s; set %s instead" $key $name (get $instead $name)) }}
    {{- else if or (has $name $fixed) (and (hasPrefix "nightly" $key) (has $name (list "continue-from" "overwrite"))) }}
      {{- fail (printf "%s cannot have %s, which the chart decides; remove it" $key $name) }}
    {{- else if has $name (list "dry-run" "help") }}
      {{- fail (printf "%s cannot have %s, with which the job would succeed and do nothing; remove it" $key $name) }}
    {{- else if and (hasPrefix "nightly" $key) (eq $name "checkpoint-dir") (not (contains "{day}" (toString $value))) }}
      {{- fail (printf "%s.checkpoint-dir must have {day}, since no run can resume another day's checkpoint; or remove it, as a run keeps checkpoints in its output" $key) }}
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
