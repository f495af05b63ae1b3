"""Files from an independent TFRecord writer are read value for value, and its reader reads ours."""

import gzip
import io

import numpy as np
import pytest
from PIL import Image

from tests.e2e.results import assert_refused
from tests.formats import tfrecords
from tests.formats.arrays import LABELS, Reader, floats, pixels


@pytest.fixture
def reader(bin_dir, tmp_path_factory):
    return Reader(bin_dir, tmp_path_factory.mktemp("prepared"))


def examples(images, name="image", **metadata):
    return [{name: x, "label": y, **metadata} for x, y in zip(images, LABELS, strict=True)]


def write(folder, records):
    path = folder / "data.tfrecord"
    path.write_bytes(tfrecords.encode(records))
    return path


def encoded(array, kind):
    file = io.BytesIO()
    Image.fromarray(array).save(file, kind)
    return file.getvalue()


def test_the_checksum_is_castagnolis():
    assert tfrecords.crc32c(bytes(32)) == 0x8A9136AA


def test_parts_that_a_spark_job_leaves(reader, tmp_path):
    x = pixels(1, 16, 16)
    records = examples(x)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "part-r-00000").touch()
    (tmp_path / "part-r-00001").write_bytes(tfrecords.encode(records[:9]))
    (tmp_path / "part-r-00002.gz").write_bytes(gzip.compress(tfrecords.encode(records[9:])))
    reader.expect(tmp_path, train=(x, LABELS))


def test_raw_pixels_with_their_sizes(reader, tmp_path):
    x = pixels(4, 5, 3)
    records = examples([image.tobytes() for image in x], "image_raw", height=4, width=5, depth=3)
    reader.expect(write(tmp_path, records), train=(x.transpose(0, 3, 1, 2), LABELS))


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_encoded_images(reader, tmp_path, kind):
    files = [encoded(image, kind) for image in pixels(8, 9)]
    x = np.stack([Image.open(io.BytesIO(file)) for file in files])
    records = examples(files, "image/encoded", format=kind.encode())
    reader.expect(write(tmp_path, records), train=(x[:, None], LABELS))


def test_colour_images_may_begin_with_a_grey_one(reader, tmp_path):
    x = pixels(8, 9, 3)
    x[0] = x[0, :, :, :1]
    files = [encoded(image, "PNG") for image in (x[0, :, :, 0], *x[1:])]
    reader.expect(write(tmp_path, examples(files)), train=(x.transpose(0, 3, 1, 2), LABELS))


def test_scalars_are_named_columns_without_the_index(reader, tmp_path):
    x = floats(2)
    records = [{"id": i, "b": b, "a": a, "label": LABELS[i]} for i, (a, b) in enumerate(x)]
    path = write(tmp_path, records)
    reader.expect(path, train=(x[:, :, None, None], LABELS))
    (swapped := tmp_path / "swapped.csv").write_text("b,a,label,id\n1,2,0,12\n")
    test = np.array([[2, 1]])[..., None, None], np.array([0])
    reader.expect(path, "--test-data", swapped, train=(x[:, :, None, None], LABELS), test=test)


def test_an_image_of_another_size_is_refused(reader, tmp_path):
    files = [encoded(image, "PNG") for image in pixels(8, 9)]
    files[4] = encoded(pixels(9, 8)[0], "PNG")
    path = write(tmp_path, examples(files))
    result = reader.run("prepare", "--input", path, "--output", tmp_path / "out")
    assert_refused(result, "data.tfrecord", "record 5", "--resize")


def test_raw_floats_are_not_taken_for_pixels(reader, tmp_path):
    records = examples([row.tobytes() for row in floats(49)])
    reader.refuses(write(tmp_path, records), "data.tfrecord", "several bytes each")


@pytest.mark.parametrize(("x", "kind"), [(pixels(36), "int64_list"), (floats(7), "float_list")])
def test_prepared_parts_are_read_by_the_other_reader(reader, tmp_path, x, kind):
    prepared = reader.prepare(write(tmp_path, examples(x)), "tfrecord", "--num-partitions", 2)
    parts = sorted((prepared.with_name("tfr") / "train").glob("part-*"))
    read = [features for part in parts for features in tfrecords.decode(part.read_bytes())]
    assert len(parts) == 2
    assert all(set(features) == {"image", "label"} for features in read)
    assert [list(features["label"].int64_list.value) for features in read] == [[y] for y in LABELS]
    assert [list(getattr(features["image"], kind).value) for features in read] == x.tolist()
