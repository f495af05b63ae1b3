"""Files that pandas and NumPy write are read value for value, and they read podring's."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest

from tests.formats.arrays import LABELS, Reader, floats, pixels


@pytest.fixture
def reader(bin_dir, tmp_path_factory):
    return Reader(bin_dir, tmp_path_factory.mktemp("prepared"))


def flat(x):
    return x.astype(np.float32)[:, :, None, None], LABELS


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"index": False, "sep": ";", "decimal": ",", "encoding": "utf-8-sig"},
        {"sep": "\t", "lineterminator": "\r\n", "compression": "gzip"},
        {"decimal": ",", "quoting": csv.QUOTE_ALL},
    ],
    ids=["default", "spreadsheet", "gzipped-tabs", "quoted"],
)
def test_pandas_with_the_label_last(reader, tmp_path, options):
    x = floats(7)
    pd.DataFrame(x).assign(label=LABELS).to_csv(tmp_path / "data.csv", **options)
    reader.expect(tmp_path / "data.csv", train=flat(x))


def test_doubles_round_as_they_do_in_numpy(reader, tmp_path):
    low = floats(7)
    halfway = (low.astype(np.float64) + np.nextafter(low, np.float32(9))) / 2
    pd.DataFrame(np.column_stack([LABELS, halfway])).to_csv(tmp_path / "data.csv", index=False)
    reader.expect(tmp_path / "data.csv", train=flat(halfway))


def test_savetxt_of_pixels(reader, tmp_path):
    x = pixels(256)
    np.savetxt(tmp_path / "data.txt", np.column_stack([LABELS, x]), header="digits")
    reader.expect(tmp_path / "data.txt", train=(x.reshape(-1, 1, 16, 16), LABELS))


def test_parts_that_a_spark_job_leaves(reader, tmp_path):
    x = pixels(256)
    rows = np.column_stack([LABELS, x])
    (tmp_path / "_SUCCESS").touch()
    for name, part in [("00000", rows[:0]), ("00001", rows[:9]), ("00002.gz", rows[9:])]:
        np.savetxt(tmp_path / f"part-{name}", part, fmt="%d", delimiter=",")
    reader.expect(tmp_path, train=(x.reshape(-1, 1, 16, 16), LABELS))


def test_fashion_mnist_with_its_label_last_is_not_misread(reader, tmp_path, fashion_mnist):
    with gzip.open(fashion_mnist / "t10k-images-idx3-ubyte.gz") as file:
        x = np.frombuffer(file.read(16 + 500 * 784), np.uint8, offset=16).reshape(500, 784)
    with gzip.open(fashion_mnist / "t10k-labels-idx1-ubyte.gz") as file:
        y = np.frombuffer(file.read(8 + 500), np.uint8, offset=8)
    path = tmp_path / "data.csv"
    np.savetxt(path, np.column_stack([x, y]), fmt="%d", delimiter=",")
    reader.refuses(path, "data.csv", "--label-column")
    reader.expect(path, "--label-column", "last", train=(x.reshape(-1, 1, 28, 28), y))


def test_a_stray_word_is_refused_with_its_place(reader, tmp_path):
    frame = pd.DataFrame(floats(3), columns=["a", "b", "c"]).assign(label=LABELS).astype(object)
    frame.loc[5, "b"] = "oops"
    frame.to_csv(tmp_path / "data.csv", index=False)
    result = reader.run("inspect", tmp_path / "data.csv")
    assert result.returncode == 2
    assert "data.csv: line 7, column 2 ('b'): 'oops' is not a number" in result.stderr


@pytest.mark.parametrize("x", [pixels(36), floats(7)], ids=["bytes", "floats"])
def test_prepared_parts_are_read_by_pandas_and_numpy(reader, tmp_path, x):
    np.savez(tmp_path / "data.npz", x=x, y=LABELS)
    prepared = reader.prepare(tmp_path / "data.npz", "csv", "--num-partitions", 2)
    parts = sorted((prepared / "train").glob("part-*"))
    assert len(parts) == 2
    for read in (
        np.concatenate([np.loadtxt(part, x.dtype, delimiter=",") for part in parts]),
        pd.concat(pd.read_csv(part, header=None, dtype=x.dtype) for part in parts).to_numpy(),
    ):
        np.testing.assert_array_equal(read[:, 0], LABELS)
        np.testing.assert_array_equal(read[:, 1:], x)
