"""A Kubernetes cluster for tests: a real control plane, and an agent in place of the kubelet."""
