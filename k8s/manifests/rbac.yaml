# All that a driver needs, wherever it runs, and all that `podring wait`, `status`, `logs`, `scale`
# and `kill` need.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podring
  namespace: podring
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podring
  namespace: podring
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Only to submit more than 900 KiB of files in cluster mode, which are streamed to the driver.
  - apiGroups: [""]
    resources: [pods/attach]
    verbs: [create, get]
  # The job's TLS credentials. The cluster deletes them with their owner.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # Only events tell of a volume that cannot be mounted.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Drivers, and the expiring Job that owns a driver's executors.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podring
  namespace: podring
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podring
subjects:
  - kind: ServiceAccount
    name: podring
    namespace: podring
