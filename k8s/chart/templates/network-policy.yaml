{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $release := include "podring.releaseLabels" $ | fromYaml }}
{{- $executors := dict "matchLabels" (merge (dict "podring/role" "executor") $release) }}
{{- $drivers := dict "matchLabels" (merge (dict "podring/role" "driver") $release) -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ printf "%s-executors" $.Release.Name | toJson }}
spec:
  podSelector: {{ toJson $executors }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - from: [{podSelector: {{ toJson $executors }} }]
      ports: [{protocol: TCP, port: 7079}]
  {{- with .egress }}
  egress:
    - to: [{podSelector: {{ toJson $executors }} }]
      ports: [{protocol: TCP, port: 7079}]
    - to: [{podSelector: {{ toJson $drivers }} }]
      ports: [{protocol: TCP, port: 7078}]
    {{- range . }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ printf "%s-drivers" $.Release.Name | toJson }}
spec:
  podSelector: {{ toJson $drivers }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - from: [{podSelector: {{ toJson $executors }} }]
      ports: [{protocol: TCP, port: 7078}]
    {{- with .pageFrom }}
    - from: {{ toJson . }}
      ports: [{protocol: TCP, port: 4040}]
    {{- end }}
  {{- with .egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
