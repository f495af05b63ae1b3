"""Jobs under --queue, whose pods are admitted, replaced and preempted by Kueue's rules."""

import shutil
import signal
import threading

import pytest

from tests.k8s.kueue import Kueue
from tests.k8s.workspace import wait_for
from tests.recovery.jobs import RECIPE, SHORT, Job, outcome, send

FOREVER = 1_000_000


@pytest.fixture
def kueue(space):
    """It has room for one job of two executors."""
    with Kueue(space.cluster, space.namespace, quota=2) as kueue:
        yield kueue


@pytest.fixture
def start(space, kueue, recipe_data):
    shutil.copytree(recipe_data, space.export / "recipe").chmod(0o755)

    def run(*flags, epochs=FOREVER):
        flags = (*RECIPE, "--epochs", epochs, "--data", "/data/recipe", "--queue", "team", *flags)
        running = space.start("train", *space.flags(), "--executor-memory", "256m", *flags)
        return Job(running.process, lambda: running.log, space.cluster.pod_processes).training()

    return run


def running_pods(space):
    return [
        pod["metadata"]["name"]
        for pod in space.objects("pods")
        if pod["status"]["phase"] == "Running"
    ]


def delete(space, pod):
    space.cluster.kubectl("delete", "-n", space.namespace, "pod", pod, "--wait=false")


def terminate(space, pod):
    space.cluster.pod_process(space.namespace, pod).terminate()


def end_and_assert_released(space, kueue, job):
    job.driver.send_signal(signal.SIGINT)
    job.end(-signal.SIGINT)
    space.assert_clean()
    wait_for(lambda: kueue.used_quota() == 0, "the quota")


def test_a_replacement_takes_its_predecessors_place(space, kueue, start):
    job = start("--name", "queued")
    for pod in space.objects("pods"):
        owners = pod["metadata"]["ownerReferences"]
        assert [owner["kind"] for owner in owners if owner.get("controller")] == ["Secret"]
    for fault in (delete, terminate):
        position = len(job.log)
        wait_for(lambda: len(running_pods(space)) == 2, "both pods")
        fault(space, running_pods(space)[0])
        job.group_of(2, after=position)
    for executors in (1, 2):
        position = len(job.log)
        space.succeed("scale", "queued", executors)
        job.group_of(executors, after=position)
    assert job.log.count("asking for a replacement") == 2
    assert (len(kueue.workloads), kueue.excess) == (1, [])
    end_and_assert_released(space, kueue, job)


def test_a_preempted_job_is_queued_again(space, kueue, start, quiet):
    job = start("--output", "out", epochs=SHORT)
    # Holding one executor still makes the preemption fall within training.
    held = job.executors()[0]
    held.suspend()
    position = len(job.log)
    kueue.preempt()
    job.wait_for("was asked to end", after=position)
    send(held, signal.SIGCONT)
    job.wait_for(r"waiting for the queue.*workload \S+-2`", after=position)
    wait_for(lambda: not space.cluster.pod_processes() and not kueue.used_quota(), "the quota")
    kueue.quota = 2
    assert "goes back to step 0" not in job.end()
    assert outcome(space.folder / "out") == quiet(SHORT)
    assert kueue.excess == []
    space.assert_clean()


def test_a_replacement_that_comes_just_after_the_workloads_end(space, kueue, start):
    job = start()
    (workload,) = kueue.workloads.values()
    first, second = job.executors()
    asked, finished = threading.Event(), threading.Event()
    kueue.on_create = lambda: asked.set() or finished.wait(25)
    first.kill()
    assert asked.wait(60)
    second.kill()
    wait_for(lambda: workload.finished, "the Workload's end")
    position = len(job.log)
    finished.set()
    job.wait_for("was dropped by Kueue", after=position)
    job.group_of(2, after=position)
    end_and_assert_released(space, kueue, job)
