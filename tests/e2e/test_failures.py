"""However a job ends, it ends soon, spares the old output and leaves only its state behind."""

import contextlib
import os
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.e2e.results import snapshot

# Generous for a busy machine, yet shorter than the keepalive, which would end the job anyway.
PATIENCE_SECONDS = 10


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def all_but_unfinished(folder):
    return {path: data for path, data in snapshot(folder).items() if "unfinished" not in path.parts}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def listening(connections):
    return {each.laddr for each in connections if each.status == psutil.CONN_LISTEN}


class Job:
    """A job that would train for hours, in a process group of its own as under a shell."""

    def __init__(self, command, folder):
        self.folder = folder
        self.before = all_but_unfinished(folder)
        self.driver = psutil.Popen(
            command,
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder)},
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )
        self.executors = []
        self.ports = set()
        self.shared_files = set()

    def await_launch(self):
        wait_until(lambda: len(self.driver.children()) == 3)
        self.executors = self.driver.children()

    def await_training(self):
        assert any("step 1/" in line for line in self.driver.stderr)
        self.await_launch()
        self.executors.sort(key=lambda executor: executor.cmdline()[-1])
        for process in (self.driver, *self.executors):
            self.ports |= listening(process.net_connections())
            paths = [each.path for each in (*process.memory_maps(), *process.open_files())]
            self.shared_files |= {Path(path) for path in paths if path.startswith("/dev/shm/")}
        assert self.ports

    def await_clean_end(self):
        """Returns the driver's exit status and the errors that it logged."""
        _, log = self.driver.communicate(timeout=PATIENCE_SECONDS)
        wait_until(lambda: not any(map(is_alive, self.executors)))
        wait_until(lambda: not self.ports & listening(psutil.net_connections()))
        assert not any(path.exists() for path in self.shared_files)
        assert all_but_unfinished(self.folder) == self.before
        return self.driver.returncode, re.findall(r"error +podring: (.*)", log)

    def kill(self):
        for process in (self.driver, *self.executors):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.driver.communicate()


@pytest.fixture
def old_output(tmp_path):
    output = tmp_path / "out"
    output.mkdir()
    for name in ("model.safetensors", "metrics.jsonl", "summary.json"):
        (output / name).write_text("precious")
    return output


@pytest.fixture(params=["auto", "grpc"])
def job(request, bin_dir, small_data, tmp_path, old_output):
    command = [bin_dir / "podring", "train", "--data", small_data, "--epochs", "1000000"]
    command += ["--num-executors", "3", "--transport", request.param]
    job = Job([*command, "--output", old_output, "--overwrite"], tmp_path)
    yield job
    job.kill()


def test_ctrl_c(job):
    job.await_training()
    os.killpg(job.driver.pid, signal.SIGINT)
    assert job.await_clean_end() == (-signal.SIGINT, ["the job was cancelled"])


def test_sigterm(job):
    job.await_training()
    job.driver.terminate()
    assert job.await_clean_end() == (-signal.SIGTERM, ["the job was cancelled"])


def test_killed_driver(job):
    job.await_training()
    job.driver.kill()
    assert job.await_clean_end() == (-signal.SIGKILL, [])


@pytest.mark.parametrize("job", ["auto"], indirect=True)
def test_ctrl_c_with_a_frozen_executor(job):
    job.await_training()
    job.executors[1].suspend()
    os.killpg(job.driver.pid, signal.SIGINT)
    assert job.await_clean_end() == (-signal.SIGINT, ["the job was cancelled"])


@pytest.mark.parametrize("job", ["auto"], indirect=True)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_signal_to_the_driver_during_start_up(job, number):
    job.await_launch()
    job.driver.send_signal(number)
    status, _ = job.await_clean_end()
    assert status == -number


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_a_loss_that_turns_nan_names_the_step(podring, small_data, old_output, transport):
    before = all_but_unfinished(old_output)
    result = podring(
        *("train", "--data", small_data, "--lr", 1e30, "--transport", transport),
        *("--output", old_output, "--overwrite"),
    )
    assert result.returncode == 1
    assert re.search(r"(NaN|infinite) at step 2\b.*--lr", result.stderr.splitlines()[-1])
    assert all_but_unfinished(old_output) == before


def test_a_failed_save_spares_the_old_output(podring, small_data, old_output):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    before = all_but_unfinished(old_output)
    result = podring(
        *("train", "--data", small_data, "--transport", "grpc"),
        *("--output", old_output, "--overwrite"),
        preexec_fn=limit_file_size,
    )
    assert result.returncode == 1
    assert "model.safetensors" in result.stderr.splitlines()[-1]
    assert all_but_unfinished(old_output) == before
