"""However a job is stopped, the same command finishes it."""

import os
import random
import re
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from podring._program import VERSION
from tests.e2e.results import snapshot, summary
from tests.formats.tfrecords import crc32c
from tests.recovery.jobs import RECIPE, SHORT, outcome

KEPT = ("--checkpoint-dir", "out/kept")
OFTEN = (*KEPT, "--checkpoint-every", 1)
FIXTURE = Path(__file__).parent / "version1"


def checkpoints(tmp_path):
    return sorted(tmp_path.glob("out/kept/step-*"))


def steps_of(file):
    return int(file.name.split("-")[1])


def from_another_release(checkpoint):
    (header_bytes,) = struct.unpack_from("<I", checkpoint, 12)
    arrays = -(-(24 + header_bytes) // 64) * 64
    header = checkpoint[24:arrays]
    assert header.count(VERSION.encode()) == 1
    header = header.replace(VERSION.encode(), b"0" * len(VERSION))
    preamble = checkpoint[:16] + struct.pack("<I", crc32c(header))
    return preamble + struct.pack("<I", crc32c(preamble)) + header + checkpoint[arrays:]


def changed(*flags):
    """The recipe with other values for some flags, and without those whose value is None."""
    recipe = list(RECIPE)
    for flag, value in zip(flags[::2], flags[1::2], strict=True):
        if flag in recipe:
            del recipe[recipe.index(flag) : recipe.index(flag) + 2]
        recipe += [] if value is None else [flag, value]
    return recipe


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupt_saves_first(start, quiet, tmp_path, number):
    job = start(*KEPT).training()
    os.killpg(job.driver.pid, number)
    (step,) = re.findall(r"saved a checkpoint at step (\d+)", job.end(-number))
    assert [steps_of(file) for file in checkpoints(tmp_path)][-1] == int(step)

    start(*KEPT, executors=1, recipe=changed("--replicas", None)).end()
    assert outcome(tmp_path / "out") == quiet(SHORT)
    assert summary(tmp_path / "out")["resumed_step"] == int(step)


def test_a_finished_job_may_run_again_but_not_over_another_output(start, quiet, tmp_path):
    start(*KEPT).end()
    assert "resuming from step 480" in start(*KEPT).end()
    assert outcome(tmp_path / "out") == quiet(SHORT)

    (tmp_path / "other").mkdir()
    (tmp_path / "other/model.safetensors").write_text("precious")
    assert "--overwrite" in start(*KEPT, output="other").end(2)


def test_kills_while_checkpoints_are_written_lose_none(start, quiet, tmp_path):
    dice = random.Random(0)
    newest = 0
    for _ in range(15):
        job = start(*OFTEN, "--checkpoint-keep", 1, executors=dice.randint(1, 3))
        job.wait_until(lambda n=newest: any(steps_of(file) > n for file in checkpoints(tmp_path)))
        time.sleep(dice.uniform(0, 0.01))
        os.killpg(job.driver.pid, signal.SIGKILL)
        log = job.end(-signal.SIGKILL)
        assert "damaged" not in log
        assert not newest or int(re.search(r"resuming from step (\d+)", log)[1]) >= newest
        newest = steps_of(checkpoints(tmp_path)[-1])
    start(*OFTEN, "--checkpoint-keep", 2).end()
    assert outcome(tmp_path / "out") == quiet(SHORT)
    assert len(checkpoints(tmp_path)) == 2


def test_a_killed_driver(start, quiet, tmp_path):
    job = start(*OFTEN).training()
    job.wait_until(lambda: checkpoints(tmp_path))
    job.driver.kill()
    assert "resuming from step" in start(*OFTEN).end()
    assert outcome(tmp_path / "out") == quiet(SHORT)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(start, quiet, tmp_path):
    start(*KEPT, "--checkpoint-every", 100, "--max-steps", 250).end()
    oldest, older, newest = checkpoints(tmp_path)
    contents = bytearray(newest.read_bytes())
    contents[len(contents) // 2] ^= 1
    newest.write_bytes(contents)
    older.write_bytes(older.read_bytes()[:-4])
    log = start(*KEPT).end()
    assert re.search(rf"warning .*{newest.name}, which is cut short or damaged", log)
    assert f"resuming from step {steps_of(oldest)} " in log
    assert outcome(tmp_path / "out") == quiet(SHORT)


def test_a_full_disk_spares_the_last_checkpoint_and_the_job(start, quiet, tmp_path):
    kept = tmp_path / "out/kept"
    kept.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-osize=8m", "tmpfs", kept], check=True)
    try:
        start(*KEPT, "--max-steps", 9).end()
        free = shutil.disk_usage(kept).free
        (kept / "ballast").write_bytes(bytes(free - 100_000))
        before = snapshot(kept)
        log = start(*OFTEN, "--checkpoint-keep", 1).end()
        assert log.count("cannot write the checkpoint") == 1
        assert snapshot(kept) == before
        assert outcome(tmp_path / "out") == quiet(SHORT)
    finally:
        subprocess.run(["umount", kept], check=True)


def test_two_drivers_share_a_folder(start, quiet, tmp_path):
    start(*KEPT, "--max-steps", 3).end()
    flags = (*OFTEN, "--checkpoint-keep", 1)
    for job in [start(*flags, executors=1, output=name) for name in ("one", "two")]:
        assert "warning" not in job.end()
    assert "resuming from step 480" in start(*KEPT, output="three").end()
    assert [outcome(tmp_path / name) for name in ("one", "two", "three")] == [quiet(SHORT)] * 3


def test_another_job_is_refused_with_the_difference(start, tmp_path, subtests):
    start(*KEPT, "--max-steps", 9).end()
    before = snapshot(tmp_path / "out")
    for flags, epochs, difference in [
        (("--lr", 0.5), SHORT, "--lr was 0.001 and is now 0.5"),
        (("--seed", 1), SHORT, "--seed was 0 and is now 1"),
        (("--replicas", 3), SHORT, "--replicas was 4 and is now 3"),
        (("--executor-cores", 2), SHORT, "--executor-cores was 1"),
        (("--model", "mlp"), SHORT, "--model differs"),
        (("--erase", None), SHORT, "--erase was 0.3"),
        (("--validation-split", 0.2), SHORT, "validation samples was 54"),
        (("--init-weights", "out/model.safetensors"), SHORT, "the initial weights differ"),
        (("--max-steps", 8), SHORT, "reached step 9"),
        ((), SHORT + 1, "--epochs, which the schedule spans, was 60"),
    ]:
        with subtests.test(difference):
            log = start(*KEPT, "--overwrite", recipe=changed(*flags), epochs=epochs).end(2)
            assert difference in log
            assert len(log.splitlines()) == 1
    log = start(*KEPT, recipe=changed("--replicas", None), executors=5).end(2)
    assert "--replicas 4; lower --num-executors" in log
    assert snapshot(tmp_path / "out") == before


def test_a_changed_layer_is_refused_whichever_release_wrote_the_checkpoint(start, tmp_path):
    """Both models have the same tensors and the same initial weights."""
    for name, layer in (("relu", nn.ReLU()), ("tanh", nn.Tanh())):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Flatten(), nn.Linear(256, 16), layer, nn.Linear(16, 10))
        torch.jit.script(net).save(tmp_path / f"{name}.pt")
    start(*KEPT, "--max-steps", 2, recipe=("--model", "relu.pt")).end()
    (file,) = checkpoints(tmp_path)
    file.write_bytes(from_another_release(file.read_bytes()))
    assert "--model differs, first at" in start(*KEPT, recipe=("--model", "tanh.pt")).end(2)
    assert "resuming from step 2" in start(*KEPT, recipe=("--model", "relu.pt"), epochs=1).end()


def test_a_longer_job_goes_on_with_its_best_epoch_and_its_instruction_set(start, tmp_path):
    recipe = [*changed("--schedule", "step", "--lr", 0.02), "--step-epochs", 2, "--keep-best"]
    portable = os.environ | {"PODRING_MAX_ISA": "portable"}
    start(recipe=recipe, epochs=4, output="whole", env=portable).end()
    start(*KEPT, "--max-steps", 11, recipe=recipe, epochs=2, env=portable).end()
    assert "resuming from step 11" in start(*KEPT, recipe=recipe, epochs=4).end()
    assert outcome(tmp_path / "out") == outcome(tmp_path / "whole")


def test_a_checkpoint_of_format_version_1_resumes(train, tmp_path):
    """The fixture is of these flags with --max-steps 2."""
    data = tmp_path / "data.npz"
    np.savez(data, x=np.arange(48, dtype=np.uint8).reshape(16, 3), y=np.arange(16) % 2)
    model = Path(__file__).parents[1] / "e2e/fixtures/version1"
    flags = ("--data", data, "--model", model, "--optimizer", "adam", "--batch-size", 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PODRING_MAX_ISA", "portable")
        whole = train(*flags)
        resumed = train(*flags, "--checkpoint-dir", shutil.copytree(FIXTURE, tmp_path / "kept"))
    assert summary(resumed)["resumed_step"] == 2
    assert summary(resumed)["train_loss"] == pytest.approx(summary(whole)["train_loss"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((*KEPT, "--checkpoint-every", 0), "above 0"),
        ((*KEPT, "--checkpoint-every", "often"), "such as 30s"),
        ((*KEPT, "--checkpoint-keep", 0), "--checkpoint-keep must be from 1"),
        (("--checkpoint-dir", "/proc/version/below"), "folder for checkpoints: /proc/version"),
        (("--min-executors", 4), "--min-executors must be from 1 to 3"),
        (("--max-executors", 5), "--replicas is 4"),
    ],
)
def test_bad_flags(start, flags, cause):
    assert cause in start(*flags).end(2)


def test_a_period_needs_a_place(start):
    assert "--output or --checkpoint-dir" in start("--checkpoint-every", 5, output=None).end(2)
