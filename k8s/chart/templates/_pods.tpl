{{/*
What the pods of drivers and executors have in common.

So that users' values stay text, they reach YAML only through toJson, and any `$` in a command line
or a variable is doubled, or the kubelet would expand $(NAME).
*/}}

{{- define "podring.releaseLabels" -}}
app.kubernetes.io/name: podring
app.kubernetes.io/instance: {{ toJson .Release.Name }}
{{- end }}

{{/* Takes `root`, the `role`, which is .Values.driver or .Values.executors, and more `labels`. */}}
{{- define "podring.podMetadata" -}}
{{- $release := include "podring.releaseLabels" .root | fromYaml }}
{{- /* Istio's proxy would keep a Job from finishing. */}}
{{- $defaults := dict "sidecar.istio.io/inject" "false" -}}
labels: {{ merge dict .labels $release .role.labels $defaults | toJson }}
annotations: {{ toJson .role.annotations }}
{{- end }}

{{/* All of a pod's spec but its containers. Takes `root` and `role`. */}}
{{- define "podring.podSpec" -}}
{{- $values := .root.Values -}}
serviceAccountName: {{ toJson .root.Release.Name }}
securityContext: {{ toJson $values.podSecurityContext }}
{{- range $field, $value := pick .role "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with $values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ toJson . }}
  {{- end }}
{{- end }}
{{- if or $values.claim $values.volumes }}
volumes:
  {{- with $values.claim }}
  - name: data
    persistentVolumeClaim:
      claimName: {{ toJson . }}
  {{- end }}
  {{- range $values.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes `root`, and perhaps more `env` entries. */}}
{{- define "podring.container" -}}
{{- $values := .root.Values -}}
name: podring
image: {{ required "set `image`, as in --set image=registry.example/podring:1" $values.image | toJson }}
imagePullPolicy: {{ toJson $values.imagePullPolicy }}
{{- if or .env $values.env }}
env:
  {{- range $name, $value := $values.env }}
  - name: {{ toJson $name }}
    value: {{ toJson $value | replace "$" "$$" }}
  {{- end }}
  {{- range .env }}
  - {{ toJson . | replace "$" "$$" }}
  {{- end }}
{{- end }}
{{- with $values.envFrom }}
envFrom: {{ toJson . }}
{{- end }}
{{- if or $values.claim $values.volumeMounts }}
volumeMounts:
  {{- if $values.claim }}
  - name: data
    mountPath: /data
  {{- end }}
  {{- range $values.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Not empty if there is a budget. One that covered all executors would block every drain. */}}
{{- define "podring.hasBudget" -}}
{{- with .Values.disruptionBudget }}
{{- if and .enabled (gt (int $.Values.executors.count) (int .minAvailable)) }}true{{ end }}
{{- end }}
{{- end }}

{{/* The driver adds the executors' command, size and security context. */}}
{{- define "podring.executorTemplate" -}}
{{- $labels := dict }}
{{- if include "podring.hasBudget" . }}
{{- $labels = dict "disruption-budget" .Release.Name }}
{{- end }}
{{- $executors := dict "root" . "role" .Values.executors "labels" $labels -}}
metadata:
  {{- include "podring.podMetadata" $executors | nindent 2 }}
spec:
  {{- include "podring.podSpec" $executors | nindent 2 }}
  containers:
    - {{ include "podring.container" $executors | nindent 6 | trim }}
{{- end }}
