"""Whatever befalls the executors, the job ends as if nothing had."""

import contextlib
import os
import re
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.e2e.results import assert_refused, summary
from tests.recovery.jobs import LONG, SHORT, outcome, send

TRANSPORTS = pytest.mark.parametrize("transport", ["auto", "grpc"])


def numbered(job, number):
    def find():
        for each in job.executors():
            with contextlib.suppress(psutil.NoSuchProcess):
                if each.cmdline()[-2:] == ["--id", str(number)]:
                    return each
        return None

    return job.wait_until(find)


@TRANSPORTS
@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_executor_is_replaced(start, quiet, tmp_path, transport, victim):
    job = start("--transport", transport, "--min-executors", 3).training()
    numbered(job, victim).kill()
    job.group_of(3, after=job.wait_for(f"executor {victim} was killed by signal 9"))
    assert "goes back" not in job.end()
    assert outcome(tmp_path / "out") == quiet(SHORT)
    assert summary(tmp_path / "out")["recoveries"] == 1


@TRANSPORTS
def test_a_frozen_executor_is_left_out_and_stays_out(start, quiet, tmp_path, transport):
    job = start("--transport", transport, "--executor-timeout", "2s").training()
    sleeper = numbered(job, 0)
    sleeper.suspend()
    job.group_of(2)
    send(sleeper, signal.SIGCONT)
    job.end()
    assert outcome(tmp_path / "out") == quiet(SHORT)


def test_a_short_freeze_costs_no_executor(start, quiet, tmp_path):
    job = start("--executor-timeout", "1m").training()
    assert "--driver-silence=120" in job.executors()[0].cmdline()
    os.killpg(job.driver.pid, signal.SIGSTOP)
    time.sleep(0.5)
    os.killpg(job.driver.pid, signal.SIGCONT)
    job.end()
    assert outcome(tmp_path / "out") == quiet(SHORT)
    assert summary(tmp_path / "out")["recoveries"] == 0


def test_an_executor_that_is_stuck_but_connected_is_replaced(start, quiet, tmp_path):
    job = start("--executor-timeout", "1s").training()
    job.wait_for("epoch 10/")
    # ptrace stops one thread, where a signal would stop gRPC's too.
    hold = "import ctypes as c, sys; p = c.CDLL(None).ptrace; t = int(sys.argv[1]); "
    hold += "assert p(0x4206, t, 0, 0) == p(0x4207, t, 0, 0) == 0; import os; "
    hold += "[os.waitpid(t, 0x40000000) for _ in range(2)]"
    with subprocess.Popen([sys.executable, "-c", hold, str(numbered(job, 1).pid)]) as holder:
        log = job.end()
    assert holder.returncode == 0
    assert "executor 1 was stuck for" in log
    assert outcome(tmp_path / "out") == quiet(SHORT)


@pytest.mark.parametrize("flags", [(), ("--checkpoint-dir", "kept", "--checkpoint-every", 5)])
def test_all_executors_are_lost(start, quiet, tmp_path, flags):
    job = start(*flags).training()
    job.wait_for("epoch 10/")
    executors = job.executors()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for executor in executors:
            executor.send_signal(number)
    step = re.search(r"going on from step (\d+)", job.end())[1]
    assert not flags or int(step) > 0
    assert outcome(tmp_path / "out") == quiet(SHORT)


def test_sigterm_to_all_executors_loses_no_work(start, quiet, tmp_path):
    job = start().training()
    job.wait_for("epoch 10/")
    executors = job.executors()
    for executor in executors:
        executor.terminate()
    assert not psutil.wait_procs(executors, timeout=10)[1]
    log = job.end()
    assert log.count("was asked to end") == 3
    assert "goes back" not in log
    assert outcome(tmp_path / "out") == quiet(SHORT)


@pytest.mark.parametrize("transport", [pytest.param("auto", marks=pytest.mark.long), "grpc"])
def test_a_hundred_random_kills(start, chaos, tmp_path, transport):
    recipe, data, unharmed = chaos
    flags = ("--transport", transport, "--checkpoint-dir", "kept", "--checkpoint-every", 20)
    job = start(*flags, epochs=LONG, executors=4, recipe=recipe, data=data)
    job.kill_at_random(100)
    job.end()
    assert outcome(tmp_path / "out") == unharmed
    assert summary(tmp_path / "out")["recoveries"] >= 10


