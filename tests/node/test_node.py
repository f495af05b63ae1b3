"""podring on a Debian kernel with its NFS client, and then on a real kubelet and containerd.

The tests share one guest, and those without a kubelet come first.
"""

import json
import random
import re
import shutil
import signal
import subprocess
import urllib.request

import pytest
import yaml

from tests.cluster.cluster import running_control_plane
from tests.cluster.tools import wait_until
from tests.e2e.results import summary, weights_hash
from tests.k8s.workspace import MANIFESTS, Running, only_error
from tests.node.virtual_machine import VirtualMachine
from tests.storage.servers import NfsServer
from tests.support import mirror_of, write_idx_dataset

pytestmark = pytest.mark.node

IMAGE = "registry.example/podring:latest"
TRAINING = ("--model", "lenet", "--batch-size", "16", "--epochs", "40", "--checkpoint-every", "50")
BRIEF_BENCH = ("--rounds=1", "--seconds=0.5", "--models=lenet", "--batch-size=16")
CLUSTER = ("--master=k8s", "--namespace=podring", f"--image={IMAGE}", "--service-account=podring")
CLUSTER += ("--image-pull-policy=IfNotPresent", "--volume=claim:podring-data:/data")
PATIENCE = 900


@pytest.fixture(scope="module")
def plane():
    with running_control_plane() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def export(plane, tmp_path_factory):
    """The folder that the NFS server exports, with a synthetic dataset in `small`."""
    enter = ["nsenter", f"--net={plane.machine.namespace}"]
    options = "Access_Type = RW; Squash = Root_Squash;"
    state = tmp_path_factory.mktemp("nfs")
    with NfsServer(state, plane.machine.address, 2049, enter=enter, options=options) as server:
        server.folder.chmod(0o777)
        write_idx_dataset(server.folder / "small", train=128, test=32)
        yield server.folder


@pytest.fixture(scope="module")
def guest(plane, export, bin_dir, tmp_path_factory):
    """It has the export mounted at /mnt."""
    folder = tmp_path_factory.mktemp("guest")
    machine = VirtualMachine(plane, bin_dir.parent, folder)
    machine.run(f"mount -t nfs {plane.machine.address}:/export /mnt; grep '/mnt nfs4' /proc/mounts")
    yield machine
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def quiet_run(guest, export):
    flags = "--data /mnt/small --output /mnt/quiet --checkpoint-dir /mnt/quiet/checkpoints"
    guest.run(f"podring train {flags} {' '.join(TRAINING)}")
    return export / "quiet"


def test_training_from_a_kernel_mount(quiet_run):
    assert summary(quiet_run)["test_accuracy"] > 0.9
    assert len(list(quiet_run.glob("checkpoints/*.checkpoint"))) == 3


def test_bench_from_a_kernel_mount(guest, export):
    guest.run(f"podring bench --data /mnt/small --output /mnt/bench {' '.join(BRIEF_BENCH)}")
    results = json.loads((export / "bench/bench.json").read_text())
    assert {"read", "all_reduce", "training", "accuracy", "recovery"} <= set(results)
    assert results["notes"] == []


@pytest.fixture(scope="module")
def apply(plane, guest, tmp_path_factory):
    """apply(*files, flags) applies shipped manifests as a user would, with more flags for Jobs."""
    guest.become_node()

    def run(*files, flags=(), mirror=None):
        folder = tmp_path_factory.mktemp("manifests")
        for name in files:
            text = (MANIFESTS / name).read_text()
            text = text.replace("image: podring", f"image: {IMAGE}")
            text = text.replace("nfs.example", plane.machine.address)
            text = text.replace("/exports/podring", "/export")
            text = re.sub(r"value: http\S+", f"value: {mirror}", text)
            objects = list(yaml.safe_load_all(text))
            if name in ("train.yaml", "bench.yaml"):
                args = objects[0]["spec"]["template"]["spec"]["containers"][0]["args"]
                replaced = tuple(flag.split("=")[0] + "=" for flag in flags)
                args[:] = [arg for arg in args if not arg.startswith(replaced)] + list(flags)
            (folder / name).write_text(yaml.safe_dump_all(objects))
            plane.kubectl("apply", "-f", folder / name)

    run("namespace.yaml", "rbac.yaml", "storage.yaml")
    return run


@pytest.fixture
def client(plane, apply, bin_dir):
    """client(*arguments) runs podring on the user's machine. A test must leave no executor."""
    yield lambda *arguments: plane.machine.run(bin_dir / "podring", *arguments, timeout=PATIENCE)
    wait_until(lambda: not pods(plane, "podring/role=executor"), "the executors to go")


def pods(plane, label):
    return [pod["metadata"]["name"] for pod in plane.get("podring", "pods", "-l", label)["items"]]


@pytest.fixture
def follow(plane, client):
    """follow(job) returns its log, once it has succeeded."""

    def run(job):
        result = client("logs", "--namespace", "podring", "--follow", job)
        wait = ["kubectl", "wait", "-n", "podring", "--for=condition=complete", f"job/{job}"]
        assert plane.machine.run(*wait).returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_the_shipped_jobs(plane, apply, follow, export, fashion_mnist):
    with plane.machine.entered(), mirror_of(fashion_mnist, plane.machine.address) as url:
        apply("dataset.yaml", "train.yaml", flags=["--max-steps=20"], mirror=url)
        log = follow("podring-train")
    assert "saved to /data/runs/lenet" in log
    result = summary(export / "runs/lenet")
    assert (result["steps"], result["test_samples"], result["transport"]) == (20, 10_000, "grpc")
    assert (export / "runs/lenet/report.html").stat().st_uid == 65532


