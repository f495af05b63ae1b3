"""A namespace set up as the shipped manifests do it, and a user who holds only the shipped Role."""

import re
import subprocess
import time
from pathlib import Path

import yaml

from tests.cluster.cluster import NFS_SERVER

MANIFESTS = Path(__file__).resolve().parents[2] / "k8s/manifests"
# Long enough that a test ends it first.
ENDLESS = ("--data", "/data/small", "--model", "cnn", "--epochs", "1000000")
BRIEF = ("--data", "/data/small", "--max-steps", "3")


def manifest(name, namespace):
    text = (MANIFESTS / name).read_text().replace("namespace: podring", f"namespace: {namespace}")
    return list(yaml.safe_load_all(text))


def conf(**properties):
    return [
        word
        for key, value in properties.items()
        for word in ("--conf", f"spark.{key.replace('_', '.')}={value}")
    ]


def wait_for(probe, what, seconds=60):
    """Returns the first true value of probe()."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain for {what}"
        time.sleep(0.1)
    return value


def only_error(result, code):
    """The one error that the command gave. In cluster mode, later lines tell how the job ended."""
    assert result.returncode == code, result.stderr
    errors = re.findall(r"^\S+ error +podring: (.*)$", result.stderr, re.MULTILINE)
    assert len(errors) == 1, result.stderr
    return errors[0]


class Workspace:
    """The claim `data` is the folder `export` on this machine."""

    def __init__(self, cluster, namespace, program, folder):
        self.cluster = cluster
        self.namespace = namespace
        self.folder = folder
        self._program = program
        self._started = []
        path = f"/exports/{namespace}"
        self.export = cluster.export(path=path)
        volume, claim = manifest("storage.yaml", namespace)
        volume["metadata"]["name"] = claim["spec"]["volumeName"] = namespace
        volume["spec"]["nfs"] = {"server": NFS_SERVER, "path": path}
        claim["metadata"]["name"] = "data"
        cluster.apply(namespace, volume, claim, *manifest("rbac.yaml", namespace))
        self.kubeconfig = cluster.kubeconfig_for(namespace, "podring")
        wait_for(
            lambda: self.objects("persistentvolumeclaims")[0]["status"]["phase"] == "Bound",
            "the claim",
        )

    def flags(self, mode="client", image=None, volume="claim:data:/data"):
        flags = ["--master", "k8s", "--deploy-mode", mode, "--image", image or self.cluster.image]
        return [*flags, "--service-account", "podring", *(["--volume", volume] if volume else [])]

    def run(self, *arguments, env=None):
        env = {"KUBECONFIG": self.kubeconfig, **(env or {})}
        return self.cluster.machine.run(
            self._program, *arguments, env=env, cwd=self.folder, timeout=120
        )

    def succeed(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result

    def start(self, *arguments, program=None, env=None):
        log = self.folder / f"log-{len(self._started)}"
        with log.open("w") as file:
            env = {"KUBECONFIG": self.kubeconfig, **(env or {})}
            process = self.cluster.machine.popen(
                program or self._program, *arguments, env=env, cwd=self.folder, stderr=file
            )
        self._started.append(process)
        return Running(process, log)

    def objects(self, plural, role=None):
        group = "apis/batch" if plural == "jobs" else "api"
        query = f"?labelSelector=podring/role%3D{role}" if role else ""
        return self.cluster.api.request(
            "GET", f"/{group}/v1/namespaces/{self.namespace}/{plural}{query}"
        )["items"]

    def names(self, plural, role=None):
        return [item["metadata"]["name"] for item in self.objects(plural, role)]

    def assert_clean(self, *, finished_driver=False):
        """Waits until no process runs and no object is left, but perhaps a driver's Job and pod."""

        def left():
            names = [name for plural in ("pods", "secrets", "jobs") for name in self.names(plural)]
            return [name for name in names if not (finished_driver and "-driver" in name)]

        wait_for(lambda: not left() and not self.cluster.pod_processes(), "a clean namespace")
        wait_for(lambda: len(self.names("pods", "driver")) == finished_driver, "the drivers' end")

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()


class Running:
    def __init__(self, process, log):
        self.process = process
        self._log = log

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log or self.process.poll() is not None, repr(text))
        assert text in self.log
        return self

    def training(self):
        return self.wait_for_log("podring: training ")

    def result(self):
        self.process.wait(timeout=120)
        return subprocess.CompletedProcess(self.process.args, self.process.returncode, "", self.log)
