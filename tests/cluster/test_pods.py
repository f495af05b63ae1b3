"""The agent must treat pods as a kubelet does, or the tests that rest on it prove little."""

import http.server
import signal
import subprocess
import threading
import time

import pytest

from tests.cluster.agent.invocation import expand
from tests.cluster.api import ApiError
from tests.cluster.tools import wait_until
from tests.support import write_idx_dataset

RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# The image has no `sleep`, but reading from a terminal that nobody types on does as well.
WAIT = "read line </dev/ptmx"


class Pods:
    """Pods of one container in the test's namespace."""

    def __init__(self, cluster, namespace):
        self._cluster = cluster
        self._namespace = namespace
        self._path = f"/api/v1/namespaces/{namespace}/pods"

    def create(self, name, script=None, spec=None, **fields):
        container = {"name": "main", "image": self._cluster.image, "securityContext": RESTRICTED}
        if script:
            container["command"] = ["sh", "-c", script]
        spec = {"restartPolicy": "Never", "containers": [container | fields], **(spec or {})}
        self._cluster.api.request("POST", self._path, {"metadata": {"name": name}, "spec": spec})

    def find(self, name):
        return self._cluster.api.find(f"{self._path}/{name}")

    def wait(self, name, state, reason=None):
        """The details of the container's state, once it is in that one."""

        def details():
            for container in self.find(name)["status"].get("containerStatuses", []):
                assert "CreateContainerError" not in str(container), container
                found = container["state"].get(state)
                return found if found and reason in (None, found.get("reason")) else None
            return None

        return wait_until(details, f"{name} to be {state} {reason or ''}", timeout=60)

    def logs(self, name, *flags):
        return self._cluster.kubectl("logs", "-n", self._namespace, name, *flags)

    def output(self, name):
        """The logs of a pod that must succeed."""
        end, logs = self.wait(name, "terminated"), self.logs(name)
        assert end["exitCode"] == 0, (end, logs)
        return logs


@pytest.fixture
def pods(cluster, namespace):
    return Pods(cluster, namespace)


@pytest.fixture
def claim(cluster, namespace):
    """The pod spec that makes a claim the volume `data`, and the folder behind it."""
    folder = cluster.export(path=f"/{namespace}")
    modes, size = {"accessModes": ["ReadWriteMany"]}, {"storage": "1Gi"}
    volume = {"capacity": size, "nfs": {"server": "nfs.example", "path": f"/{namespace}"}}
    request = {"resources": {"requests": size}, "volumeName": namespace}
    for path, name, spec in (
        ("persistentvolumes", namespace, volume),
        (f"namespaces/{namespace}/persistentvolumeclaims", "data", request),
    ):
        body = {"metadata": {"name": name}, "spec": spec | modes}
        cluster.api.request("POST", f"/api/v1/{path}", body)
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}, folder


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$(A)-$(A)", "1-1"),
        ("$$(A)", "$(A)"),
        ("$$$(A)", "$1"),
        ("$$$$(A)", "$$(A)"),
        ("a$$b", "a$b"),
        ("$(UNKNOWN)", "$(UNKNOWN)"),
        ("$(UN$$KNOWN)", "$(UN$$KNOWN)"),
        ("$(REFERENCE)", "$(A)"),
        ("$(A$(A))", "$(A$(A))"),
        ("$(EMPTY)", ""),
        ("$(A $$", "$(A $"),
        ("$A ${A} $() $", "$A ${A} $() $"),
    ],
)
def test_expansion(text, expected):
    assert expand(text, {"A": "1", "REFERENCE": "$(A)", "EMPTY": ""}) == expected


