"""The image's script for a nightly run, with local executors."""

import datetime
import fcntl
import os
import shutil
import subprocess

import pytest

from tests.cluster.tools import ROOT
from tests.k8s.workspace import wait_for


@pytest.fixture
def runs(tmp_path):
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


@pytest.fixture
def start(bin_dir, small_dataset, runs, tmp_path):
    shutil.copy(ROOT / "k8s/image/wait-for-data.sh", tmp_path / "wait-for-data")
    started = []

    def start(job, *flags, release="clicks"):
        settings = {"JOB": job, "RELEASE": release, "DAYS_AGO": 1, "DATA": small_dataset}
        settings |= {"RUNS": runs, "WAIT_FOR": "", "WAIT_SECONDS": 0, "FIRST_FLAGS": 0}
        environment = {f"NIGHTLY_{name}": str(value) for name, value in settings.items()}
        environment["PATH"] = f"{tmp_path}:{bin_dir}:{os.environ['PATH']}"
        command = ["sh", ROOT / "k8s/image/train-nightly.sh", "--no-ui", *flags]
        run = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
        started.append(run)
        return run

    yield start
    for run in started:
        with run:
            run.terminate()


def ending(run):
    log = run.communicate(timeout=60)[1]
    return run.returncode, log


def mark_trained(runs, day):
    (runs / str(day)).mkdir()
    (runs / str(day) / "summary.json").touch()


@pytest.mark.parametrize(
    "job",
    [
        *("clicks-2027-01-31", "clicks-2027-01-31-retry", "2027-01-31-2", "retry2027-01-31b"),
        *("clicks-nightly-20270131", "clicks-20270131-again"),
        "clicks-nightly-30024120",  # As the CronJob names the run of 2027-02-01 at 02:00.
    ],
)
def test_the_jobs_name_gives_the_day(start, runs, job):
    mark_trained(runs, "2027-01-31")
    assert ending(start(job))[1].startswith("2027-01-31 is already trained")


@pytest.mark.parametrize("suffix", ["nightly-manual-2", "nightly-1801447200"])
def test_a_name_without_a_date_counts_back_from_today(start, runs, suffix):
    def yesterday():
        return datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(1)

    before = yesterday()
    mark_trained(runs, before)
    mark_trained(runs, before + datetime.timedelta(1))
    # The date in the release's name is no day to train on.
    log = ending(start(f"v2020-01-01-{suffix}", release="v2020-01-01"))[1]
    assert log[:10] in {str(before), str(yesterday())}


@pytest.mark.parametrize(
    "date",
    [
        *("2027-1-31", "2027-02-30", "2027-01-311", "31-01-2027", "2027.01.31", "01-31", "270131"),
        *("31012027", "31jan2027", "2027-01-30-to-2027-01-31", "20270130-20270131"),
    ],
)
def test_a_malformed_date_is_refused(start, date):
    code, log = ending(start(f"clicks-{date}"))
    assert code == 2
    assert "has no real day" in log


def test_a_run_that_cannot_be_read_is_not_passed_over(start, runs):
    (runs / "2027-01-30").symlink_to("unmounted")
    code, log = ending(start("clicks-2027-01-31"))
    assert code == 2
    assert f"cannot read {runs}/2027-01-30" in log.splitlines()[-1]


def test_a_run_waits_for_the_one_before_it(start, runs):
    with (runs / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run = start("clicks-2027-01-31", "--max-steps=1")
        assert "waiting for another run to end" in run.stderr.readline()
        mark_trained(runs, "2027-01-30")
    assert run.stderr.readline() == f"the run for 2027-01-31 goes on from {runs}/2027-01-30\n"


def test_a_run_keeps_the_next_waiting_for_as_long_as_it_trains(start, runs):
    first = start("clicks-2027-01-31", "--epochs=1000000")
    wait_for(lambda: "podring: training " in first.stderr.readline(), "training")
    second = start("clicks-2027-01-31-retry", "--max-steps=1")
    assert "waiting for another run to end" in second.stderr.readline()
    first.terminate()
    assert ending(second)[0] == 0
    assert (runs / "2027-01-31/summary.json").exists()
