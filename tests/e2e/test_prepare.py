import json
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.e2e.datasets import random_samples, read_csv_parts, write_csv, write_npy
from tests.e2e.results import assert_refused, snapshot, summary, weights_hash
from tests.formats.tfrecords import crc32c
from tests.support import idx_bytes

FORMATS = "csv,tfrecord,packed,parquet,npz"
FOLDERS = ["csv", "tfr", "packed", "parquet", "npz"]


@pytest.fixture
def prepare(podring, tmp_path):
    def run(data, *flags, output="out"):
        result = podring("data", "prepare", "--input", data, "--output", output, *flags)
        assert result.returncode == 0, result.stderr
        return tmp_path / output

    return run


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("floats", [False, True])
def test_every_format_gives_the_same_weights(prepare, train, tmp_path, floats):
    images, labels = random_samples(90, (3, 16, 16))
    labels.sort()  # As folders of images have them.
    values = (images / 7).astype(np.float32) if floats else images
    sources = [write_npy(tmp_path / "npy", values, labels)]
    write_npy(sources[0], values[:9], labels[:9], "test")
    output = prepare(sources[0], "--format", FORMATS, "--num-partitions", 3)
    sources += [output / folder / "train" for folder in FOLDERS]
    job = ["--model", "cnn", "--lr", 1e-4]
    runs = [train("--data", data, *job) for data in sources]
    assert {summary(run)["test_samples"] for run in runs} == {9}
    assert len({summary(run)["test_loss"] for run in runs}) == 1

    if not floats:
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            (tmp_path / f"png/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.transpose(1, 2, 0)).save(tmp_path / f"png/{label}/{index:02}.png")
        (tmp_path / "train-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
        runs += [train("--data", data, *job) for data in (tmp_path / "png", tmp_path)]
    assert len({weights_hash(run) for run in runs}) == 1


def test_the_layout_is_sparks(prepare, small_data):
    output = prepare(small_data, "--num-partitions", 2)
    assert names(output) == ["_SUCCESS", "csv", "tfr"]
    assert names(output / "csv/test") == ["_SUCCESS", "_podring.json", "part-00000", "part-00001"]
    assert names(output / "tfr/train")[2:] == ["part-r-00000", "part-r-00001"]
    newest = max(path.stat().st_mtime_ns for path in output.rglob("*") if path.is_file())
    assert (output / "_SUCCESS").stat().st_mtime_ns == newest


@pytest.mark.parametrize(("partitions", "executors"), [(1, 3), (5, 2), (14, 3)])
def test_partitions_are_even_and_keep_the_order(prepare, tmp_path, partitions, executors):
    values, labels = random_samples(11)
    for index, part in enumerate([slice(0, 1), slice(1, 9), slice(9, 11)]):
        write_csv(tmp_path / f"d/part-{index}", values[part], labels[part])
    flags = ["--num-partitions", partitions, "--num-executors", executors, "--executor-cores", 2]
    parts = read_csv_parts(prepare("d", *flags) / "csv/train")
    rows = np.column_stack([labels, values.reshape(11, -1)])
    assert parts == [part.tolist() for part in np.array_split(rows, partitions)]


def test_the_manifest_has_the_checksum_of_all_samples(prepare, tmp_path):
    values, labels = random_samples(11)
    for index, part in enumerate([slice(0, 1), slice(1, 9), slice(9, 11)]):
        write_csv(tmp_path / f"d/part-{index}", values[part], labels[part])
    manifest = prepare("d", "--format", "packed") / "packed/train/_podring.json"
    records = zip(labels.astype("<i4"), values.astype("<f4"), strict=True)
    expected = crc32c(b"".join(label.tobytes() + sample.tobytes() for label, sample in records))
    assert json.loads(manifest.read_text())["crc32c"] == expected


def test_overwriting_replaces_only_the_chosen_format(podring, prepare, small_data, tmp_path):
    output = prepare(small_data, "--num-partitions", 3)
    before = snapshot(output)
    again = podring("data", "prepare", "--input", small_data, "--output", output)
    assert_refused(again, "--overwrite")
    assert snapshot(output) == before

    prepare(write_csv(tmp_path / "a.csv", *random_samples(6)), "--format", "csv", "--overwrite")
    assert names(output / "csv") == ["train"]
    assert [len(part) for part in read_csv_parts(output / "csv/train")] == [3, 3]
    assert snapshot(output / "tfr").items() <= before.items()


@pytest.mark.parametrize("own", ["out/csv/train/mine.csv", "out/csv/test/more/part-0"])
def test_overwriting_spares_files_that_no_job_wrote(podring, small_data, tmp_path, own):
    write_csv(tmp_path / own, *random_samples(4))
    before = snapshot(tmp_path / "out")
    result = podring("data", "prepare", "--input", small_data, "--output", "out", "--overwrite")
    assert_refused(result, "would be lost")
    assert snapshot(tmp_path / "out") == before


def test_the_output_may_be_within_the_input(prepare, tmp_path):
    for index in range(2):
        write_csv(tmp_path / f"d/part-{index}", *random_samples(4))
    for _ in range(2):
        output = prepare("d", "--overwrite", output="d/prepared")
        assert [len(part) for part in read_csv_parts(output / "csv/train")] == [4, 4]


def test_a_bad_input_leaves_the_old_output_whole(podring, prepare, small_data, tmp_path):
    output = prepare(small_data)
    before = snapshot(output)
    with write_csv(tmp_path / "a.csv", *random_samples(6)).open("a") as file:
        file.write("1,2,3\n")
    result = podring("data", "prepare", "--input", "a.csv", "--output", output, "--overwrite")
    assert_refused(result, "a.csv", "line 7")
    assert snapshot(output) == before


def test_a_full_disk_leaves_the_old_output_whole(podring, prepare, small_data, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk], check=True)
    try:
        prepare(write_csv(tmp_path / "a.csv", *random_samples(6)), output="disk")
        before = snapshot(disk)
        result = podring("data", "prepare", "--input", small_data, "--output", disk, "--overwrite")
        assert result.returncode == 1
        assert "disk/" in result.stderr
        assert "space" in result.stderr
        assert snapshot(disk) == before
    finally:
        subprocess.run(["umount", disk], check=True)


@pytest.mark.parametrize(("lost", "cause"), [("_SUCCESS", "finished"), ("part-00001", "1 parts")])
def test_an_incomplete_output_is_refused(podring, prepare, small_data, lost, cause):
    folder = prepare(small_data) / "csv/train"
    (folder / lost).unlink()
    assert_refused(podring("train", "--data", folder), folder, cause)


def test_a_manifest_of_version_1_is_read_and_a_later_one_refused(podring, tmp_path):
    write_csv(tmp_path / "d/part-00000", *random_samples(4))
    (tmp_path / "d/_SUCCESS").touch()
    manifest = {
        "format_version": 1,
        "shape": {"channels": 2, "height": 3, "width": 6},
        "parts": 1,
        "classes": 4,
        "label_column": "first",
        "class_names": ["a", "b", "c", "d"],
    }
    (tmp_path / "d/_podring.json").write_text(json.dumps(manifest))
    report = podring("data", "inspect", "d").stdout
    assert "2x3x6" in report
    assert "class 3 d" in report
    (tmp_path / "d/_podring.json").write_text(json.dumps({**manifest, "format_version": 2}))
    assert_refused(podring("data", "inspect", "d"), "version 2")


@pytest.mark.parametrize(
    "flags", [["--format", "csv,xml"], ["--num-partitions", 0], ["--num-partitions", 100_001]]
)
def test_bad_flag(podring, small_data, flags):
    result = podring("data", "prepare", "--input", small_data, "--output", "out", *flags)
    assert_refused(result, flags[0])
