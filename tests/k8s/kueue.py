"""A stand-in for Kueue's handling of pod groups, on the tests' real control plane.

It follows kubernetes-sigs/kueue at ff69552: the webhook in pkg/controller/jobs/pod/pod_webhook.go,
and the order of ReconcileGenericJob with the rules of pod_controller.go, whose functions the
comments name. It has one queue in one namespace, keeps its Workloads in memory, counts quota in
pods, and knows one role.
"""

import base64
import contextlib
import dataclasses
import http.server
import json
import ssl
import threading

from tests.cluster.api import ApiError
from tests.cluster.tools import wait_until

PREFIX = "kueue.x-k8s.io"
MANAGED = f"{PREFIX}/managed"
GROUP = f"{PREFIX}/pod-group-name"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


@dataclasses.dataclass
class Workload:
    count: int
    admitted: bool = False
    evicted: bool = False
    finished: bool = False


def _annotation(pod, name):
    return pod["metadata"].get("annotations", {}).get(f"{PREFIX}/{name}")


def _phase(pod):
    return pod["status"]["phase"]


def _is_deleted(pod):
    return "deletionTimestamp" in pod["metadata"]


def _is_gated(pod):
    return bool(pod["spec"].get("schedulingGates"))


def _has_ended(pod):
    return _phase(pod) in ("Failed", "Succeeded")


def _is_active(pod):
    """isPodRunnableOrSucceeded."""
    return _phase(pod) != "Failed" and not (_is_deleted(pod) and "nodeName" not in pod["spec"])


def _has_finalizer(pod):
    return MANAGED in pod["metadata"].get("finalizers", [])