def test_entrypoint_is_podring(pods, cluster, bin_dir):
    pods.create("version", args=["--version"])
    assert pods.output("version") == cluster.machine.run(bin_dir / "podring", "--version").stdout


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_image_trains_as_this_machine_does(pods, claim, train, engine):
    spec, folder = claim
    data = write_idx_dataset(folder / "in")
    flags = ["--model", "lenet", "--epochs", "1", "--engine", engine]
    flags += ["--num-executors", "2", "--executor-cores", "1"]
    spec["volumes"].append({"name": "tmp", "emptyDir": {}})
    mounts = [
        {"name": "data", "mountPath": "/in", "subPath": "in", "readOnly": True},
        {"name": "data", "mountPath": "/out", "subPath": "out"},
        {"name": "tmp", "mountPath": "/tmp"},
    ]
    arguments = ["train", "--data", "/in", "--output", "/out/run", *flags]
    pods.create("train", spec=spec, args=arguments, volumeMounts=mounts)
    local = train("--data", data, *flags)
    pods.output("train")
    model = folder / "out/run/model.safetensors"
    assert model.read_bytes() == (local / "model.safetensors").read_bytes()
    assert model.stat().st_uid == 65532


def test_isolation_and_read_only_mounts(pods, claim):
    spec, _ = claim
    script = """
        read host </proc/sys/kernel/hostname; echo $$$$ $host $HOSTNAME $PWD $ADDRESS
        for folder in /work /data /rw; do true 2>/dev/null >$folder/file && echo $folder; done
        read namespace </var/run/secrets/kubernetes.io/serviceaccount/namespace; echo $namespace
        test -s /var/run/secrets/kubernetes.io/serviceaccount/token"""
    mounts = [
        {"name": "data", "mountPath": "/data", "readOnly": True},
        {"name": "data", "mountPath": "/rw"},
    ]
    env = [{"name": "ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
    pods.create("a", script, spec, volumeMounts=mounts, env=env)
    output, pod = pods.output("a"), pods.find("a")
    assert output.splitlines() == [
        f"1 a a /work {pod['status']['podIP']}",
        "/rw",
        pod["metadata"]["namespace"],
    ]


def test_pod_waits_for_its_secret(pods, cluster, namespace):
    env = [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "late", "key": "a"}}}]
    pods.create("variable", "echo '$(A) $$(A)'", env=env)
    waiting = pods.wait("variable", "waiting", "CreateContainerConfigError")
    assert waiting["message"] == 'secret "late" not found'
    volumes = [{"name": "s", "secret": {"secretName": "late", "defaultMode": 0o400}}]
    for name, security in (("shut-out", {}), ("in-group", {"fsGroup": 7})):
        spec = {"volumes": volumes, "securityContext": security}
        pods.create(name, "true </s/a", spec, volumeMounts=[{"name": "s", "mountPath": "/s"}])
    cluster.kubectl("create", "secret", "generic", "late", "--from-literal=a=b", "-n", namespace)
    assert pods.output("variable") == "b $(A)\n"
    assert pods.output("in-group") == ""
    pods.wait("shut-out", "terminated", "Error")
    assert "Permission denied" in pods.logs("shut-out")


def test_failures_have_the_kubelets_reasons(pods):
    pods.create("unknown", image="registry.example/other:1")
    pods.create("invalid", image="Not/An/Image")
    pods.create("never", image="other:1", imagePullPolicy="Never")
    pods.create("no-program", command=["python"])
    pods.create("message", "echo why >/dev/termination-log; exit 3")
    pods.create("fallback", "echo last; exit 4", terminationMessagePolicy="FallbackToLogsOnError")
    limit = {"limits": {"memory": "16Mi"}}
    pods.create(
        "greedy", f"a=a; while [ ${{#a}} -lt 50000000 ]; do a=$a$a; done; {WAIT}", resources=limit
    )
    assert "not found" in pods.wait("unknown", "waiting", "ImagePullBackOff")["message"]
    pods.wait("invalid", "waiting", "InvalidImageName")
    pods.wait("never", "waiting", "ErrImageNeverPull")
    assert pods.wait("no-program", "terminated", "StartError")["exitCode"] == 128
    assert pods.wait("message", "terminated").items() >= {"exitCode": 3, "message": "why\n"}.items()
    assert pods.wait("fallback", "terminated")["message"] == "last\n"
    assert pods.wait("greedy", "terminated", "OOMKilled")["exitCode"] == 137
    assert pods.find("greedy")["status"]["phase"] == "Failed"


