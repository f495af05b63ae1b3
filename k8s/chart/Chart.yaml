apiVersion: v2
name: podring
description: Data-parallel training on CPUs, as a Job, a nightly CronJob or a benchmark
type: application
version: 0.2.0
appVersion: 0.2.0
# For the Jobs' podFailurePolicy, the CronJob's timeZone and the budget's eviction policy.
kubeVersion: ">=1.27.0-0"
