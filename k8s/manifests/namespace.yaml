apiVersion: v1
kind: Namespace
metadata:
  name: podring
  labels:
    pod-security.kubernetes.io/enforce: restricted
