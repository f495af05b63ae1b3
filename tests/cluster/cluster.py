"""A running cluster, as tests and `make cluster` see it."""

import contextlib
import itertools
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.cluster import audit, network
from tests.cluster.agent import images as image_names
from tests.cluster.agent.layout import Layout
from tests.cluster.agent.nodes import NODES
from tests.cluster.api import Api
from tests.cluster.control_plane import ControlPlane
from tests.cluster.credentials import Credentials
from tests.cluster.images import unpacked_image
from tests.cluster.machine import Machine
from tests.cluster.sandbox import Sandbox
from tests.cluster.tools import ClusterError, check_machine

NFS_SERVER = "nfs.example"
NFS_PATH = "/exports/podring"


@contextlib.contextmanager
def running_control_plane():
    """A Cluster without nodes."""
    check_machine()
    folder = Path(tempfile.mkdtemp(prefix="podring-cluster-"))
    # Pods' users pass through it on the way to their roots.
    folder.chmod(0o711)
    with contextlib.closing(Sandbox(folder)) as sandbox:
        yield Cluster(sandbox, folder)


@contextlib.contextmanager
def running_cluster(build):
    """A Cluster with the agent's nodes, whose image holds the programs in the folder `build`."""
    check_machine()
    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            image = pool.submit(stack.enter_context, unpacked_image(build))
            cluster = stack.enter_context(running_control_plane())
            cluster.start_agent()
            for name in (cluster.image, "podring:latest"):
                cluster.add_image(name, image.result())
                cluster.add_image(f"{name}-python", image.result() / "python")
        yield cluster


class Cluster:
    server = network.SERVER
    nodes = tuple(NODES)
    image = "registry.example/podring:test"
    # Its pods are reported as running, but have no process.
    placeholder_image = image_names.PLACEHOLDER

    def __init__(self, sandbox, folder):
        self.sandbox = sandbox
        self._layout = Layout(folder)
        self._serial = itertools.count(1)
        self.logs = sandbox.logs
        self.credentials = Credentials(self._layout.credentials)
        self.credentials.create()
        admin = self.credentials.certificate_login("admin")
        self.kubeconfig = self.credentials.write_kubeconfig("admin", admin)

        sandbox.create_network()
        sandbox.mount_memory(self._layout.roots)
        self.machine = Machine(sandbox, self.kubeconfig)
        self.api = Api(self.credentials, self.machine.entered)
        self._control_plane = ControlPlane(sandbox, folder, self.credentials, self.api)
        self._control_plane.start(self.kubeconfig)

    def start_agent(self):
        agent = (sys.executable, "-m", "tests.cluster.agent", self._layout.folder)
        self.sandbox.start("agent", *agent)
        self.sandbox.wait_until(self._nodes_take_pods, "the nodes")
        self._wait_for_namespace("default")

    def kubectl(self, *arguments, **options):
        """Runs kubectl as the administrator, expects success and returns its standard output."""
        result = self.machine.run("kubectl", *arguments, **options)
        if result.returncode != 0:
            raise ClusterError(f"kubectl {' '.join(map(str, arguments))}: {result.stderr}")
        return result.stdout

    def apply(self, namespace, *objects):
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", "--validate=false", "-n", namespace, "-f", "-", input=listing)

    def get(self, namespace, *arguments):
        """What `kubectl get` finds, parsed."""
        return json.loads(self.kubectl("get", "-n", namespace, "-o", "json", *arguments))

    def create_namespace(self, level="restricted"):
        """A fresh namespace that enforces the Pod Security level, ready for pods."""
        name = f"test-{next(self._serial)}"
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": level}}
        self.api.request("POST", "/api/v1/namespaces", {"metadata": metadata})
        self._wait_for_namespace(name)
        return name

    def delete_namespace(self, name):
        """Returns at once; the pods stop meanwhile."""
        self.api.request("DELETE", f"/api/v1/namespaces/{name}/pods?gracePeriodSeconds=0")
        self.api.request("DELETE", f"/api/v1/namespaces/{name}")

    def kubeconfig_for(self, namespace, service_account):
        """A kubeconfig file with the service account's token and namespace."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        token = self.api.request("POST", path, {"spec": {}})["status"]["token"]
        name = f"{namespace}-{service_account}"
        return self.credentials.write_kubeconfig(name, {"token": token}, namespace)

    def add_image(self, name, folder):
        """Lets pods use an image that images.unpack() put in the folder."""
        _link(self._layout.image(image_names.with_tag(name)), folder)

    def export(self, folder=None, server=NFS_SERVER, path=NFS_PATH):
        """Serves a folder as server:path and returns it; by default, a new one open to all."""
        if folder is None:
            folder = self._layout.folder / f"export-{next(self._serial)}"
            folder.mkdir()
            folder.chmod(0o777)
        _link(self._layout.export(server, path), folder)
        return folder

    def pod_process(self, namespace, name):
        """The psutil.Process of a running pod's command, as this machine sees it."""
        pod = self.api.request("GET", f"/api/v1/namespaces/{namespace}/pods/{name}")
        container_id = pod["status"]["containerStatuses"][0]["containerID"]
        pid_in_sandbox = container_id.rpartition("-")[2]
        for process in self.pod_processes():
            if _pids(process)[-2:] == [pid_in_sandbox, "1"]:
                return process
        raise ClusterError(f"pod {name} has no process")

    def pod_processes(self):
        """The command of every container that runs now, whether or not its pod still exists."""
        descendants = self.sandbox.process("agent").children(recursive=True)
        return [process for process in descendants if _pids(process)[-1:] == ["1"]]

    @contextlib.contextmanager
    def api_server_down(self):
        """Kills the API server, and afterwards waits until a new one is ready."""
        self._control_plane.stop_api_server()
        try:
            yield
        finally:
            self._control_plane.start_api_server()

    def restart_api_server(self):
        with self.api_server_down():
            pass

    def count_requests(self, user_agent, namespace=None):
        return audit.count_requests(self._control_plane.audit_log, user_agent, namespace)

    def _nodes_take_pods(self):
        nodes = self.api.request("GET", "/api/v1/nodes")["items"]
        return sum(not node["spec"].get("taints") for node in nodes) == len(NODES)

    def _wait_for_namespace(self, name):
        needed = ("serviceaccounts/default", "configmaps/kube-root-ca.crt")
        self.sandbox.wait_until(
            lambda: all(self.api.find(f"/api/v1/namespaces/{name}/{path}") for path in needed),
            f"namespace {name}",
        )


def _link(link, target):
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(Path(target).resolve())


def _pids(process):
    """The process's id in each PID namespace, outermost first; none once it has gone."""
    try:
        status = Path(f"/proc/{process.pid}/status").read_text()
    except OSError:
        return []
    return status.partition("NSpid:")[2].partition("\n")[0].split()
