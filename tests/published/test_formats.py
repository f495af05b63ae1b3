"""MNIST's relatives and CIFAR are read under the names, and in the forms, that they come in."""

import gzip
import json
import struct
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.datasets import inspected
from tests.e2e.results import assert_refused
from tests.support import idx_bytes

LABELS = np.array([2, 0, 1, 2, 2, 0])


def write_idx(name, array):
    contents = idx_bytes(array)
    if "-int" in name:
        contents = struct.pack(">HBB2I", 0, 0x0C, 2, *array.shape) + array.astype(">i4").tobytes()
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(gzip.compress(contents) if name.endswith(".gz") else contents)


def as_arrays(podring, uri, *flags):
    """The images and the labels of the training split, and then of the test split."""
    formats = ("--format", "npz", "--num-partitions", 1, "--num-executors", 1, "--overwrite")
    podring("data", "prepare", "--input", uri, "--output", "out", *formats, *flags)
    parts = [np.load(next(Path("out/npz", split).glob("*.npz"))) for split in ("train", "test")]
    return [part[name] for part in parts for name in "xy"]


@pytest.mark.parametrize("ending", ["", ".gz"])
def test_qmnists_label_is_the_first_of_a_row(podring, dice, ending):
    rows = np.column_stack([LABELS, dice.integers(0, 400_000, (6, 7))])
    for split, count in (("train", 6), ("test", 4)):
        write_idx(f"d/QMNIST/raw/qmnist-{split}-images-idx3-ubyte{ending}", np.ones((count, 4, 4)))
        write_idx(f"d/QMNIST/raw/qmnist-{split}-labels-idx2-int{ending}", rows[:count])
    _, train, _, test = as_arrays(podring, "d")
    assert (list(train), list(test)) == (list(LABELS), list(LABELS[:4]))


def test_a_one_hot_row_of_that_length_is_not_qmnists(podring):
    write_idx("d/train-images-idx3-ubyte", np.ones((6, 4, 4)))
    write_idx("d/train-labels-idx2-int", np.eye(8)[LABELS])
    assert inspected(podring("data", "inspect", "d"))["class 2"] == ["3", "50.0%"]


def test_one_of_emnists_datasets_has_to_be_chosen(podring):
    for name, count in (("digits-train", 6), ("digits-test", 3), ("letters-train", 5)):
        write_idx(f"d/gzip/emnist-{name}-images-idx3-ubyte.gz", np.ones((count, 4, 4)))
        write_idx(f"d/gzip/emnist-{name}-labels-idx1-ubyte.gz", LABELS[:count])
    digits = "d/gzip/emnist-digits-train-images-idx3-ubyte.gz"
    assert_refused(podring("data", "inspect", "d", succeeds=False), "emnist-letters-*", digits)
    assert inspected(podring("data", "inspect", digits))["samples"] == ["6", "3"]


def test_kmnists_archives(podring):
    Path("d").mkdir()
    for split, count in (("train", 6), ("test", 3)):
        np.savez(f"d/kmnist-{split}-imgs.npz", np.ones((count, 4, 4), "u1"))
        np.savez(f"d/kmnist-{split}-labels.npz", LABELS[:count])
    Path("d/kmnist_classmap.csv").write_text("index,codepoint,char\n0,U+304A,お\n")
    assert inspected(podring("data", "inspect", "d"))["samples"] == ["6", "3"]


def write_records(name, images, *labels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    np.column_stack([*labels, images.reshape(len(images), -1)]).astype("u1").tofile(name)


@pytest.fixture
def images(podring, dice):
    """They are written as CIFAR-10 in ten/, and as CIFAR-100 in hundred/."""
    images = dice.integers(0, 256, (6, 3, 32, 32))
    for name, rows in (("data_batch_1", [0, 1]), ("data_batch_2", [2, 3]), ("test_batch", [4, 5])):
        write_records(f"ten/cifar-10-batches-bin/{name}.bin", images[rows], LABELS[rows])
    Path("ten/cifar-10-batches-bin/batches.meta.txt").write_text("ant\nbee\ncat\n\n")
    Path("ten/cifar-10-binary.tar.gz").write_text("what it was unpacked from")
    for name in ("train", "test"):
        write_records(f"hundred/{name}.bin", images, LABELS // 2, LABELS)
    Path("hundred/fine_label_names.txt").write_text("ant\nbee\ncat\n")
    Path("hundred/coarse_label_names.txt").write_text("insect\nmammal\n")
    return images


def test_cifar_10(podring, images):
    expected = (images[:4], LABELS[:4], images[4:], LABELS[4:])
    for found, wanted in zip(as_arrays(podring, "ten"), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
    result = podring("data", "inspect", "ten")
    assert inspected(result)["class 2 cat"] == ["2", "50.0%", "1", "50.0%"]
    assert "only 2 of" in result.stderr


def test_cifar_100_has_two_labels_and_a_model_remembers_its_own(podring, images):
    found, labels, _, _ = as_arrays(podring, "hundred")
    np.testing.assert_array_equal(found, images)
    np.testing.assert_array_equal(labels, LABELS)
    job = ("--data", "hundred", "--num-executors", 1)
    podring("train", *job, "--label-column", "coarse_label", "--output", "m")
    podring("evaluate", *job, "--model", "m", "--output", "scores.json")
    classes = json.loads(Path("scores.json").read_text())["classes"]
    assert {one["name"]: one["samples"] for one in classes} == {"insect": 3, "mammal": 3}


@pytest.mark.parametrize("name", ["ten/cifar-10-batches-bin/test_batch.bin", "hundred/test.bin"])
def test_a_damaged_cifar_file_is_named(podring, images, name):
    whole = Path(name).read_bytes()
    for contents, cause in ((whole[:-1], "is truncated"), (b"\7\7" + whole[2:], "record 0")):
        Path(name).write_bytes(contents)
        assert_refused(podring("data", "inspect", name.split("/")[0], succeeds=False), name, cause)
