"""A job with only --output keeps its last good state there, and the same command goes on."""

import io
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from tests.e2e.results import snapshot, summary, weights_hash
from tests.recovery.jobs import RECIPE, SHORT, outcome
from tests.support import write_idx_dataset

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
OTHER_RECIPE = (*RECIPE, "--lr", 0.002)
BRIEF = ("--max-steps", 3)
# The rate rises until the squared error diverges, after some dozens of epochs.
DIVERGING = ("--model", "mlp", "--loss", "mse", "--target", "class", "--validation-split", 0.1)
DIVERGING += ("--lr", 100, "--warmup-epochs", 2000, "--batch-size", 64)


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def interrupt(job):
    os.killpg(job.training().driver.pid, signal.SIGINT)
    return job.end(-signal.SIGINT)


def error_in(log):
    (error,) = re.findall(r"error +podring: (.*)", log)
    return error


@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
def test_a_signal_loses_no_step(start, quiet, tmp_path, number):
    job = start().training()
    # Twice, as from a terminal and from a program that passes it on.
    os.killpg(job.driver.pid, number)
    job.driver.send_signal(number)
    (step,) = map(int, re.findall(r"saved a checkpoint at step (\d+)", job.end(-number)))
    out = tmp_path / "out"
    assert names_in(out) == {"unfinished"}
    assert summary(out / "unfinished")["error"] == "the job was cancelled"
    assert summary(out / "unfinished")["steps"] == step
    assert '"phase":"cancelled"' in (out / "unfinished/report.html").read_text()
    start("--max-steps", step, output="short").end()
    assert weights_hash(out / "unfinished") == weights_hash(tmp_path / "short")

    start().end()
    assert outcome(out) == quiet(SHORT)
    assert (summary(out)["resumed_step"], summary(out)["error"]) == (step, None)
    assert names_in(out) == names_in(tmp_path / "short")


@pytest.mark.parametrize("runs", [4, pytest.param(40, marks=pytest.mark.long)])
def test_signals_at_random_moments_end_on_the_quiet_runs_bytes(start, quiet, tmp_path, runs):
    began = time.monotonic()
    start(epochs=8, output="timed").end()
    seconds = time.monotonic() - began
    dice = random.Random(runs)
    for run in range(runs):
        output = tmp_path / f"out-{run}"
        job = start(epochs=8, output=output)
        # Half of them aim at the end, when the output is written and the subfolder removed.
        if dice.random() < 0.5:
            job.wait_for("test ")
            time.sleep(dice.uniform(0, 0.02))
        else:
            time.sleep(dice.uniform(0, seconds))
        job.driver.send_signal([*SIGNALS, signal.SIGKILL][run % 4])
        job.driver.wait()
        again = start(epochs=8, output=output)
        if again.driver.wait() != 0:
            assert "already exists" in again.end(2)  # The first run had finished.
        assert outcome(output) == quiet(8)


def test_a_killed_driver_goes_on_from_a_checkpoint_that_nobody_asked_for(start, tmp_path):
    job = start(epochs=10**6, executors=1)
    job.wait_until(lambda: list(tmp_path.glob("out/unfinished/step-*")))
    job.driver.kill()
    start(epochs=10**6, executors=1).wait_for(r"resuming from step [1-9]")


