"""Registers the nodes and keeps them Ready."""

import contextlib
import time

from tests.cluster import network
from tests.cluster.agent.clock import now, precise_now
from tests.cluster.api import UNREACHABLE, ApiError

NODES = ["node-1", "node-2", "node-3"]
# Only the scheduler believes this: enough for 250 pods of several cores each.
CAPACITY = {"cpu": "512", "memory": "2Ti", "ephemeral-storage": "2Ti", "pods": "250"}
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
RENEWAL_SECONDS = 10


def register(api):
    for name in NODES:
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
        status = {
            "capacity": CAPACITY,
            "conditions": [ready | {"lastHeartbeatTime": now(), "lastTransitionTime": now()}],
            "addresses": [{"type": "InternalIP", "address": network.CONTROL_PLANE}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": network.KUBELET_PORT}},
        }
        node = {"metadata": {"name": name, "labels": labels}, "status": status}
        api.request("POST", "/api/v1/nodes", node)
        lease = {"holderIdentity": name, "leaseDurationSeconds": 4 * RENEWAL_SECONDS}
        api.request("POST", LEASES, {"metadata": {"name": name}, "spec": lease})


def renew_leases_forever(api):
    while True:
        for name in NODES:
            with contextlib.suppress(ApiError, *UNREACHABLE):
                api.request("PATCH", f"{LEASES}/{name}", {"spec": {"renewTime": precise_now()}})
        time.sleep(RENEWAL_SECONDS)