def test_a_crash_that_repeats_ends_the_job(start, tmp_path):
    job = start("--min-executors", 2, executors=2, epochs=10**6).training()
    numbered(job, 0).suspend()  # So that nothing gets done between the crashes.
    for number in (1, 2, 3):
        numbered(job, number).send_signal(signal.SIGABRT)
    (error,) = re.findall(r"error +podring: (.*)", job.end(1))
    assert re.fullmatch(
        r"3 executors in a row failed, .* executor 3 was killed by signal 6 .*", error
    )
    assert not (tmp_path / "out/model.safetensors").exists()


def test_survivors_without_room_for_more_replicas_wait(start, quiet, tmp_path):
    def refusal(kibibytes):
        return start(
            "--executor-memory", f"{kibibytes}k", "--max-steps", 1, executors=1, output="x"
        )

    needed = int(re.search(r"needs (\d+) MiB", refusal(2048).end(2))[1])
    # Half of so small an amount is the executor's own.
    for kibibytes in range(2048 * (needed - 1), 2048 * (needed + 3), 512):
        if "memory for 1 of the 4 replicas" in refusal(kibibytes).end(2):
            break
    job = start("--executor-memory", f"{kibibytes}k", executors=4).training()
    numbered(job, 1).kill()
    job.group_of(4, after=job.wait_for("waits for more executors"))
    job.end()
    assert outcome(tmp_path / "out") == quiet(SHORT)


def test_scaling(start, quiet, bin_dir, tmp_path):
    name = f"job {tmp_path}"
    job = start("--name", name, epochs=LONG, executors=2).training()

    def scale(which, executors):
        command = [bin_dir / "podring", "scale", "--master", "local", str(which), str(executors)]
        return subprocess.run(command, capture_output=True, text=True, timeout=30)

    assert_refused(scale(name, 5), "from 1 to 4 executors", "--replicas")
    assert_refused(scale(name, 0), "--min-executors")
    assert_refused(scale("absent", 2), "no job on this machine")
    position = 0
    for which, executors in ((name, 4), (job.driver.pid, 1), (name, 3)):
        assert scale(which, executors).returncode == 0
        position = job.group_of(executors, after=position)
        job.wait_until(lambda n=executors: len(job.executors()) == n)
    job.end()
    assert outcome(tmp_path / "out") == quiet(LONG)
    assert summary(tmp_path / "out")["recoveries"] == 0


def test_replicas_move_away_from_a_slow_executor(start):
    job = start(epochs=10**6, executors=2).training()
    slow = numbered(job, 1)

    def hamper():
        slow.suspend()
        time.sleep(0.03)
        slow.resume()
        return "executor 1 is" in job.log

    job.wait_until(hamper)
    assert "times as slow" in job.log


def test_weights_that_differ_are_named_and_not_saved(start, tmp_path):
    flags = ("--checkpoint-dir", "kept", "--checkpoint-every", 3, "--checkpoint-keep", 1)
    job = start(*flags, epochs=10**6).training()
    for process in job.executors():
        process.suspend()
    victim = numbered(job, 1)
    # The arena is the executor's only memory that asks for huge pages.
    maps = Path(f"/proc/{victim.pid}/smaps").read_text()
    arenas = re.findall(r"^(\w+)-(\w+) (?:.*\n)+?VmFlags:(.*)", maps, re.MULTILINE)
    changed = 0
    with Path(f"/proc/{victim.pid}/mem").open("r+b", buffering=0) as memory:
        for begin, end, marks in arenas:
            for address in range(int(begin, 16), int(end, 16), 4096) if " hg" in marks else ():
                memory.seek(address)
                (value,) = struct.unpack("f", memory.read(4))
                if 1e-3 < abs(value) < 1:
                    memory.seek(address)
                    changed += memory.write(struct.pack("f", value * 1.01))
    assert changed
    for process in job.executors():
        process.resume()
    (step,) = re.findall(r"after step (\d+) the weights of executor 1 differ", job.end(1))
    assert not list(tmp_path.glob("out/**/model.safetensors"))
    assert all(int(file.name.split("-")[1]) < int(step) for file in tmp_path.glob("kept/step*"))
