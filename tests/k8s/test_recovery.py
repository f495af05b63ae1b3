"""Pods come and go, and the job ends as if they had not."""

import contextlib
import re
import shutil
import signal

import pytest

from tests.cluster.tools import call
from tests.e2e.results import summary, weights_hash
from tests.k8s.workspace import manifest, only_error, wait_for
from tests.recovery.jobs import LONG, RECIPE, SHORT, Job, outcome, send

# Training then waits for each replacement, however long a pod takes to start.
THREE = ("--num-executors", 3, "--min-executors", 3)
IMPATIENT = ("--executor-timeout", "2s")


@pytest.fixture
def start(space, recipe_data):
    def run(*flags, mode="client", epochs=SHORT, recipe=RECIPE, data=recipe_data):
        shutil.copytree(data, space.export / "recipe", dirs_exist_ok=True).chmod(0o755)
        flags = (
            *recipe,
            "--epochs",
            epochs,
            "--data",
            "/data/recipe",
            "--output",
            "/data/out",
            *flags,
        )
        running = space.start("train", *space.flags(mode), "--executor-memory", "256m", *flags)
        return Job(running.process, lambda: running.log, space.cluster.pod_processes).training()

    return run


@contextlib.contextmanager
def held(space):
    """Keeps training where it is, and yields the name and the process of rank 1."""
    first, second = (
        (pod, space.cluster.pod_process(space.namespace, pod))
        for pod in space.names("pods", "executor")[:2]
    )
    first[1].suspend()
    yield second
    send(first[1], signal.SIGCONT)


def pod_path(space, pod):
    return f"/api/v1/namespaces/{space.namespace}/pods/{pod}"


def drop_packets(process, *targets):
    """Without an answer, as a network does that has come apart."""
    for target in targets:
        call(
            "nsenter",
            "-t",
            str(process.pid),
            "-n",
            "ip",
            "neigh",
            "replace",
            target,
            "lladdr",
            "02:00:00:00:ff:ff",
            "dev",
            "eth0",
        )


def address_of(space, pod):
    return space.cluster.api.request("GET", pod_path(space, pod))["status"]["podIP"]


def kill(space, pod, process):
    process.kill()
    return "exited with status 137"


def delete(space, pod, process):
    space.cluster.api.request("DELETE", pod_path(space, pod))
    return "was asked to end"


def evict(space, pod, process):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    space.cluster.api.request("POST", f"{pod_path(space, pod)}/eviction", eviction)
    return "was asked to end"


def cut_off_from_the_ring(space, pod, process):
    others = [address_of(space, other) for other in space.names("pods") if other != pod]
    drop_packets(process, *others)
    return "is cut off from its peers"


@pytest.mark.parametrize("fault", [kill, delete, evict, cut_off_from_the_ring])
def test_a_lost_pod_is_replaced(space, start, quiet, fault):
    job = start(*THREE, *IMPATIENT)
    with held(space) as (pod, process):
        cause = fault(space, pod, process)
    log = job.end()
    assert f"pod {pod} {cause}" in log
    assert log.count("asking for a replacement") == 1
    assert outcome(space.export / "out") == quiet(SHORT)
    space.assert_clean()


@pytest.mark.parametrize("fault", ["frozen", "partitioned"])
def test_a_silent_pod_is_left_out(space, start, quiet, fault):
    job = start("--num-executors", 3, *IMPATIENT)
    with held(space) as (pod, process):
        if fault == "frozen":
            process.suspend()
        else:
            others = [address_of(space, other) for other in space.names("pods") if other != pod]
            drop_packets(process, space.cluster.machine.address, *others)
    job.group_of(2)
    send(process, signal.SIGCONT)
    job.wait_for("saved to")
    send(process, signal.SIGKILL)  # It would wait out its grace period.
    job.end()
    assert outcome(space.export / "out") == quiet(SHORT)


def test_all_pods_are_lost_and_the_driver_has_the_checkpoints(space, start, quiet):
    job = start("--checkpoint-dir", "kept", "--checkpoint-every", 5)
    job.wait_until(lambda: list(space.folder.glob("kept/step-*")))
    executors = job.executors()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for executor in executors:
            executor.send_signal(number)
    assert "goes back to step 0" not in job.end()
    assert outcome(space.export / "out") == quiet(SHORT)
    assert summary(space.export / "out")["recoveries"] >= 1


@pytest.mark.parametrize("fault", [kill, delete])
def test_a_lost_driver_is_started_again(space, start, quiet, fault):
    job = start("--checkpoint-every", 5, mode="cluster")
    job.wait_until(lambda: list(space.export.glob("out/unfinished/step-*")))
    with held(space):
        (pod,) = space.names("pods", "driver")
        fault(space, pod, space.cluster.pod_process(space.namespace, pod))
    log = job.end()
    assert re.search(r"resuming from step [1-9]", log)
    assert ("saved a checkpoint" in log) == (fault is delete)
    assert outcome(space.export / "out") == quiet(SHORT)
    wait_for(lambda: not space.names("pods", "executor"), "both attempts' executors to go")


def test_the_shipped_job_resumes_when_restarted_and_trains_anew_when_created_anew(
    space, small_dataset
):
    shutil.copytree(small_dataset, space.export / "fashion-mnist").chmod(0o755)
    (job,) = manifest("train.yaml", space.namespace)
    pod = job["spec"]["template"]["spec"]
    pod["volumes"][0]["persistentVolumeClaim"]["claimName"] = "data"
    container = pod["containers"][0]
    container.update(image=space.cluster.image, command=["podring"])
    for flag in ("--epochs=2", "--volume=claim:podring-data:/data"):
        container["args"].remove(flag)
    container["args"] += ["--volume=claim:data:/data", "--epochs=100", "--checkpoint-every=20"]
    output = space.export / "runs/lenet"

    def log_at_the_end():
        space.cluster.kubectl(
            "wait",
            "-n",
            space.namespace,
            "--for=condition=complete",
            "--timeout=3m",
            "job/podring-train",
        )
        return space.succeed("logs", "podring-train").stdout

    space.cluster.apply(space.namespace, job)
    wait_for(lambda: list(output.glob("*/step-*")), "a checkpoint")
    (driver,) = set(space.names("pods")) - set(space.names("pods", "executor"))
    with held(space):
        evict(space, driver, None)
    assert re.search(r"resuming from step [1-9]", log_at_the_end())
    first = weights_hash(output)

    space.cluster.kubectl("delete", "-n", space.namespace, "job/podring-train")
    space.cluster.apply(space.namespace, job)
    log = log_at_the_end()
    assert "resuming" not in log
    assert "epoch 1/100" in log
    assert weights_hash(output) == first
    assert not (output / "unfinished").exists()


def test_scaling(space, start, quiet):
    job = start("--name", "elastic", epochs=LONG)
    assert "from 1 to 4 executors" in only_error(space.run("scale", "elastic", 5), 2)
    position = 0
    for executors in (4, 1, 3):
        space.succeed("scale", "elastic", executors)
        position = job.group_of(executors, after=position)
    job.end()
    assert outcome(space.export / "out") == quiet(LONG)
    space.assert_clean()


@pytest.mark.long
def test_a_hundred_random_kills(space, start, chaos):
    recipe, data, unharmed = chaos
    flags = ("--num-executors", 4, "--min-executors", 2)
    saves = ("--checkpoint-dir", "/data/kept", "--checkpoint-every", 20)
    job = start(*flags, *saves, epochs=LONG, recipe=recipe, data=data)
    job.kill_at_random(100)
    job.end()
    assert outcome(space.export / "out") == unharmed
    space.assert_clean()
