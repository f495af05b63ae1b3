"""Bad input gets one line and exit 2, before any training, and nothing is written or lost."""

import gzip
import struct

import numpy as np
import pytest

from tests.e2e.results import assert_refused, snapshot
from tests.support import idx_bytes, write_idx_dataset

IMAGES = "train-images-idx3-ubyte"
LABELS = "train-labels-idx1-ubyte"
TERABYTES = struct.pack(">4I", 0x803, 2_000_000_000, 28, 28)


@pytest.fixture
def refuse(podring, tmp_path):
    """refuse(arguments, *causes) expects a refusal that leaves the test's folder as it was."""

    def run(arguments, *causes):
        before = snapshot(tmp_path)
        assert_refused(podring(*arguments), *causes)
        assert snapshot(tmp_path) == before

    return run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "podring --help"),
        ("trian", "trian"),
        ("train", "--data"),
        ("train --dta x", "--dta"),
        ("train --data x --overwrite", "--output"),
        ("data", "podring data --help"),
        ("data fetch", "dataset"),
    ],
)
def test_bad_command(refuse, arguments, cause):
    refuse(arguments.split(), cause)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--epochs", "--epochs"),
        ("--epochs 0", "--epochs"),
        ("--epochs 1.5", "--epochs"),
        ("--epochs 1 --epochs 2", "--epochs"),
        ("--max-steps 0", "--max-steps"),
        ("--batch-size -1", "--batch-size"),
        ("--batch-size 99999999999", "--batch-size"),
        ("--seed -1", "--seed"),
        ("--lr nan", "--lr"),
        ("--lr -0.1", "--lr"),
        ("--lr 1e300", "--lr"),
        ("--momentum 9", "--momentum"),
        ("--weight-decay inf", "--weight-decay"),
        ("--optimizer adam --momentum 0.9", "--momentum"),
        ("--optimizer adam --nesterov", "--nesterov"),
        ("--nesterov --momentum 0", "--nesterov"),
        ("--betas 0.9,0.99", "--betas"),
        ("--optimizer adam --betas 0.9", "--betas"),
        ("--optimizer adam --betas 0.9,1", "--betas"),
        ("--optimizer adam --alpha 0.9", "--alpha"),
        ("--eps 1e-8", "--eps"),
        ("--param-group fc1.weight", "--param-group"),
        ("--param-group *:momentum=0", "--param-group"),
        ("--param-group *:lr=-1", "--param-group"),
        ("--param-group fc1.weigth:lr=1", "'fc1.weight'"),
        ("--param-group *:lr=1 --param-group fc1.*:lr=2", "earlier group"),
        ("--gamma 0.5", "--gamma"),
        ("--schedule cosine --step-epochs 2", "--step-epochs"),
        ("--schedule step", "--step-epochs"),
        ("--warmup-epochs 2", "--warmup-epochs"),
        ("--clip-norm 0", "--clip-norm"),
        ("--loss nll", "logits"),
        ("--loss model", "no loss of its own"),
        ("--target input", "--target"),
        ("--loss mse --label-smoothing 0.1", "--label-smoothing"),
        ("--loss mse --class-weights 1,2", "--class-weights"),
        ("--class-weights 1,2", "10 outputs"),
        ("--normalize 0.5", "--normalize"),
        ("--normalize 0.5/0", "--normalize"),
        ("--crop 28", "--crop"),
        ("--erase 2", "--erase"),
        ("--keep-best", "--validation-split"),
        ("--validation-split 0.1 --monitor loss", "--monitor"),
        ("--validation-split 0.1 --patience 0", "--patience"),
        ("--validation-split 0.1 --keep-best --loss mse --monitor accuracy", "--monitor"),
        ("--config hidden=3", "--config"),
        ("--py-files a.py", "--py-files"),
        ("--model absent.py", "absent.py"),
        ("--model .", "model.podring"),
        ("--optimizer lion", "sgd|adam|adamw"),
        ("--model vgg", "lenet, mlp"),
        ("--engine cuda", "--engine"),
        ("--precision fp16", "--precision"),
        ("--precision bf16 --engine torch", "only in float32"),
        ("--transport mpi", "--transport"),
        ("--master yarn", "--master"),
        ("--deploy-mode cluster", "--deploy-mode"),
        ("--num-executors 0", "--num-executors"),
        ("--num-executors 100000", "--num-executors"),
        ("--num-executors 3 --replicas 2", "--replicas"),
        ("--executor-cores 0", "--executor-cores"),
        ("--executor-memory 2", "2g"),
        ("--executor-memory 0g", "--executor-memory"),
        ("--executor-memory 99999999999t", "--executor-memory"),
        ("--executor-memory 1k", "memory"),
        ("--init-weights absent.safetensors", "absent.safetensors"),
        ("--name \udcff", "UTF-8"),
    ],
)
def test_bad_flag(refuse, small_data, flags, cause):
    refuse(["train", "--data", small_data, "--output", "out", *flags.split()], cause)


