"""A 16-bit PNG keeps all its bits, wherever it is stored."""

import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.e2e.results import summary, weights_hash
from tests.formats import tfrecords
from tests.formats.arrays import Reader

LABELS = np.arange(8) // 4


@pytest.fixture
def reader(bin_dir, tmp_path_factory):
    return Reader(bin_dir, tmp_path_factory.mktemp("prepared"))


def png(pixels):
    """Of [y][x][channel]. Pillow writes 16 bits only in grey."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBxxx", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def noise(channels, bits=16):
    return np.random.default_rng(0).integers(0, 1 << bits, (len(LABELS), 5, 6, channels))


def write_folder(folder, images):
    for index, (pixels, label) in enumerate(zip(images, LABELS, strict=True)):
        path = folder / "ab"[label] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        if pixels.dtype == np.uint8:
            Image.fromarray(pixels[..., 0]).save(path)
        else:
            path.write_bytes(png(pixels))
    return folder


def write_parquet(folder, images):
    pd.DataFrame({"image": map(png, images), "label": LABELS}).to_parquet(folder / "a.parquet")


def write_tfrecord(folder, images):
    pairs = zip(images, LABELS, strict=True)
    examples = [{"image": png(pixels), "label": label} for pixels, label in pairs]
    (folder / "a.tfrecord").write_bytes(tfrecords.encode(examples))


@pytest.mark.parametrize(
    ("write", "channels"),
    [(write_folder, 1), (write_folder, 4), (write_parquet, 3), (write_tfrecord, 2)],
)
def test_every_bit_is_read(reader, tmp_path, write, channels):
    images = noise(channels)
    write(tmp_path, images)
    without_alpha = images[..., : 1 if channels < 3 else 3].astype(np.float32)
    reader.expect(tmp_path, train=(without_alpha.transpose(0, 3, 1, 2), LABELS))


def test_grey_among_colour_is_as_pillow_reads_it(reader, tmp_path):
    images = noise(3)
    write_folder(tmp_path, images)
    Image.fromarray(images[0, ..., 0].astype(np.uint16)).save(tmp_path / "a/0.png")
    images[0] = images[0, ..., :1]
    reader.expect(tmp_path, train=(images.astype(np.float32).transpose(0, 3, 1, 2), LABELS))


def test_mixed_depths_are_refused(reader, tmp_path):
    write_folder(tmp_path, noise(1))
    Image.new("L", (6, 5)).save(tmp_path / "b/9.png")
    reader.refuses(tmp_path, "b/9.png", "8 bits", "one depth")


def normalization(output):
    return summary(output)["spec"]["training"]["normalization"]


def test_white_is_white_at_either_depth(reader, train, tmp_path):
    narrow = write_folder(tmp_path / "narrow", noise(1, bits=8).astype(np.uint8))
    wide = write_folder(tmp_path / "wide", noise(1, bits=8) * 257)
    first = train("--data", narrow, "--model", "mlp")
    assert weights_hash(train("--data", wide, "--model", "mlp")) == weights_hash(first)
    further = [train("--data", data, "--model", first) for data in (narrow, wide)]
    assert weights_hash(further[0]) == weights_hash(further[1])


def test_twelve_bits_are_standardized_and_so_is_their_prepared_copy(reader, train, tmp_path):
    images = noise(1, bits=12)
    data = write_folder(tmp_path / "images", images)
    trained = train("--data", data, "--model", "mlp")
    assert normalization(trained)["mean"] == pytest.approx([images.mean() / 65535])
    assert normalization(trained)["std"] == pytest.approx([images.std() / 65535])
    reader.run("prepare", "--input", data, "--output", tmp_path / "copy", "--format", "packed")
    assert weights_hash(train("--data", tmp_path / "copy", "--model", "mlp")) == weights_hash(
        trained
    )
