"""Takes one pod from being bound to being gone."""

import contextlib
import math
import shutil
import signal
import threading
import time
import traceback

from tests.cluster import network
from tests.cluster.agent import images, invocation
from tests.cluster.agent.clock import now
from tests.cluster.agent.container import Container
from tests.cluster.agent.errors import ConfigError, MountError, NotYetError
from tests.cluster.agent.logs import Log
from tests.cluster.agent.placeholder import Placeholder
from tests.cluster.agent.root import Root
from tests.cluster.agent.sources import Sources
from tests.cluster.agent.status import container_status, pod_status
from tests.cluster.agent.volumes import Volumes
from tests.cluster.api import UNREACHABLE, ApiError

RETRY_SECONDS = 1
# The kubelet allows this much even when the pod is deleted by force.
MINIMUM_GRACE_SECONDS = 2
CREATING = {"waiting": {"reason": "ContainerCreating"}}
NEVER_STARTED = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}


class PodWorker(threading.Thread):
    def __init__(self, api, layout, pod, number):
        super().__init__(daemon=True)
        self.pod = pod
        self._api = api
        self._layout = layout
        self._uid = pod["metadata"]["uid"]
        self._namespace = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        self._path = f"{self._namespace}/pods/{pod['metadata']['name']}"
        self._specs = {spec["name"]: spec for spec in pod["spec"]["containers"]}
        self._host = f"pod{number}"
        self._address = str(network.FIRST_POD + number)
        self._sources = Sources(api, pod, self._address)
        self._start_time = now()
        self._wake = threading.Event()
        self._cleanup = contextlib.ExitStack()
        self._volumes = None  # Set once the pod has them and its network.
        self._containers = {}
        self._waiting = dict.fromkeys(self._specs, CREATING)
        self._logs = {name: Log() for name in self._specs}
        self._warnings = set()
        self._reported = None
        self._kill_time = math.inf

    def update(self, pod):
        self.pod = pod
        if "deletionTimestamp" in pod["metadata"]:
            self.stop(pod["metadata"]["deletionGracePeriodSeconds"])

    def stop(self, grace=0):
        self._kill_time = min(self._kill_time, time.monotonic() + max(grace, MINIMUM_GRACE_SECONDS))
        self._wake.set()

    def container(self, container):
        """With its log."""
        if container not in self._containers:
            reason = self._waiting[container].get("waiting", {}).get("reason", "terminated")
            name = self.pod["metadata"]["name"]
            raise LookupError(
                400, f'container "{container}" in pod "{name}" is waiting to start: {reason}'
            )
        return self._containers[container], self._logs[container]

    def run(self):
        with self._cleanup:
            while self._kill_time == math.inf:
                settled = self._attempt(self._start) & self._attempt(self._report)
                self._sleep(None if settled else RETRY_SECONDS)
            self._terminate()
        while not (self._attempt(self._report) and self._attempt(self._delete)):
            time.sleep(RETRY_SECONDS)

    def _sleep(self, seconds):
        self._wake.wait(seconds)
        self._wake.clear()

    def _attempt(self, step):
        """Whether the step is done. An API server that is away or unready only delays it."""
        try:
            return step()
        except (ApiError, *UNREACHABLE):
            traceback.print_exc(limit=0)
            return False

    def _start(self):
        for name in self._specs.keys() - self._containers.keys():
            try:
                self._containers[name] = self._start_container(name)
            except MountError as error:
                self._warn(error.reason, str(error))
            except NotYetError as error:
                self._waiting[name] = {"waiting": {"reason": error.reason, "message": str(error)}}
                self._warn("Failed", str(error))
            except (ApiError, *UNREACHABLE):
                raise
            except Exception as error:  # A fault of the agent must not look like a slow start.
                traceback.print_exc()
                problem = {"reason": "CreateContainerError", "message": f"test agent: {error!r}"}
                self._waiting[name] = {"waiting": problem}
        return len(self._containers) == len(self._specs)

    def _start_container(self, name):
        spec, log = self._specs[name], self._logs[name]
        if spec["image"] == images.PLACEHOLDER:
            return Placeholder(log, self._wake.set)
        if self.pod["spec"].get("initContainers"):
            raise ConfigError("the test agent does not support init containers")
        if self._volumes is None:
            self._set_up()
        failed_before = self._waiting[name] is not CREATING
        image, config = images.pull(self._layout, spec, failed_before=failed_before)
        command = invocation.resolve(self._sources, spec, config)
        with contextlib.ExitStack() as undo:
            root = Root(self._layout.roots / f"{self._host}-{name}", image)
            undo.callback(root.remove)
            hosts = {"localhost": "127.0.0.1", command.hostname: self._address, **network.NAMES}
            root.at("etc/hosts").write_text("".join(f"{hosts[host]} {host}\n" for host in hosts))
            root.mount_volumes(spec.get("volumeMounts", []), self._volumes)
            container = Container(spec, command, root, self._host, log, self._wake.set)
            self._cleanup.push(undo.pop_all())
        return container

    def _set_up(self):
        folder = self._layout.pods / self._uid
        if not folder.exists():
            folder.mkdir(parents=True)
            self._cleanup.callback(shutil.rmtree, folder)
        volumes = Volumes(self._layout, self._sources, folder).prepare()
        network.add_host(self._host, self._address)
        self._cleanup.callback(network.remove_host, self._host)
        self._volumes = volumes

    def _terminate(self):
        self._waiting = dict.fromkeys(self._specs, NEVER_STARTED)
        for container in self._containers.values():
            container.send_signal(signal.SIGTERM)
        while running := [each for each in self._containers.values() if "running" in each.state]:
            if time.monotonic() >= self._kill_time:
                for container in running:
                    container.send_signal(signal.SIGKILL)
            self._sleep(0.1)

    def _report(self):
        containers = [
            container_status(spec, started.state, started.id)
            if (started := self._containers.get(name))
            else container_status(spec, self._waiting[name])
            for name, spec in self._specs.items()
        ]
        has_network = self._containers or self._volumes is not None
        status = pod_status(containers, self._address if has_network else None, self._start_time)
        if status != self._reported:
            # The UID keeps this from reaching a later pod of the same name.
            patch = {"metadata": {"uid": self._uid}, "status": status}
            self._request_unless_gone("PATCH", f"{self._path}/status", patch)
            self._reported = status
        return True

    def _delete(self):
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._uid}}
        self._request_unless_gone("DELETE", self._path, options)
        return True

    def _request_unless_gone(self, method, path, body):
        try:
            self._api.request(method, path, body)
        except ApiError:
            current = self._api.find(self._path)
            if current and current["metadata"]["uid"] == self._uid:
                raise

    def _warn(self, reason, message):
        if message in self._warnings:
            return
        subject = {key: self.pod["metadata"][key] for key in ("name", "namespace", "uid")}
        event = {
            "metadata": {"generateName": f"{self._host}-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **subject},
            "source": {"component": "kubelet", "host": self.pod["spec"]["nodeName"]},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": now(),
            "lastTimestamp": now(),
        }
        self._api.request("POST", f"{self._namespace}/events", event)
        self._warnings.add(message)
