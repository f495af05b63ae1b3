{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $release := include "podring.releaseLabels" $ | fromYaml }}
{{- $executors := dict "matchLabels" (merge (dict "podring/role" "executor") $release) }}
{{- $drivers := dict "matchLabels" (merge (dict "podring/role" "driver") $release) }}
{{- /* Any --driver-port but the page's. 7078 stands alone for plugins that ignore endPort. */}}
{{- $driverPorts := "[{protocol: TCP, port: 7078}, {protocol: TCP, port: 1, endPort: 4039}, {protocol: TCP, port: 4041, endPort: 65535}]" -}}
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
      ports: {{ $driverPorts }}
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
      ports: {{ $driverPorts }}
    {{- with .pageFrom }}
    - from: {{ toJson . }}
      ports: [{protocol: TCP, port: 4040}]
    {{- end }}
  {{- with .egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
