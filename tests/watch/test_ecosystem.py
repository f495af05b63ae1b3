"""What Prometheus, TensorBoard, Perfetto and log collectors get, checked by their own readers."""

import json
import os
import re
import signal
import subprocess
from collections import defaultdict
from datetime import datetime

import pytest

from tests.conftest import ROOT
from tests.e2e.results import assert_refused, metrics, summary
from tests.recovery.jobs import outcome, send

READ_EVENTS = """
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1], size_guidance={"scalars": 0}).Reload()
tags = events.Tags()["scalars"]
print(json.dumps({tag: [[e.step, e.value] for e in events.Scalars(tag)] for tag in tags}))
"""


def scalars(folder):
    command = [ROOT / ".env-cluster/bin/python", "-c", READ_EVENTS, folder]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def scrape(job):
    lines = re.findall(r'^(\S+?),?name=".*"\} (\S+)$', job.get("/metrics")[1], re.MULTILINE)
    return {name.rstrip("{"): float(value) for name, value in lines}


def test_promtool_accepts_the_metrics(watch):
    job = watch("--ui-port", 0, "--name", 'a "b"\\\n c')
    job.wait_until(lambda: scrape(job)['podring_step_seconds_total{part="compute"'] > 0)
    text = job.get("/metrics")[1]
    check = ["promtool", "check", "metrics"]
    result = subprocess.run(check, input=text, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, ""), text

    figures = scrape(job)
    assert 0 < figures["podring_steps_total"] < figures["podring_planned_steps"] == 32_000
    assert figures["podring_ring_executors"] == 3
    assert 0.5 < figures['podring_accuracy_ratio{split="train"'] <= 1
    assert set(re.findall(r"podring_\w+", text)) == set(
        re.findall(r"podring_\w+", (ROOT / "docs/watching.md").read_text())
    )


def test_a_job_that_waits_for_executors_is_alive_but_not_ready(watch):
    job = watch("--ui-port", 0, "--min-executors", 3, "--executor-timeout", "2s")
    assert [job.get(probe)[0] for probe in ("/healthz", "/readyz")] == [200, 200]
    first = job.executors()
    send(first[0], 9)
    replacement = job.wait_until(lambda: set(job.executors()) - set(first)).pop()
    send(replacement, signal.SIGSTOP)
    job.wait_until(lambda: job.get("/readyz")[0] == 503)
    assert job.get("/healthz")[0] == 200
    send(replacement, signal.SIGCONT)
    job.wait_until(lambda: job.get("/readyz")[0] == 200)
    assert scrape(job)["podring_lost_executors_total"] >= 1


def test_tensorboard_reads_the_saved_events_and_the_live_ones(start, tmp_path):
    start("--tensorboard", "live/run", epochs=5).end()
    saved = scalars(tmp_path / "out")
    assert saved == scalars(tmp_path / "live/run")
    lines = metrics(tmp_path / "out")
    for tag, kind, key in [
        ("train/loss", "step", "train_loss"),
        ("validation/accuracy", "epoch", "validation_accuracy"),
    ]:
        expected = [[m["step"], pytest.approx(m[key])] for m in lines if m["type"] == kind]
        assert saved[tag] == expected
    assert saved["test/loss"] == [[40, pytest.approx(summary(tmp_path / "out")["test_loss"])]]
    assert saved["train/accuracy"][0][1] < 0.5 < saved["train/accuracy"][-1][1]


def test_live_events_are_there_before_the_end(watch, tmp_path):
    watch("--tensorboard", "live").training()
    assert scalars(tmp_path / "live")["train/loss"]


def test_trace_has_every_executors_stages_and_changes_nothing(start, quiet, tmp_path):
    start("--trace-steps", "38:40", epochs=5).end()
    assert outcome(tmp_path / "out") == quiet(5)
    tracks = defaultdict(list)
    for event in json.loads((tmp_path / "out/trace.json").read_text())["traceEvents"]:
        tracks[event["pid"]].append(event)
    assert sorted(track[0]["args"]["name"] for track in tracks.values()) == [
        f"executor {i}" for i in range(3)
    ]
    for _, *spans in tracks.values():
        steps = [span for span in spans if span["cat"] == "step"]
        parts = [span for span in spans if span["cat"] != "step"]
        assert [step["name"] for step in steps] == ["step 38", "step 39", "step 40"]
        assert sum(part["dur"] for part in parts) == sum(step["dur"] for step in steps)
        found = {(part["cat"], part["name"]) for part in parts}
        assert {("forward", "conv2"), ("backward", "conv2"), ("optimizer", "optimizer")} < found
        assert ("all-reduce", "all-reduce") in found


def test_json_logs_cover_the_driver_the_executors_and_a_refusal(start, bin_dir):
    job = start("--log-format", "json", epochs=2)
    job.end()
    # Local executors speak only of their own errors.
    broken = start("--log-format", "json", "--overwrite", env=os.environ | {"PODRING_MAX_ISA": "?"})
    assert broken.driver.wait(60) != 0
    lines = [json.loads(line) for line in (job.log + broken.log).splitlines()]
    assert {line["source"].split()[0] for line in lines} == {"podring", "executor"}
    assert all(datetime.fromisoformat(line["time"]).utcoffset().seconds == 0 for line in lines)

    command = [bin_dir / "podring", "train", "--log-format", "json", b'--"\xff']
    refusal = json.loads(subprocess.run(command, capture_output=True).stderr)
    assert refusal["level"] == "error"
    assert "unknown argument '--\\\"\ufffd'" in refusal["message"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--trace-steps", "5"], "--output"),
        *[(["--trace-steps", s, "--output", "o"], "200:210") for s in ("0", "9:3", "1:101", "1-5")],
        (["--tensorboard", "s3://bucket/logs"], "a disk or a mount"),
        (["--tensorboard", "/proc/version/logs"], "--tensorboard"),
        (["--ui-host", "192.0.2.1"], "no address of this machine"),
    ],
)
def test_bad_watch_flags(bin_dir, recipe_data, tmp_path, flags, cause):
    command = [bin_dir / "podring", "train", "--data", recipe_data, *flags]
    assert_refused(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True), cause)
