"""However a job ends it leaves nothing behind, and the API server may come and go meanwhile."""

import re
import signal

import pytest

from tests.k8s.workspace import BRIEF, ENDLESS, only_error, wait_for

SHORT_LEASE = ("--driver-lost-timeout", "3s")
MODES = pytest.mark.parametrize("mode", ["client", "cluster"])


@MODES
def test_ctrl_c(space, mode):
    job = space.start("train", *space.flags(mode), *ENDLESS).training()
    job.process.send_signal(signal.SIGINT)
    assert job.result().returncode == -signal.SIGINT
    space.assert_clean()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["SIGTERM", "SIGHUP"])
def test_the_job_outlives_its_submitter(space, number):
    """As with spark-submit."""
    job = space.start("train", *space.flags("cluster"), *BRIEF, "--output", "/data/out")
    job.wait_for_log("submitted Job").process.send_signal(number)
    assert job.result().returncode == -number
    name = re.search(r"job (\S+) goes on", job.log)[1]
    assert "saved to /data/out" in space.succeed("logs", "--follow", name).stdout


def test_ctrl_c_while_pods_are_pending(space):
    job = space.start("train", *space.flags(), *BRIEF, "--node-selector", "absent=label")
    job.wait_for_log("has asked for 2").process.send_signal(signal.SIGINT)
    assert job.result().returncode == -signal.SIGINT
    space.assert_clean()


def test_a_killed_driver_outside_the_cluster(space):
    job = space.start("train", *space.flags(), *ENDLESS, *SHORT_LEASE).training()
    # It has outlived its first deadline, so renewal works too.
    wait_for(lambda: space.objects("jobs")[0]["spec"]["activeDeadlineSeconds"] > 8, "renewals")
    assert job.process.poll() is None
    job.process.kill()
    space.assert_clean()


def test_a_killed_driver_in_its_pod(space):
    job = space.start("train", *space.flags("cluster"), *ENDLESS, *SHORT_LEASE).training()
    space.cluster.pod_process(space.namespace, space.names("pods", "driver")[0]).kill()
    assert "exited with status 137" in only_error(job.result(), 137)
    space.assert_clean(finished_driver=True)


@MODES
def test_deleting_the_job(space, mode):
    job = space.start("train", *space.flags(mode), *ENDLESS).training()
    (root,) = space.names("jobs", "driver" if mode == "cluster" else "anchor")
    space.cluster.kubectl("delete", "-n", space.namespace, "job", root)
    result = job.result()
    assert result.returncode == 1
    assert re.search(r"error +podring: (pod|Job) \S+ was deleted", result.stderr)
    space.assert_clean()


def test_keeping_the_executors(space):
    space.succeed("train", *space.flags(), *BRIEF, "--keep-executors")
    wait_for(lambda: not space.names("jobs") and not space.names("secrets"), "the rest to go")
    phases = lambda: [pod["status"]["phase"] for pod in space.objects("pods")]  # noqa: E731
    wait_for(lambda: phases() == ["Succeeded"] * 2, "two finished pods")


@pytest.mark.parametrize("by", ["podring", "kubectl"])
def test_executors_that_are_to_be_kept_can_still_be_stopped(space, by):
    lease = SHORT_LEASE if by == "kubectl" else ()
    job = space.start("train", *space.flags(), *ENDLESS, "--keep-executors", *lease).training()
    if by == "podring":
        space.succeed("kill", "podring")
    else:
        space.cluster.kubectl("delete", "-n", space.namespace, "jobs", "--all")
    assert "was deleted" in only_error(job.result(), 1)
    wait_for(lambda: not space.cluster.pod_processes(), "the executors to exit")


def test_the_api_server_restarts_during_training(space, train, small_dataset):
    training = ("--model", "cnn", "--epochs", 60)
    job = space.start(
        "train",
        *space.flags("cluster"),
        "--data",
        "/data/small",
        *training,
        "--output",
        "/data/out",
    ).training()
    # Holding one executor still makes the outage fall within training, however fast that is.
    executor = space.cluster.pod_process(space.namespace, space.names("pods", "executor")[0])
    executor.suspend()
    with space.cluster.api_server_down():
        executor.resume()
        assert not (space.export / "out").exists()
    result = job.result()
    assert result.returncode == 0, result.stderr
    assert re.findall(r"podring: (training cnn|saved to)", result.stderr) == [
        "training cnn",
        "saved to",
    ]
    local = train("--data", small_dataset, *training)
    assert (space.export / "out/model.safetensors").read_bytes() == (
        local / "model.safetensors"
    ).read_bytes()
    space.assert_clean(finished_driver=True)


def test_detach_status_logs_and_kill(space):
    submit = ("train", *space.flags("cluster"), "--name", "Twin", "--detach", "--num-executors", 1)
    finished = space.succeed(*submit, *BRIEF).stdout.strip()
    assert "test accuracy" in space.succeed("logs", "--follow", finished).stdout
    wait_for(lambda: "  Succeeded  " in space.succeed("status", finished).stdout, "success")
    assert "test accuracy" in space.succeed("logs", "Twin").stdout

    running = space.succeed(*submit, *ENDLESS).stdout.strip()
    wait_for(
        lambda: re.search(
            rf"{running}-\w+-exec-0  running", space.succeed("status", "Twin").stdout
        ),
        "an executor",
    )
    assert re.findall(r"^(\S+)  ", space.succeed("status").stdout, re.MULTILINE) == [
        finished,
        running,
    ]
    space.succeed("kill", "Twin")
    space.assert_clean(finished_driver=True)
    assert space.names("jobs") == [f"{finished}-driver"]

    space.succeed("kill", "tw*")
    space.assert_clean()
    assert "no job in namespace" in only_error(space.run("kill", "Twin"), 2)


def test_managing_jobs_in_client_mode(space):
    jobs = [
        space.start("train", *space.flags(), *ENDLESS, "--num-executors", 1).training()
        for _ in range(2)
    ]
    assert "executor 0: " in space.succeed("logs", "podring").stdout
    assert "several jobs are named 'podring'" in only_error(space.run("kill", "podring"), 2)
    space.succeed("kill", "podring*")
    assert ["was deleted" in only_error(job.result(), 1) for job in jobs] == [True, True]
    space.assert_clean()
