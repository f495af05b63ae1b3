# docs/nightly.md is the guide to these. With no job enabled, the chart installs only the service
# account, its Role, the network policies and the disruption budget.

# podring's image, for all drivers and executors, such as registry.example/podring:1.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: [] # The names of Secrets.

# An existing ReadWriteMany claim, which every pod mounts at /data. It may be "" if only `train` or
# `bench` is enabled, with data and output on s3:// or nfs://.
claim: podring-data

# A CronJob. Each run trains on one day's data, and goes on from the last good run.
nightly:
  enabled: false
  schedule: "0 2 * * *" # In UTC.
  suspend: false
  daysAgo: 1 # A run trains on the day that lies this many days before its scheduled time.
  data: /data/days/{day}.csv # {day} becomes, say, 2027-01-31, here and in waitFor and the flags.
  runs: /data/runs/nightly # Gets an output folder for each day.
  waitFor: "" # The path that shows that the data is complete. By default the data itself.
  waitSeconds: 7200
  deadlineSeconds: 82800 # A run that is stuck gives way to the next.
  keepJobs: 7 # So many that succeeded, and so many that failed.
  flags: # Of `podring train`, such as {label-column: clicked, epochs: 2, keep-best: true}.
    startup-timeout: 30m # A pool of nodes may have to grow from zero.
  firstFlags: {} # More flags for a run that has none to go on from.

# A Job that trains once.
train:
  enabled: false
  data: /data/fashion-mnist
  output: /data/runs/train
  waitFor: ""
  waitSeconds: 600
  flags: {startup-timeout: 30m}

# A Job that measures the cluster. Another job beside it would spoil its figures.
bench:
  enabled: false
  data: /data/fashion-mnist
  output: /data/runs/bench
  waitFor: ""
  waitSeconds: 600
  flags: {overwrite: true, startup-timeout: 30m}

# A Job that downloads Fashion-MNIST to /data/fashion-mnist.
dataset:
  enabled: false
  mirror: "" # An HTTP folder with the four files. By default that of the dataset's makers.

driver:
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {cpu: "1", memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  labels: {}
  annotations: {}

executors:
  count: 2
  cores: 1
  memory: 1Gi
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  labels: {}
  annotations: {}

# These are for drivers and executors alike.
env: {} # Names and values. Keys and passwords belong in envFrom.
envFrom: [] # Such as [{secretRef: {name: s3-keys}}].
volumes: []
volumeMounts: []
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

serviceAccount:
  annotations: {} # Such as a cloud provider's role.

networkPolicy:
  enabled: true
  pageFrom: [] # The peers that may reach a driver's page and metrics, such as Prometheus.
  egress: [] # If there are any rules, pods may connect only to each other and to these.

disruptionBudget:
  enabled: true
  minAvailable: 1 # Of executors. There is no budget unless executors.count is larger.