def test_unknown_export_is_an_event(cluster):
    namespace = cluster.create_namespace("privileged")
    pods = Pods(cluster, namespace)
    spec = {"volumes": [{"name": "v", "nfs": {"server": "nfs.example", "path": "/late"}}]}
    pods.create("a", "true", spec, volumeMounts=[{"name": "v", "mountPath": "/v"}])
    query = ["events", "--field-selector=reason=FailedMount"]
    (event,) = wait_until(lambda: cluster.get(namespace, *query)["items"], "the event")
    assert "nfs.example:/late" in event["message"]
    pods.wait("a", "waiting", "ContainerCreating")
    cluster.export(path="/late")
    assert pods.output("a") == ""


def test_logs_follow_a_pod_until_it_is_killed(pods, cluster, namespace):
    pods.create("a", f"echo one; echo two >&2; {WAIT}")
    pods.wait("a", "running")
    command = ["kubectl", "logs", "--follow", "-n", namespace, "a"]
    with cluster.machine.popen(*command, stdout=subprocess.PIPE) as follower:
        assert [follower.stdout.readline() for _ in range(2)] == ["one\n", "two\n"]
        process = cluster.pod_process(namespace, "a")
        assert process.uids().real == 65532
        process.send_signal(signal.SIGKILL)
        assert follower.wait(30) == 0
    assert pods.wait("a", "terminated", "Error")["exitCode"] == 137
    stamp, text = pods.logs("a", "--tail=1", "--timestamps").split()
    assert text == "two"
    assert "two" in pods.logs("a", f"--since-time={stamp}")
    assert pods.logs("a", "--since-time=2999-01-01T00:00:00Z") == ""
    assert cluster.count_requests("kubectl", namespace)["get", "pods/log"] == 4


def test_deletion_asks_and_then_insists(pods, cluster, namespace):
    pods.create("polite", f"trap exit TERM; echo; {WAIT}", {"terminationGracePeriodSeconds": 600})
    pods.create("deaf", f"echo; {WAIT}", {"terminationGracePeriodSeconds": 3})
    for name in ("polite", "deaf"):
        pods.wait(name, "running")
        wait_until(lambda name=name: pods.logs(name), "the script to begin")
    processes = [cluster.pod_process(namespace, name) for name in ("polite", "deaf")]
    start = time.monotonic()
    cluster.kubectl("delete", "pods", "--all", "-n", namespace, timeout=60)
    assert time.monotonic() - start >= 3
    assert not any(process.is_running() for process in processes)


def test_pods_reach_one_address_of_the_users_machine(pods, cluster):
    clients = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            clients.append(self.client_address[0])
            self.send_error(404)

    with cluster.machine.entered():
        server = http.server.HTTPServer(("", 0), Handler)
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        addresses = {"hidden": cluster.machine.hidden_address, "open": cluster.machine.address}
        for name, address in addresses.items():
            mirror = f"http://{address}:{server.server_port}"
            arguments = ["data", "fetch", "fashion-mnist", "--mirror", mirror, "--output", "data"]
            writable = RESTRICTED | {"readOnlyRootFilesystem": False}
            pods.create(name, args=arguments, securityContext=writable)
        pods.wait("hidden", "running")
        pods.wait("open", "terminated")
        server.shutdown()
    assert set(clients) == {pods.find("open")["status"]["podIP"]}


def test_pods_outlive_the_api_server(pods, cluster, namespace):
    for name in ("stays", "ends"):
        pods.create(name, WAIT)
    pods.create("placeholder", image=cluster.placeholder_image)
    for name in ("stays", "ends", "placeholder"):
        pods.wait(name, "running")
    stays, ends = (cluster.pod_process(namespace, name) for name in ("stays", "ends"))
    with cluster.api_server_down():
        ends.kill()
    pods.wait("ends", "terminated")
    assert cluster.pod_process(namespace, "stays") == stays
    pods.create("later", "echo here")
    assert pods.output("later") == "here\n"


def test_service_accounts_and_pods_are_held_to_the_rules(pods, cluster, namespace):
    env = {"KUBECONFIG": cluster.kubeconfig_for(namespace, "default")}
    assert "Forbidden" in cluster.machine.run("kubectl", "get", "pods", env=env).stderr
    with pytest.raises(ApiError, match="violates PodSecurity"):
        pods.create("lax", securityContext={})
