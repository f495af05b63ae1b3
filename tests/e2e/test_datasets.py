"""Finding a dataset's splits and shape, whatever its format, and describing it."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.e2e.datasets import inspected, random_samples, read_csv_parts, write_csv, write_npy
from tests.e2e.results import assert_refused, summary, weights_hash


@pytest.mark.parametrize(
    ("files", "uri", "samples"),
    [
        ({"a.csv": 8}, "a.csv", ["8"]),
        ({"d/part-00000": 8, "d/part-00001": 0, "d/part-00002": 4}, "d", ["12"]),
        ({"d/train/part-0": 8, "d/test/part-0": 4}, "d", ["8", "4"]),
        ({"d/train/part-0": 8, "d/test/part-0": 4}, "d/train/", ["8", "4"]),
        ({"d/csv/train/part-0": 8, "d/csv/val/part-0": 4}, "d", ["8", "4"]),
        ({"d/m_Train.csv": 8, "d/m_Test.csv": 4, "d/m_val.csv": 5}, "d", ["8", "4"]),
        ({"m_Train.csv": 8, "m_Test.csv": 4}, "m_Train.csv", ["8", "4"]),
        ({"d/train-0.csv": 8, "d/train-1.csv": 8, "d/test-0.csv": 4}, "d", ["16", "4"]),
        ({"d/strains.csv": 8, "d/contest.csv": 4}, "d", ["12"]),
        ({"d/test.csv": 4}, "d", ["4"]),
    ],
)
def test_splits_are_found_by_name(podring, tmp_path, files, uri, samples):
    for name, count in files.items():
        path = write_csv(tmp_path / name, *random_samples(max(count, 1)))
        if count == 0:
            path.write_text("")
        for aside in ("_SUCCESS", ".part-0.crc", "README.md"):
            (path.parent / aside).write_text("not data")
    assert inspected(podring("data", "inspect", uri))["samples"] == samples


def test_a_class_may_be_called_train(podring, tmp_path):
    for name in ("bus", "train"):
        (tmp_path / "d" / name).mkdir(parents=True)
        Image.new("L", (4, 4)).save(tmp_path / "d" / name / "0.png")
    assert inspected(podring("data", "inspect", "d"))["class 1 train"] == ["1", "50.0%"]


@pytest.mark.parametrize(
    ("files", "causes"),
    [
        (["d/csv/train/part-0", "d/tfr/train/part-0"], ["csv and tfr", "name the"]),
        (["d/part-0", "d/_temporary/0/part-1"], ["_SUCCESS"]),
        (["d/_SUCCESS"], ["no samples"]),
    ],
)
def test_an_unclear_folder_is_refused(podring, tmp_path, files, causes):
    for name in files:
        write_csv(tmp_path / name, *random_samples(4))
    assert_refused(podring("data", "inspect", "d"), *causes)


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (b"\x89PNG\r\n", "image"),
        (b"PK\3\4xl/", "zip"),
        (b"\x80\x04", "pickle"),
        (b"a\0b", "format"),
    ],
)
def test_a_file_of_another_kind_is_named(podring, tmp_path, head, cause):
    (tmp_path / "data").write_bytes(head + b"other bytes")
    assert_refused(podring("data", "inspect", "data"), cause)


def test_a_test_split_by_flag_or_by_fraction(podring, train, tmp_path):
    data = write_csv(tmp_path / "train.csv", *random_samples(40))
    other = write_csv(tmp_path / "other.csv", *random_samples(7))
    (tmp_path / "test.csv").write_text("1,2,3\n")
    assert_refused(podring("train", "--data", data), "test.csv")

    counts = {
        ("--test-data", other): (40, 7),
        ("--test-data", other, "--validation-split", 0.25): (30, 7),
        ("--test-data", "none", "--validation-split", 0.25): (30, 10),
    }
    for flags, expected in counts.items():
        figures = summary(train("--data", data, "--model", "mlp", *flags))
        assert (figures["train_samples"], figures["test_samples"]) == expected
    for flags in ([1], ["nan"], [0.001]):
        refusal = podring("train", "--data", other, "--validation-split", *flags)
        assert_refused(refusal, "--validation-split")


@pytest.mark.parametrize(
    ("axes", "flat", "flags"),
    [
        ((0, 1, 2, 3), False, []),
        ((0, 2, 3, 1), False, []),
        ((0, 2, 3, 1), False, ["--shape", "3x5x6"]),
        ((0, 1, 2, 3), True, ["--shape", "3x5x6"]),
        ((0, 2, 3, 1), True, ["--shape", "5,6,3"]),
    ],
)
def test_channels_come_first_however_they_are_stored(podring, tmp_path, axes, flat, flags):
    images, labels = random_samples(8, (3, 5, 6))
    stored = np.ascontiguousarray(images.transpose(axes))
    write_npy(tmp_path / "d", stored.reshape(8, -1) if flat else stored, labels)
    result = podring("data", "prepare", "--input", "d", "--output", "out", *flags)
    assert result.returncode == 0, result.stderr
    rows = np.concatenate(read_csv_parts(tmp_path / "out/csv/train"))
    assert np.array_equal(rows[:, 1:], images.reshape(8, -1))
    assert inspected(podring("data", "inspect", "out/csv"))["shape"] == ["3x5x6"]


def test_a_shape_is_asked_for_where_it_is_unclear(podring, tmp_path):
    write_npy(tmp_path / "d", *random_samples(4, (6, 7, 8)))
    assert_refused(podring("data", "inspect", "d"), "6x7x8", "--shape")
    assert_refused(podring("data", "inspect", "d", "--shape", "28x28"), "336", "784")
    assert_refused(podring("data", "inspect", "d", "--shape", "6x-7x8"), "--shape")
    assert inspected(podring("data", "inspect", "d", "--shape", "8x6x7"))["shape"] == ["8x6x7"]


def test_bytes_are_scaled_however_they_are_stored(train, tmp_path):
    values, labels = random_samples(32)
    scaled = (values.astype(np.float32) / 255 - 0.5) / 0.5
    arrays = [values, values.astype(np.int64), values.astype(np.float64)]
    folders = [write_npy(tmp_path / str(i), array, labels) for i, array in enumerate(arrays)]
    outputs = [train("--data", data, "--model", "mlp") for data in folders]
    assert len(set(map(weights_hash, outputs))) == 1
    floats = write_npy(tmp_path / "floats", scaled, labels)
    unscaled = train("--data", floats, "--model", "mlp", "--normalize=none")
    assert summary(unscaled)["train_loss"] == summary(outputs[0])["train_loss"]


def test_inspect_agrees_with_numpy_and_draws_the_first_of_each_class(podring, tmp_path):
    images, labels = random_samples(50, (3, 5, 6), classes=3)
    write_npy(tmp_path / "d", images, labels)
    figures = inspected(podring("data", "inspect", "d", "--contact-sheet", "sheet.png"))
    for title, of in (("mean", np.mean), ("deviation", np.std)):
        assert np.allclose(np.array(figures[title], float), of(images, (0, 2, 3)), rtol=1e-5)
    assert figures["class 2"] == ["16", "32.0%"]

    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    top, left = 2 + 1 * (5 + 2), 2 + 3 * (6 + 2)
    assert np.array_equal(sheet[top : top + 5, left : left + 6], images[10].transpose(1, 2, 0))


def write_images(root, *classes):
    for name in classes:
        (root / name).mkdir(parents=True)
        for index in range(4):
            Image.new("L", (4, 4)).save(root / name / f"{index}.png")
    return root


def test_a_class_may_be_named_like_a_note(podring, tmp_path):
    write_images(tmp_path / "d", "_background", "cat", "license_plate", "__MACOSX")
    assert inspected(podring("data", "inspect", "d"))["classes"] == ["3"]


@pytest.mark.parametrize("name", ["@eaDir", "#recycle", "$RECYCLE.BIN", "lost+found"])
def test_a_file_systems_own_folder_is_no_class_and_no_part(podring, tmp_path, name):
    write_images(tmp_path / "pets", "cat", "dog", name, f"cat/{name}")
    podring("data", "prepare", "--input", "pets", "--output", "out", "--format", "csv")
    write_images(tmp_path / "out/csv/train", name)
    for data in ("pets", "out"):
        figures = inspected(podring("data", "inspect", data))
        assert (figures["classes"], figures["samples"]) == (["2"], ["8"])


def test_a_test_split_takes_the_classes_of_a_prepared_one(podring, tmp_path):
    write_images(tmp_path / "pets", "cat", "dog")
    write_images(tmp_path / "dogs", "dog")
    for name in ("pets", "dogs"):
        podring("data", "prepare", "--input", name, "--output", f"{name}.out", "--format", "csv")
    for test in ("dogs", "dogs.out"):
        figures = inspected(podring("data", "inspect", "pets.out", "--test-data", test))
        assert figures["class 1 dog"] == ["4", "50.0%", "4", "100.0%"]
    refusal = podring("data", "inspect", "dogs.out", "--test-data", "pets.out")
    assert_refused(refusal, "the class 'cat'")


def test_a_prepared_dataset_keeps_a_rare_last_class(podring, tmp_path):
    values, labels = random_samples(300, classes=11)
    labels[0] = 11
    for index, (image, label) in enumerate(zip(values, labels, strict=True)):
        (tmp_path / f"d/c{label:02}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"d/c{label:02}/{index}.png")
    podring("data", "prepare", "--input", "d", "--output", "out", "--format", "csv")
    assert inspected(podring("data", "inspect", "out"))["classes"] == ["12"]


@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_the_splits_columns_are_matched_by_name(podring, tmp_path, write):
    table = pd.DataFrame({"Id": [7, 8], "a": [0.5, 1], "b": [2, 3], "label": [0, 1]})
    write(table, tmp_path / "train", index=False)
    write(table.rename(columns={"a": "A"}), tmp_path / "test", index=False)
    assert inspected(podring("data", "inspect", "train"))["shape"] == ["2x1x1"]

    write(table.rename(columns={"b": "c"}), tmp_path / "test", index=False)
    assert_refused(podring("data", "inspect", "train"), "no column 'b'")
    write(table[["Id", "b", "a", "label"]], tmp_path / "test", index=False)
    assert inspected(podring("data", "inspect", "train"))["samples"] == ["2", "2"]


def test_an_unlabelled_test_file_is_left_out_and_an_unfit_one_can_be(podring, tmp_path):
    (tmp_path / "train.csv").write_text("label,a,b\n0,1,2\n1,3,4\n")
    (tmp_path / "test.csv").write_text("a,b\n1,2\n")
    assert inspected(podring("data", "inspect", "."))["samples"] == ["2"]
    (tmp_path / "test.csv").write_text("label,a\n1,2\n")
    assert_refused(podring("data", "inspect", "."), "test.csv", "--test-data none")
    assert inspected(podring("data", "inspect", ".", "--test-data", "none"))["samples"] == ["2"]


def test_a_missing_shard_is_mentioned(podring, tmp_path):
    for index in range(3):
        write_csv(tmp_path / f"d/train-{index:05}-of-00003.csv", *random_samples(4))
        mention = f"only {index + 1} of 3 shards" in podring("data", "inspect", "d").stderr
        assert mention == (index < 2)


def test_doubtful_scaling_is_mentioned(podring, tmp_path):
    values, labels = random_samples(8)

    def log(train, test):
        write_npy(tmp_path / "d", train, labels)
        write_npy(tmp_path / "d", test, labels, "test")
        return podring("train", "--data", "d", "--model", "mlp", "--lr", 1e-6).stderr

    assert "scaled" not in log(values, values)
    assert "no value is above 1," in log(values % 2, values % 2)
    assert "no split is scaled" in log(values, values / 255)