def test_nohup_keeps_a_job_running(start, quiet, tmp_path):
    job = start(epochs=8, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    os.killpg(job.training().driver.pid, signal.SIGHUP)
    job.end()
    assert outcome(tmp_path / "out") == quiet(8)


def test_a_job_outlives_the_reader_of_its_log(bin_dir, recipe_data, tmp_path):
    command = [bin_dir / "podring", "train", "--data", recipe_data, "--epochs", "1000000"]
    with subprocess.Popen([*command, "--output", tmp_path], stderr=subprocess.PIPE) as driver:
        assert any(b"epoch 2/" in line for line in driver.stderr)
        driver.stderr.close()
        driver.send_signal(signal.SIGINT)
    assert driver.returncode == -signal.SIGINT
    assert "model.safetensors" in names_in(tmp_path / "unfinished")


def test_another_job_needs_overwrite_which_discards_the_subfolder(start, quiet, tmp_path):
    out = tmp_path / "out"
    interrupt(start(recipe=OTHER_RECIPE))
    before = snapshot(out)
    (line,) = start(epochs=8).end(2).splitlines()
    assert "--lr was 0.002" in line
    assert "--overwrite" in line
    assert "--overwrite" in start("--checkpoint-dir", "kept", recipe=OTHER_RECIPE).end(2)
    resumed_from = ("--init-weights", "out/unfinished/model.safetensors", "--overwrite")
    assert "own input" in start(*resumed_from).end(2)
    assert "--executor-memory" in start("--overwrite", "--executor-memory", "2m").end(2)
    assert snapshot(out) == before

    (out / "unfinished/notes.txt").write_text("precious")
    assert "discarding" in start("--overwrite", epochs=8).end()
    assert outcome(out) == quiet(8)
    assert names_in(out / "unfinished") == {"notes.txt"}


def test_overwrite_does_not_discard_the_same_job_for_want_of_replicas(start, tmp_path):
    recipe = RECIPE[: RECIPE.index("--replicas")]
    interrupt(start(recipe=recipe, executors=1))
    before = snapshot(tmp_path / "out")
    assert "lower --num-executors" in start("--overwrite", recipe=recipe, executors=2).end(2)
    assert snapshot(tmp_path / "out") == before


def test_a_newer_checkpoint_supersedes_the_weights_beside_it(start, tmp_path):
    interrupt(start(epochs=10**6))
    weights = tmp_path / "out/unfinished/model.safetensors"
    assert weights.exists()
    job = start("--checkpoint-every", 5, epochs=10**6)
    job.wait_until(lambda: not weights.exists())
    assert list(tmp_path.glob("out/unfinished/step-*"))


def test_a_job_removes_nothing_that_is_not_its_own(start, tmp_path):
    unfinished = tmp_path / "out/unfinished"
    unfinished.mkdir(parents=True)
    (unfinished / "summary.json").write_text("precious")
    assert "summary.json is not this job's" in start(*BRIEF).end(2)
    (unfinished / "summary.json").unlink()

    job = start("--checkpoint-every", "1h").training()
    os.killpg(job.driver.pid, signal.SIGSTOP)
    others = unfinished / "step-0000000005-0123abcd.checkpoint"
    others.write_text("of a job that began later")
    os.killpg(job.driver.pid, signal.SIGCONT)
    job.end()
    assert names_in(unfinished) == {others.name}


def test_an_output_within_the_data_is_not_taken_for_a_class(start, tmp_path):
    for index in range(8):
        file = tmp_path / "photos" / "ab"[index % 2] / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), index).save(file)
    job = {"recipe": ("--model", "mlp"), "data": "photos", "output": "photos/runs/first"}
    interrupt(start(epochs=10**6, **job))
    start(epochs=10**6, **job).wait_for("resuming from step")


def test_an_earlier_output_stays_whole_until_its_replacement_is(start, quiet, tmp_path):
    out = tmp_path / "out"
    start(*BRIEF, "--trace-steps", "1:2").end()
    earlier = snapshot(out)
    assert out / "trace.json" in earlier
    interrupt(start("--overwrite"))
    assert earlier.items() < snapshot(out).items()
    start().end()
    assert outcome(out) == quiet(SHORT)
    assert names_in(out) == {path.name for path in earlier} - {"trace.json"}


@pytest.mark.parametrize("flags", [(), ("--checkpoint-dir", "kept")], ids=["default", "dir"])
def test_a_resumed_job_spares_a_model_that_it_did_not_write(start, tmp_path, flags):
    interrupt(start(*flags))
    start(*BRIEF, recipe=OTHER_RECIPE, output="other").end()
    shutil.copytree(tmp_path / "other", tmp_path / "out", dirs_exist_ok=True)
    before = snapshot(tmp_path / "out")
    assert "already exists" in start(*flags).end(2)
    assert snapshot(tmp_path / "out") == before


def test_a_finished_job_replaces_only_the_weights_that_it_wrote(start, tmp_path):
    flags = (*BRIEF, "--checkpoint-dir", tmp_path / "kept")
    start(*flags).end()
    log = start(*flags).end()
    assert "no step was taken" in log
    assert "trained on" not in log
    (tmp_path / "out/model.safetensors").write_text("precious")
    assert "already exists" in start(*flags).end(2)
    assert (tmp_path / "out/model.safetensors").read_text() == "precious"


def test_a_driver_killed_between_two_files_of_the_output(start, tmp_path):
    flags = (*BRIEF, "--checkpoint-dir", "kept")
    start(*flags).end()
    out = tmp_path / "out"
    whole = names_in(out)
    scratch = out / ".podring-0123456789abcdef.tmp"
    scratch.mkdir()
    for name in whole - {"model.safetensors"}:
        (out / name).rename(scratch / name)
    start(*flags).end()
    assert names_in(out) == whole


