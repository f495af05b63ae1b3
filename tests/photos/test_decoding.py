"""What Pillow reads without complaint gives its pixels, and what it does not is named."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.photos.images import encoded, exif, photo, planes, save

PHOTO = photo(24, 24)
KINDS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM")
WHOLE = {"crop_height": 24, "crop_width": 24}
PHOTOMETRIC = 262


def tiled_tiff(image):
    """Big-endian, with four tiles of 16 by 16 for each band, which Pillow cannot write."""
    bands = np.pad(np.asarray(image), [(0, 8), (0, 8), (0, 0)]).transpose(2, 0, 1)
    tiles = bands.reshape(3, 2, 16, 2, 16).swapaxes(2, 3).tobytes()
    lists = struct.pack(">24I", *range(8, 8 + len(tiles), 256), *[256] * 12)
    end = 8 + len(tiles)
    tags = {256: 24, 257: 24, 258: 8, PHOTOMETRIC: 2, 277: 3, 284: 2, 322: 16, 323: 16}
    entries = [struct.pack(">HHIHxx", tag, 3, 1, value) for tag, value in tags.items()]
    entries += [struct.pack(">HHII", tag, 4, 12, at) for tag, at in ((324, end), (325, end + 48))]
    directory = struct.pack(">H", len(entries)) + b"".join(entries) + bytes(4)
    return b"MM\0*" + struct.pack(">I", end + len(lists)) + tiles + lists + directory


def by_pillow(path):
    with Image.open(path) as image:
        return planes(ImageOps.exif_transpose(image).convert("RGBA").convert("RGB"))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("resizing", [None, WHOLE])
def test_every_kind_gives_pillows_pixels(probe, tmp_path, resizing):
    jpeg = encoded(PHOTO, "JPEG")
    translucent = PHOTO.copy()
    translucent.putalpha(PHOTO.getchannel(0).point(lambda value: value | 1))
    files = [
        *[
            encoded(PHOTO, kind, exif=exif(orientation))
            for kind in ("JPEG", "PNG", "WEBP")
            for orientation in range(10)
        ],
        *[encoded(PHOTO.convert(mode), "JPEG", progressive=True) for mode in ("L", "RGB", "CMYK")],
        *[encoded(PHOTO.convert(mode)) for mode in ("1", "L", "LA", "P")],
        *[encoded(translucent, "WEBP", lossless=lossless) for lossless in (False, True)],
        *[encoded(translucent, kind) for kind in ("PNG", "BMP")],
        *[encoded(PHOTO.convert(mode), "BMP") for mode in ("1", "L", "P", "RGB")],
        *[encoded(PHOTO, "GIF", interlace=interlace, transparency=3) for interlace in (0, 1)],
        *[
            encoded(PHOTO, kind, save_all=True, append_images=[photo(24, 24, seed=1)])
            for kind in ("WEBP", "MPO", "GIF", "PNG", "TIFF")
        ],
        *[encoded(PHOTO, "TIFF", exif=exif(orientation)) for orientation in range(1, 9)],
        *[encoded(translucent.convert(mode), "TIFF") for mode in ("1", "L", "LA", "P", "RGBA")],
        *[
            encoded(PHOTO, "TIFF", compression=compression, strip_size=1200)
            for compression in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")
        ],
        encoded(PHOTO.convert("YCbCr"), "TIFF", compression="jpeg"),
        encoded(PHOTO.convert("1"), "TIFF", compression="group4", tiffinfo={PHOTOMETRIC: 0}),
        tiled_tiff(PHOTO),
        *[encoded(PHOTO.convert(mode), "PPM") for mode in ("L", "RGB")],
        b"P6\n# A remark.\n24 24 63\n" + (np.asarray(PHOTO) // 4).tobytes(),
        b"P3 24 24 255 " + " ".join(map(str, PHOTO.tobytes())).encode(),
        encoded(PHOTO, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\0\0"),
        jpeg.replace(b"\xff\xdb", b"stray\xff\xdb", 1),
        jpeg[:-2] + b"stray" + jpeg[-2:],
        jpeg + b"trailer",
    ]
    # Most have the wrong extension.
    paths = [save(tmp_path / f"a/{i:02}.jpg", file) for i, file in enumerate(files)]
    paths.append(save(tmp_path / "b/0.webp", PHOTO))
    images = probe(tmp_path, resizing=resizing).images
    for path, image in zip(paths, images, strict=True):
        np.testing.assert_array_equal(image, by_pillow(path), err_msg=path.name)


def test_sizes_are_those_of_upright_images(probe, tmp_path):
    paths = [save(tmp_path / "a/0.png", photo(9, 14))] + [
        save(tmp_path / f"b/{turn}.jpg", photo(14, 9), exif=exif(turn)) for turn in range(5, 9)
    ]
    np.testing.assert_array_equal(probe(tmp_path).images, [by_pillow(path) for path in paths])


def test_grey_images_become_colour_for_a_model_that_takes_it(probe, tmp_path):
    path = save(tmp_path / "a/0.png", PHOTO.convert("L"))
    assert probe(tmp_path, resizing=WHOLE).images.shape == (1, 1, 24, 24)
    for asked in ({"shape": "3x24x24"}, {"schema": {"inputs": [{"dims": [3, 24, 24]}]}}):
        np.testing.assert_array_equal(probe(tmp_path, **asked).images, [by_pillow(path)])


def test_depths_may_be_mixed_when_resizing(probe, tmp_path):
    grey = np.asarray(PHOTO.convert("L"))
    save(tmp_path / "b/0.png", Image.fromarray(grey.astype(np.uint16) * 257))
    save(tmp_path / "c/0.png", Image.fromarray(grey))
    assert (probe(tmp_path, resizing=WHOLE).images == grey * 257.0).all()
    save(tmp_path / "a/0.png", Image.fromarray(grey))
    assert (probe(tmp_path, resizing=WHOLE).images == grey).all()


def test_sixteen_bits_are_kept(probe, tmp_path):
    values = np.random.default_rng(0).integers(0, 1 << 16, (5, 7), dtype=np.uint16)
    save(tmp_path / "a/0.tif", Image.fromarray(values), compression="tiff_lzw")
    save(tmp_path / "a/1.tiff", Image.frombytes("I;16B", (7, 5), values.astype(">u2").tobytes()))
    save(tmp_path / "b/0.pgm", Image.fromarray(values))
    np.testing.assert_array_equal(probe(tmp_path).images, [[values]] * 3)


def bomb():
    """A whole PNG file of 400 million black pixels would take a while to make."""
    png = bytearray(encoded(PHOTO))
    png[16:24] = struct.pack(">II", 20_000, 20_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return bytes(png)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        *[(encoded(PHOTO, kind)[:-40], "truncated") for kind in KINDS],
        (encoded(PHOTO, "JPEG", progressive=True)[:-40], "truncated"),
        (bomb(), "decompression bomb"),
        (b"<html>", "not a PNG"),
        (encoded(PHOTO.convert("F"), "TIFF"), "floating-point"),
        (encoded(PHOTO.convert("CMYK"), "TIFF"), "CMYK"),
        (encoded(PHOTO.convert("RGBX"), "TIFF"), "4 bands"),
    ],
    ids=[*KINDS, "progressive", "bomb", "html", "floats", "inks", "bands"],
)
def test_a_bad_image_is_named_before_training(probe, tmp_path, contents, cause):
    for split in ("train", "test"):
        save(tmp_path / split / "a/0.png", PHOTO)
    path = save(tmp_path / "test/a/1.jpg", contents)
    probe.refuses(tmp_path, path, cause, random_crop={"side": 8})
