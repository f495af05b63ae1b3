"""The same photos give the same samples from every source, however they are held."""

import numpy as np
import pandas as pd
import pytest

from tests.formats import tfrecords
from tests.photos.images import mixed_folder, photo, save

CROPS = {"random_crop": {"side": 12}, "epochs": 3}
LABELS = [0, 0, 0, 1, 1, 1]


def assert_same(one, other):
    np.testing.assert_array_equal(one.images, other.images)
    np.testing.assert_array_equal(one.labels, other.labels)


@pytest.mark.parametrize("options", [CROPS, {"resizing": {"shorter_side": 40}, "epochs": 2}])
def test_streamed_held_or_kept_decoded(probe, tmp_path, options):
    paths = mixed_folder(tmp_path / "d", ".jpg")
    table = pd.DataFrame({"image": [path.read_bytes() for path in paths], "label": LABELS})
    table.to_parquet(tmp_path / "a.parquet", row_group_size=4)
    kept = probe(tmp_path / "d", **options)
    for uri in (tmp_path / "d", tmp_path / "a.parquet"):
        streamed, held = (probe(uri, memory=memory, **options) for memory in (4_000, 80_000))
        assert streamed.info["streamed"]
        assert "streamed" not in held.info
        assert streamed.held_bytes < held.held_bytes < kept.held_bytes / 2
        assert_same(streamed, kept)
        assert_same(held, kept)


def test_crops_follow_the_seed_and_the_step(probe, tmp_path):
    mixed_folder(tmp_path)
    first, second = (probe(tmp_path, seed=seed, **CROPS).images for seed in (0, 1))
    assert len(np.unique(np.concatenate([first, second]), axis=0)) >= 30  # Of 36.


def test_every_source(probe, tmp_path):
    paths = mixed_folder(tmp_path / "d", ".webp")
    expected = probe(tmp_path / "d", **CROPS)
    names = [str(path.relative_to(tmp_path)) for path in paths]
    files = [path.read_bytes() for path in paths]
    words = ["cat"] * 3 + ["dog"] * 3
    tables = {
        "paths.csv": {"path": names, "breed": words},
        "wide.csv": {"id": range(6), "label": LABELS, "file": paths, "note": "a, b"},
        "paths.parquet": {"path": names, "label": words},
        "hub.parquet": {"image": [{"bytes": file, "path": ""} for file in files], "label": LABELS},
    }
    for name, columns in tables.items():
        table = pd.DataFrame(columns)
        write = table.to_csv if name.endswith(".csv") else table.to_parquet
        write(tmp_path / name, index=False)
    records = [{"image": file, "label": label} for file, label in zip(files, LABELS, strict=True)]
    (tmp_path / "a.tfrecord").write_bytes(tfrecords.encode(records))
    (tmp_path / "list.txt").write_text("".join(map("{} {}\n".format, names, LABELS)))
    for name in (*tables, "a.tfrecord", "list.txt"):
        assert_same(probe(tmp_path / name, **CROPS), expected)
    assert probe(tmp_path / "paths.csv", **CROPS).info["schema"]["classNames"] == ["cat", "dog"]

    records[4]["image"] = files[4][:-9]
    (tmp_path / "a.tfrecord").write_bytes(tfrecords.encode(records))
    probe.refuses(tmp_path / "a.tfrecord", "a.tfrecord: record 5", "truncated", **CROPS)
    pd.DataFrame(records).to_parquet(tmp_path / "a.parquet")
    probe.refuses(tmp_path / "a.parquet", "a.parquet: column 'image', row 4", "truncated", **CROPS)
    probe.refuses(tmp_path / "hub.parquet", "row 1", "--resize")


def test_a_table_finds_its_folder(probe, tmp_path):
    for i in range(4):
        save(tmp_path / f"images/{i}.jpg", photo(8, 8, i))
    (tmp_path / "labels.csv").write_text("file,label\n3.jpg,1\n0.jpg,0\n")
    expected = probe(tmp_path)
    assert expected.labels.tolist() == [1, 0]
    (tmp_path / "ids.csv").write_text("id,label\n3,1\n0,0\n")
    assert_same(probe(tmp_path / "ids.csv", image_folder=str(tmp_path / "images")), expected)
    (tmp_path / "many.csv").write_text("file,a,b\n3.jpg,1,0.5\n0.jpg,0,2\n")
    many = probe(tmp_path / "many.csv", labels="NUMBERS", label_column="a,b", **CROPS)
    assert many.labels[:2].tolist() == [[1, 0.5], [0, 2]]

    (tmp_path / "labels.csv").write_text("file,label\n3.jpg,1\n7.jpg,0\n")
    probe.refuses(tmp_path / "labels.csv", "labels.csv", "row 2", "7.jpg")
    (tmp_path / "labels.csv").write_text("file,label\n3.jpg,1\n0.jpg,\n")
    probe.refuses(tmp_path / "labels.csv", "labels.csv", "0.jpg", "'label'")


def test_class_folders_as_image_folder_takes_them(probe, tmp_path):
    for i in range(8):
        save(tmp_path / f"nested/{'ab'[i // 4]}/images/{i}.png", photo(4, 4))
        save(tmp_path / f"turned/{90 * (i // 2)}/{i}.png", photo(4, 4))
        save(tmp_path / f"copies/{'ab'[i // 4]}/{'xy'[i % 2]}/{i}.png", photo(4, 4))
    assert probe(tmp_path / "nested").labels.tolist() == [0] * 4 + [1] * 4
    turned = probe(tmp_path / "turned")
    assert turned.info["schema"]["classNames"] == ["0", "180", "270", "90"]
    assert turned.labels.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    probe.refuses(tmp_path / "copies", "more than one thing")