def test_what_a_killed_driver_left_blocks_no_job(start, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.podring-0123456789abcdef.tmp").write_text("\n")
    start(*BRIEF).end()
    assert not list(tmp_path.glob("out/.podring-*"))


def test_a_late_nan_keeps_the_best_epoch(start, tmp_path):
    recipe = (*DIVERGING, "--keep-best", "--monitor", "loss")
    error = error_in(start(recipe=recipe, epochs=4000, executors=2).end(1))
    failed, kept = map(int, re.search(r"at step (\d+).* of step (\d+) are in out/", error).groups())
    assert 8 < kept < failed
    start(
        "--max-steps", failed // 8 * 8 - 8, recipe=recipe, epochs=4000, executors=2, output="b"
    ).end()
    assert weights_hash(tmp_path / "out/unfinished") == weights_hash(tmp_path / "b")
    assert error.startswith(summary(tmp_path / "out/unfinished")["error"])


def test_a_late_nan_keeps_the_checkpoint_before_it(start, tmp_path):
    flags = ("--checkpoint-every", 50)
    error = error_in(start(*flags, recipe=DIVERGING, epochs=4000, executors=2).end(1))
    failed, kept = map(int, re.search(r"at step (\d+).* of step (\d+) are in", error).groups())
    assert kept % 50 == 0
    assert failed - 52 <= kept < failed
    weights = load_file(tmp_path / "out/unfinished/model.safetensors")
    assert all(np.isfinite(tensor).all() for tensor in weights.values())

    # So the job can be ended there.
    start(*flags, "--max-steps", kept, recipe=DIVERGING, epochs=4000, executors=2).end()
    assert summary(tmp_path / "out")["resumed_step"] == kept


def test_a_corrupt_test_image_costs_no_training(start, tmp_path):
    image = io.BytesIO()
    Image.new("RGB", (32, 32), "teal").save(image, "PNG")
    sound = image.getvalue()
    # Too many to hold, so the test split is read only after training.
    for split, count in (("train", 8), ("test", 4000)):
        for index in range(count):
            file = tmp_path / "photos" / split / "ab"[index % 2] / f"{index}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(sound)
    file = tmp_path / "photos/test/a/1002.png"
    file.write_bytes(sound[:60])

    def run():
        recipe = ("--model", "lenet", "--executor-memory", "30m", "--batch-size", 4)
        return start(*BRIEF, recipe=recipe, data=tmp_path / "photos", executors=1)

    error = error_in(run().end(1))
    assert file.name in error
    assert error.endswith("the weights of step 3 are in out/unfinished")
    kept = weights_hash(tmp_path / "out/unfinished")
    file.write_bytes(sound)
    assert "no step was taken" in run().end()
    assert weights_hash(tmp_path / "out") == kept


def test_an_output_that_breaks_meanwhile(start, quiet, tmp_path):
    out = tmp_path / "out"
    job = start().training()
    (out / "summary.json").mkdir(parents=True)
    assert error_in(job.end(1)).endswith("are in out/unfinished")
    assert outcome(out / "unfinished") == quiet(SHORT)
    (out / "summary.json").rmdir()
    assert "no step was taken" in start().end()
    assert outcome(out) == quiet(SHORT)


def test_the_weights_go_elsewhere_if_the_disk_is_full(start, quiet, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-osize=64k", "tmpfs", out], check=True)
    try:
        error = error_in(start(epochs=8).end(1))
    finally:
        subprocess.run(["umount", out], check=True)
    (rescued,) = tmp_path.glob("podring-rescued-*")
    assert "No space left" in error
    assert error.endswith(f"are in {rescued}")
    assert outcome(rescued) == quiet(8)


@pytest.mark.parametrize("output", [None, "out"])
def test_the_only_executor_hands_over_a_state_of_any_size(start, tmp_path, output):
    data = write_idx_dataset(tmp_path / "data", train=10, test=10, shape=(200, 200))
    recipe = ("--model", "mlp", "--optimizer", "adam")  # 117 MiB.
    job = start(recipe=recipe, data=data, epochs=10**6, executors=1, output=output).training()
    job.executors()[0].terminate()
    job.group_of(1)
    assert int(re.search(r"going on from step (\d+)", job.log)[1]) >= 2
    assert "goes back" not in job.log


def test_an_output_may_have_any_name(start, tmp_path):
    output = os.fsdecode(b"caf\xe9")
    start(*BRIEF, "--log-format", "json", output=output).driver.wait()
    assert json.loads((tmp_path / output / "summary.json").read_text())["steps"] == 3
