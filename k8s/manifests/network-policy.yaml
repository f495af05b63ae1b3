# Only executors may connect to the namespace's drivers and executors. Outgoing connections are not
# limited, so executors still reach storage and a driver outside the cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: podring-executors
  namespace: podring
spec:
  podSelector:
    matchLabels: {podring/role: executor}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {podring/role: executor}
      ports: [{protocol: TCP, port: 7079}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: podring-drivers
  namespace: podring
spec:
  podSelector:
    matchLabels: {podring/role: driver}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {podring/role: executor}
      # Any --driver-port, which has mutual TLS, but not the page's 4040, which has no password.
      ports:
        - {protocol: TCP, port: 7078} # The default, for plugins that ignore endPort.
        - {protocol: TCP, port: 1, endPort: 4039}
        - {protocol: TCP, port: 4041, endPort: 65535}
