"""Files that NumPy writes are read value for value, and NumPy reads podring's."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from tests.formats.arrays import LABELS, Reader, floats, pixels


@pytest.fixture
def reader(bin_dir, tmp_path_factory):
    return Reader(bin_dir, tmp_path_factory.mktemp("prepared"))


@pytest.mark.parametrize(
    ("dtype", "order", "version"),
    [
        ("?", "C", 1),
        ("u1", "F", 2),
        (">i2", "C", 3),
        ("i8", "F", 1),
        ("f2", "C", 1),
        (">f8", "F", 1),
    ],
)
def test_npy(reader, tmp_path, dtype, order, version):
    x = (floats(3, 5) if "f" in dtype else pixels(3, 5) // 3).astype(dtype, order=order)
    with (tmp_path / "X.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version=(version, 0))
    np.save(tmp_path / "y.npy", LABELS)
    reader.expect(tmp_path / "X.npy", train=(x[:, None], LABELS))


def test_folder_with_colour_and_two_kinds_of_labels(reader, tmp_path):
    train, test = pixels(5, 6, 3), pixels(5, 6, 3, seed=1)
    np.save(tmp_path / "train_images.npy", train)
    np.save(tmp_path / "train_labels.npy", pd.get_dummies(LABELS).to_numpy())
    np.save(tmp_path / "val_images.npy", test)
    np.save(tmp_path / "val_labels.npy", LABELS[::-1, None].astype(np.float32))
    np.save(tmp_path / "class_names.npy", ["a", "b", "c"])
    reader.expect(
        tmp_path,
        train=(train.transpose(0, 3, 1, 2), LABELS),
        test=(test.transpose(0, 3, 1, 2), LABELS[::-1]),
    )


def test_table_from_pandas_needs_its_label_column(reader, tmp_path):
    x = floats(5)
    table = pd.DataFrame(x).assign(label=LABELS).to_numpy()
    assert np.isfortran(table)
    np.save(tmp_path / "table.npy", table)
    reader.refuses(tmp_path, "table.npy", "--label-column", "position from 1")
    reader.expect(tmp_path, "--label-column", "last", train=(x[..., None, None], LABELS))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_as_keras_has_it(reader, tmp_path, save):
    train, test = pixels(300, 400), np.asfortranarray(pixels(300, 400, seed=1))
    save(tmp_path / "mnist.npz", x_test=test, x_train=train, y_train=LABELS, y_test=LABELS)
    reader.expect(
        tmp_path / "mnist.npz", train=(train[:, None], LABELS), test=(test[:, None], LABELS)
    )


def test_npz_parts_with_unnamed_arrays(reader, tmp_path):
    x = floats(2, 3)
    for part, rows in enumerate([slice(0, 5), slice(5, 5), slice(5, None)]):
        np.savez(tmp_path / f"part-{part}.npz", x[rows], LABELS[rows])
    reader.expect(tmp_path, train=(x[:, None], LABELS))


def test_an_archive_for_each_array(reader, tmp_path):
    x = pixels(2, 3)
    for split in ("train", "test"):
        np.savez_compressed(tmp_path / f"kmnist-{split}-imgs.npz", x)
        np.savez_compressed(tmp_path / f"kmnist-{split}-labels.npz", LABELS)
    reader.expect(tmp_path, train=(x[:, None], LABELS), test=(x[:, None], LABELS))


def test_labels_chosen_by_name(reader, tmp_path):
    x = pixels(2, 3)
    np.savez(tmp_path / "a.npz", images=x, fine_labels=LABELS, coarse_labels=LABELS // 2)
    reader.refuses(tmp_path, "'fine_labels'", "'coarse_labels'", "--label-column")
    reader.expect(tmp_path, "--label-column", "coarse_labels", train=(x[:, None], LABELS // 2))


@pytest.mark.parametrize(
    ("x", "y", "causes"),
    [
        (pixels(4).astype(object), LABELS, ["['x']", "pickled"]),
        (np.zeros(12, dtype=[("a", "f4")]), LABELS, ["['x']", "structured_to_unstructured"]),
        (floats(4).astype(complex), LABELS, ["['x']", "c16", "astype"]),
        (pixels(4), LABELS.astype(str), ["['y']", "text"]),
        (pixels(4), LABELS[1:], ["['y']", "11 labels for the 12"]),
        (pixels(4), LABELS - 1, ["['y']", "sample 0", "-1"]),
    ],
)
def test_arrays_that_are_refused(reader, tmp_path, x, y, causes):
    np.savez(tmp_path / "a.npz", x=x, y=y)
    reader.refuses(tmp_path, "a.npz", *causes)


def test_bad_checksum(reader, tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=pixels(100, 100), y=LABELS)
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)
    reader.refuses(path, "a.npz['x']", "CRC")


@pytest.mark.parametrize(("side", "cause"), [(2, "trailing"), (4000, "more than it can hold")])
def test_member_far_from_the_size_in_its_header(reader, tmp_path, side, cause):
    header, labels = io.BytesIO(), io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": (12, side, side)}
    np.lib.format.write_array_header_1_0(header, fields)
    np.save(labels, LABELS)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header.getvalue() + bytes(20_000_000))
        archive.writestr("y.npy", labels.getvalue())
    reader.refuses(tmp_path, "a.npz['x']", cause)
