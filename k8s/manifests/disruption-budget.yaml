# A drain leaves one executor running until a replacement runs elsewhere.
#
# A job joins with `--label disruption-budget=podring`. A job of one executor must not: it would
# hold up a drain until it ends.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: podring
  namespace: podring
spec:
  selector:
    matchLabels: {podring/role: executor, disruption-budget: podring}
  # maxUnavailable would allow no eviction at all, since the executors' owner has no replica count.
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