def test_the_benchmark_job(apply, follow, export):
    apply("bench.yaml", flags=["--data=/data/small", *BRIEF_BENCH])
    log = follow("podring-bench")
    results = json.loads((export / "runs/bench/bench.json").read_text())
    assert {"read", "all_reduce", "training", "accuracy", "recovery"} <= set(results)
    assert results["verdict"] in log


@pytest.fixture
def train_in_background(plane, client, bin_dir, tmp_path):
    """train_in_background(*flags) returns the job once it has trained for an epoch."""
    jobs = []

    def start(*flags):
        command = [bin_dir / "podring", "train", *CLUSTER, "--data=/data/small", *flags]
        with (tmp_path / "log").open("w") as log:
            jobs.append(job := Running(plane.machine.popen(*command, stderr=log), tmp_path / "log"))
        wait_until(lambda: "epoch 1/" in job.log or job.process.poll(), "training", PATIENCE)
        assert job.process.poll() is None, job.log
        return job

    yield start
    for job in jobs:
        job.process.send_signal(signal.SIGINT)  # After SIGTERM, cluster mode would go on.
        job.process.wait()
        print(job.log)


def test_client_mode_survives_a_deleted_pod(plane, export, quiet_run, train_in_background):
    flags = ["--min-executors=2", "--output=/data/shaken", "--checkpoint-dir=/data/checkpoints"]
    job = train_in_background(*TRAINING, *flags)
    plane.kubectl("delete", "pod", "-n", "podring", pods(plane, "podring/role=executor")[-1])
    assert job.process.wait(PATIENCE) == 0, job.log
    assert summary(export / "shaken")["recoveries"] == 1
    assert weights_hash(export / "shaken") == weights_hash(quiet_run)


def test_training_goes_on_after_a_plain_drain(plane, export, quiet_run, train_in_background):
    """The guest is the only node, so all executors go, and their replacements wait for it."""
    job = train_in_background(*TRAINING, "--output=/data/drained", f"--startup-timeout={PATIENCE}s")
    evicted = pods(plane, "podring/role=executor")
    try:
        report = plane.kubectl("drain", "guest", timeout=PATIENCE)
        assert all(f"pod/{name} evicted" in report for name in evicted), report
        assert job.process.poll() is None, job.log
    finally:
        plane.kubectl("uncordon", "guest")
    assert job.process.wait(PATIENCE) == 0, job.log
    assert summary(export / "drained")["recoveries"] >= 1
    assert weights_hash(export / "drained") == weights_hash(quiet_run)


def test_cluster_mode_shows_its_page_through_a_forwarded_port(plane, train_in_background):
    flags = ["--deploy-mode=cluster", "--name=watched", "--driver-memory=512m", "--epochs=1000000"]
    train_in_background(*flags, "--output=/data/watched")
    (driver,) = [name for name in pods(plane, "podring/role=driver") if "watched" in name]
    command = ["kubectl", "port-forward", "-n", "podring", driver, "4040"]
    with plane.machine.popen(*command, stdout=subprocess.PIPE) as forward:
        try:
            assert "Forwarding" in forward.stdout.readline()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with plane.machine.entered():
                state = json.load(direct.open("http://127.0.0.1:4040/state.json", timeout=60))
        finally:
            forward.kill()
    assert [executor["node"] for executor in state["executors"]] == ["guest", "guest"]


def test_cluster_mode_with_a_full_template(client, export, tmp_path):
    pause = {"name": "sidecar", "image": "registry.example/pause", "imagePullPolicy": "Never"}
    first = {"name": "first", "image": IMAGE, "imagePullPolicy": "Never", "args": ["--version"]}
    spec = {"containers": [{"name": "main", "workingDir": "/home/job"}, pause]}
    spec |= {"initContainers": [first], "terminationGracePeriodSeconds": 2}
    (template := tmp_path / "pod.json").write_text(json.dumps({"kind": "Pod", "spec": spec}))
    (data := tmp_path / "rows.csv").write_text("label,a\n" + "0,1\n1,200\n" * 32)
    # Too large for a Secret, so the files reach the driver through the kubelet's attach.
    (ballast := tmp_path / "ballast").write_bytes(random.Random(0).randbytes(2**21))
    flags = ["--deploy-mode=cluster", "--name=full", "--driver-memory=512m", "--model=mlp"]
    flags += [f"--pod-template={template}", f"--files={data}", f"--files={ballast}"]
    result = client("train", *CLUSTER, *flags, "--data=rows.csv", "--output=/data/full")
    assert result.returncode == 0, result.stderr
    assert summary(export / "full")["train_samples"] == 64
    wait_until(
        lambda: "Succeeded" in client("status", "--namespace=podring", "full").stdout, "the Job"
    )


def test_doctor_is_content(client):
    result = client("doctor", *CLUSTER)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (["--image=registry.example/absent:1", "--image-pull-policy=Never"], 2, "cannot get image"),
        (["--image=registry.example/pause:latest"], 2, "cannot run podring from image"),
        (["--secret-env=KEY=absent:key"], 2, 'secret "absent" not found'),
        (["--volume=secret:absent:/keys", "--startup-timeout=30s"], 1, "cannot mount a volume"),
        (["--executor-memory=16m"], 1, "ran out of memory"),
    ],
)
def test_the_kubelets_refusals_are_understood(client, flags, code, cause):
    replaced = tuple(flag.split("=")[0] + "=" for flag in flags if "--volume" not in flag)
    kept = [flag for flag in CLUSTER if not flag.startswith(replaced)]
    assert cause in only_error(client("train", *kept, "--data=/data/small", *flags), code)
