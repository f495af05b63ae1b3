{{/* The Jobs, and their drivers' command lines. Lists pass between templates as JSON. */}}

{{/* A map of flags as words. True gives a switch, false nothing, and a list repeats its flag. */}}
{{- define "podring.flags" -}}
{{- $words := list }}
{{- range $name, $given := . }}
  {{- range $value := kindIs "slice" $given | ternary $given (list $given) }}
    {{- if kindIs "string" $value }}
      {{- $words = append $words (printf "--%s=%s" $name $value) }}
    {{- else if not (kindIs "bool" $value) }}
      {{- /* printf would write a million as 1e+06. */}}
      {{- $words = append $words (printf "--%s=%s" $name (toJson $value)) }}
    {{- else if $value }}
      {{- $words = append $words (printf "--%s" $name) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $words }}
{{- end }}

{{/* The user's `flags`, and those for the cluster. Also takes `root` and the job's `name`. */}}
{{- define "podring.driverFlags" -}}
{{- $executors := .root.Values.executors }}
{{- $template := include "podring.executorTemplate" .root | fromYaml | toJson }}
{{- $cluster := dict "master" "k8s" "name" .name "executor-pod-template" $template }}
{{- $size := dict "num-executors" $executors.count "executor-cores" $executors.cores "executor-memory" $executors.memory }}
{{- include "podring.flags" (merge $cluster $size .flags) }}
{{- end }}

{{/* The path that a job waits for, or nothing. Takes `root` and the `job`'s values. */}}
{{- define "podring.waitFor" -}}
{{- if .job.waitFor }}
  {{- .job.waitFor }}
{{- else if and .root.Values.dataset.enabled (eq (clean .job.data) "/data/fashion-mnist") }}
  {{- /* The last file of the download. */ -}}
  /data/fashion-mnist/t10k-labels-idx1-ubyte.gz
{{- else if hasPrefix "/" .job.data }}
  {{- .job.data }}
{{- end }}
{{- end }}

{{/* What `podring wait`, `status`, `logs` and `kill` find a Job by. Takes `root` and `name`. */}}
{{- define "podring.driverMetadata" -}}
labels:
  {{- include "podring.releaseLabels" .root | nindent 2 }}
  podring/role: driver
annotations:
  podring/name: {{ toJson .name }}
{{- end }}

{{/* A Job's pod template. Takes `root`, `labels`, `command`, `args` and perhaps `env`. */}}
{{- define "podring.jobPod" -}}
{{- $driver := merge (dict "role" .root.Values.driver) . -}}
metadata:
  {{- include "podring.podMetadata" $driver | nindent 2 }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: {{ hasKey .labels "podring/role" }}
  {{- include "podring.podSpec" $driver | nindent 2 }}
  containers:
    - {{ include "podring.container" $driver | nindent 6 | trim }}
      command: {{ toJson .command | replace "$" "$$" }}
      args:
        {{- range .args }}
        - {{ toJson . | replace "$" "$$" }}
        {{- end }}
      resources: {{ toJson $driver.role.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/*
A driver that is killed or evicted is started again, and goes on from the state that it keeps in
its output. One that ends by itself has a reason.
*/}}
{{- define "podring.restartDriver" -}}
backoffLimit: 6
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    - action: FailJob
      onExitCodes: {containerName: podring, operator: In, values: [1, 2]}
{{- end }}

{{/* The pod of `train` or `bench`, whichever is the `command`. Also takes `root`. */}}
{{- define "podring.driverPod" -}}
{{- $job := get .root.Values .command }}
{{- $name := printf "%s-%s" .root.Release.Name .command }}
{{- $given := merge (pick $job "data" "output") $job.flags }}
{{- $flags := include "podring.driverFlags" (dict "root" .root "name" $name "flags" $given) | fromJsonArray }}
{{- $awaited := include "podring.waitFor" (dict "root" .root "job" $job) }}
{{- $wait := list "wait-for-data" $awaited (toJson $job.waitSeconds) "podring" }}
{{- include "podring.jobPod" (dict "root" .root "labels" (dict "podring/role" "driver") "command" $wait "args" (prepend $flags .command)) }}
{{- end }}

{{/*
A Job's name, from its `name` and `pod`. Its pod cannot be changed, so an upgrade that changes it
must make another Job. For the same reason, these Jobs do not expire: any upgrade would rerun them.
*/}}
{{- define "podring.jobName" -}}
{{ printf "%s-%s" .name (sha256sum .pod | trunc 6) | toJson }}
{{- end }}