class Kueue(contextlib.ExitStack):
    """It runs for the length of a `with` block."""

    def __init__(self, cluster, namespace, quota):
        super().__init__()
        self.quota = quota
        self.workloads = {}
        self.excess = []  # The names of the pods that it has deleted as such.
        self.on_create = lambda: None  # The creation of a pod waits for this.
        self._cluster = cluster
        self._namespace = namespace
        self._pods = f"/api/v1/namespaces/{namespace}/pods"
        self._lock = threading.Lock()

    def __enter__(self):
        super().__enter__()
        self._start_webhook()
        done = threading.Event()
        controller = threading.Thread(target=self._run, args=[done])
        controller.start()
        self.callback(self._release_all)
        self.callback(controller.join)
        self.callback(done.set)
        return self

    def used_quota(self):
        return sum(each.count for each in list(self.workloads.values()) if each.admitted)

    def preempt(self):
        """Another job takes all the quota."""
        with self._lock:
            self.quota = 0
            for workload in self.workloads.values():
                workload.evicted = workload.admitted

    def _run(self, done):
        while not done.wait(0.1):
            groups = {}
            for pod in self._list():
                groups.setdefault(pod["metadata"]["labels"][GROUP], []).append(pod)
            with self._lock:
                # Its pods own a Workload.
                for name in self.workloads.keys() - groups.keys():
                    self.workloads[name].admitted = False
                for name, pods in groups.items():
                    self._reconcile(name, pods)

    def _reconcile(self, name, pods):
        count = int(_annotation(pods[0], "pod-group-total-count"))
        workload = self.workloads.get(name)
        if workload:
            pods = self._remove_surplus(pods, count)
        # Finished.
        unretriable = any(_annotation(pod, "retriable-in-group") == "false" for pod in pods)
        succeeded = sum(_phase(pod) == "Succeeded" for pod in pods)
        over = succeeded == count or (unretriable and all(map(_has_ended, pods)))
        if over or (workload and workload.finished):
            if workload:
                workload.finished, workload.admitted = True, False
            self._finalize(pods)
        elif not workload:
            # ConstructComposableWorkload.
            self._finalize([pod for pod in pods if not _is_active(pod)])
            needed = 1 if _annotation(pods[0], "pod-group-fast-admission") == "true" else count
            if sum(map(_is_active, pods)) >= needed:
                self.workloads[name] = Workload(count)
        elif workload.evicted:
            # Stop, and IsActive.
            for pod in pods:
                if not (_is_deleted(pod) or _is_gated(pod) or _has_ended(pod)):
                    self._request("DELETE", pod)
            if all(_phase(pod) != "Running" for pod in pods):
                workload.admitted = workload.evicted = False
        elif workload.admitted:
            for pod in filter(_is_gated, pods):
                self._request("PATCH", pod, {"spec": {"schedulingGates": None}})
        else:
            workload.admitted = self.used_quota() + count <= self.quota

    def _remove_surplus(self, pods, count):
        """FindMatchingWorkloads. Returns the pods that are kept."""
        active = sorted(
            filter(_is_active, pods),
            key=lambda pod: (
                not _has_finalizer(pod),
                _is_gated(pod),
                pod["metadata"]["creationTimestamp"],
            ),
        )
        for pod in active[count:]:
            self.excess.append(pod["metadata"]["name"])
            self._finalize([pod])
            self._request("DELETE", pod)
        # A failed pod stays until it has been replaced.
        inactive = [pod for pod in pods if not _is_active(pod)]
        inactive.sort(key=_has_finalizer, reverse=True)
        absent = max(0, count - len(active))
        self._finalize(inactive[absent:])
        return active[:count] + inactive[:absent]

    def _list(self):
        query = f"labelSelector={MANAGED}%3Dtrue"
        return self._cluster.api.request("GET", f"{self._pods}?{query}")["items"]

    def _finalize(self, pods):
        for pod in filter(_has_finalizer, pods):
            self._request(
                "PATCH", pod, {"metadata": {"$deleteFromPrimitiveList/finalizers": [MANAGED]}}
            )

    def _release_all(self):
        self._finalize(self._list())

    def _request(self, method, pod, body=None):
        try:
            self._cluster.api.request(method, f"{self._pods}/{pod['metadata']['name']}", body)
        except ApiError as error:
            if error.code != 404:
                raise

    def _review(self, request):
        """PodWebhook.Default."""
        response = {"uid": request["uid"], "allowed": True}
        labels = request["object"]["metadata"].get("labels", {})
        if f"{PREFIX}/queue-name" not in labels:
            return response
        self.on_create()
        changes = {
            "/metadata/labels": {**labels, MANAGED: "true"},
            "/metadata/finalizers": [MANAGED],
            "/spec/schedulingGates": [{"name": f"{PREFIX}/admission"}],
        }
        patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        return {**response, "patchType": "JSONPatch", "patch": _encoded(json.dumps(patch).encode())}

    def _start_webhook(self):
        cluster, review = self._cluster, self._review

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                message["response"] = review(message.pop("request"))
                body = json.dumps(message).encode()
                self.send_response_only(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body)

        credentials = cluster.credentials
        credentials.add_server("kueue", cluster.machine.address)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(credentials.certificate("kueue"), credentials.key("kueue"))
        with cluster.machine.entered():
            server = http.server.ThreadingHTTPServer(
                (cluster.machine.address, 0), Handler, bind_and_activate=False
            )
        self.enter_context(server)
        # Not server_bind, which would look the address up.
        server.socket.bind(server.server_address)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.callback(server.shutdown)

        webhook = {
            "name": f"pods.{PREFIX}",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self._namespace}},
            "rules": [
                {
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "operations": ["CREATE"],
                    "resources": ["pods"],
                }
            ],
            "clientConfig": {
                "url": "https://{}:{}/".format(*server.socket.getsockname()),
                "caBundle": _encoded(credentials.authority.read_bytes()),
            },
        }
        configuration = {"metadata": {"name": self._namespace}, "webhooks": [webhook]}
        cluster.api.request("POST", WEBHOOKS, configuration)
        self.callback(cluster.api.request, "DELETE", f"{WEBHOOKS}/{self._namespace}")
        wait_until(self._webhook_is_called, "the webhook")

    def _webhook_is_called(self):
        container = {
            "name": "probe",
            "image": "none",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "runAsNonRoot": True,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        metadata = {"name": "probe", "labels": {f"{PREFIX}/queue-name": "any"}}
        pod = {"metadata": metadata, "spec": {"containers": [container]}}
        return _is_gated(self._cluster.api.request("POST", f"{self._pods}?dryRun=All", pod))


def _encoded(contents):
    return base64.b64encode(contents).decode()