@pytest.mark.parametrize("flag", ["--output", "--init-weights", "--lr"])
def test_an_empty_value_is_not_the_default(refuse, small_data, flag):
    refuse(["train", "--data", small_data, flag, ""], flag)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        pytest.param(LABELS, None, id="missing"),
        pytest.param(IMAGES, lambda old: b"", id="empty"),
        pytest.param(IMAGES, lambda old: old[:-1], id="truncated"),
        pytest.param(IMAGES, lambda old: gzip.compress(old)[:-100], id="truncated-gzip"),
        pytest.param(IMAGES, lambda old: b"<?xml version='1.0'?><Error/>", id="error-page"),
        pytest.param(IMAGES, lambda old: TERABYTES + old[16:], id="terabytes"),
        pytest.param(IMAGES, lambda old: gzip.compress(TERABYTES + old[16:]), id="terabytes-gzip"),
        pytest.param(LABELS, lambda old: idx_bytes(np.arange(255) % 10), id="fewer-labels"),
        pytest.param(LABELS, lambda old: old[:-1] + b"\xc8", id="train-label"),
        pytest.param("t10k-labels-idx1-ubyte", lambda old: old[:-1] + b"\x0a", id="test-label"),
        pytest.param(
            "t10k-images-idx3-ubyte", lambda old: idx_bytes(np.zeros((64, 20, 20))), id="other-size"
        ),
    ],
)
def test_bad_data_file(refuse, tmp_path, name, damage):
    path = write_idx_dataset(tmp_path / "data") / name
    contents = path.read_bytes()
    path.unlink()
    if damage:
        contents = damage(contents)
        path.with_suffix(".gz" if contents.startswith(b"\x1f\x8b") else "").write_bytes(contents)
    refuse(["train", "--data", "data", "--output", "out"], name)


def test_missing_data_folder(refuse):
    refuse(["train", "--data", "nowhere", "--output", "out"], "nowhere")


def test_images_too_small_for_the_model(refuse, tmp_path):
    refuse(["train", "--data", write_idx_dataset(tmp_path, shape=(4, 4))], "lenet", "1x4x4")


def test_weights_of_another_model(refuse, train, small_data):
    weights = train("--data", small_data, "--model", "mlp") / "model.safetensors"
    refuse(["train", "--data", small_data, "--init-weights", weights], weights)


@pytest.mark.parametrize("name", ["model.safetensors", "notes.txt"])
def test_existing_output(refuse, small_data, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("precious")
    refuse(["train", "--data", small_data, "--output", "out"], "out", "--overwrite")


@pytest.mark.parametrize(
    "output",
    ["file", "file/out", "dangling", "blocked", "/proc/self/out", "hdfs://host/out", "x" * 300],
    ids=lambda output: output[:20],
)
def test_output_that_cannot_be_written(refuse, small_data, tmp_path, output):
    (tmp_path / "file").write_text("precious")
    (tmp_path / "dangling").symlink_to("nowhere/at/all")
    (tmp_path / "blocked/summary.json").mkdir(parents=True)
    refuse(["train", "--data", small_data, "--output", output, "--overwrite"], output[:4])
