"""Files that pyarrow and pandas write are read value for value, and they read podring's."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.formats.arrays import LABELS, Reader, floats, pixels

SPARK_VECTOR = pa.struct(
    [
        ("type", pa.int8()),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.int32())),
        ("values", pa.list_(pa.float64())),
    ]
)


@pytest.fixture
def reader(bin_dir, tmp_path_factory):
    return Reader(bin_dir, tmp_path_factory.mktemp("prepared"))


def write(folder, **columns):
    path = folder / "data.parquet"
    pq.write_table(pa.table(columns), path, row_group_size=5, write_page_checksum=True)
    return path


def png(array):
    file = io.BytesIO()
    Image.fromarray(array).save(file, "PNG")
    return file.getvalue()


def spark_vectors(rows):
    """Sparse and dense by turns."""
    vectors = []
    for i, row in enumerate(rows):
        (indices,) = row.nonzero()
        sparse = {"type": 0, "size": len(row), "indices": indices, "values": row[indices]}
        vectors.append({"type": 1, "values": row} if i % 2 else sparse)
    return pa.array(vectors, SPARK_VECTOR)


@pytest.mark.parametrize(("index", "codec"), [(None, "zstd"), ("id", "gzip")])
def test_columns_from_pandas(reader, tmp_path, index, codec):
    types = ["?", "i1", "u2", "i8", "f2", "f4", "f8"]
    values = floats(len(types)) * 30
    frame = pd.DataFrame({t: abs(values[:, i]).astype(t) for i, t in enumerate(types)})
    frame["i8"] *= -1
    x = frame.to_numpy(np.float32)
    frame.insert(2, "Target", pd.Categorical(LABELS))
    frame.index = pd.Index(np.arange(12) ** 2, name=index)
    frame.to_parquet(tmp_path / "a.parquet", compression=codec, row_group_size=5)
    reader.expect(tmp_path, train=(x[..., None, None], LABELS))


@pytest.mark.parametrize(
    "encode",
    [
        pytest.param(lambda rows: pa.array(rows.tolist()), id="list"),
        pytest.param(lambda rows: pa.array(rows.reshape(-1, 3, 3).tolist()), id="nested"),
        pytest.param(lambda rows: pa.array(list(rows), pa.large_list(pa.uint8())), id="large"),
        pytest.param(lambda rows: pa.array(list(rows), pa.list_(pa.uint8(), 9)), id="fixed"),
        pytest.param(pa.FixedShapeTensorArray.from_numpy_ndarray, id="tensor"),
        pytest.param(lambda rows: spark_vectors(rows.astype(float)), id="spark"),
        pytest.param(lambda rows: [row.tobytes() for row in rows], id="raw"),
        pytest.param(lambda rows: [png(row.reshape(3, 3)) for row in rows], id="png"),
    ],
)
def test_one_column_of_features(reader, tmp_path, encode):
    x = pixels(9) * (pixels(9, seed=1) > 100)
    path = write(tmp_path, name=LABELS.astype(str), features=encode(x), label=LABELS.astype(float))
    reader.expect(path, "--shape", "3x3", train=(x.reshape(-1, 1, 3, 3), LABELS))


def test_images_as_hugging_face_has_them(reader, tmp_path):
    x = pixels(4, 5, 3)
    x[0] = x[0, ..., :1]
    images = [{"bytes": png(image), "path": None} for image in [x[0, ..., 0], *x[1:]]]
    path = write(tmp_path, img=images, fine_label=LABELS, coarse_label=LABELS // 2)
    reader.refuses(path, "'fine_label'", "--label-column")
    reader.expect(path, "--label-column", "fine_label", train=(x.transpose(0, 3, 1, 2), LABELS))


def test_parts_as_spark_leaves_them(reader, tmp_path):
    x = floats(3)
    table = pa.table({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "label": LABELS})
    for i, part in enumerate([table[:0], table[:7], table[7:]]):
        pq.write_table(part, tmp_path / f"part-0000{i}-c000.snappy.parquet")
    (tmp_path / "_SUCCESS").touch()
    reader.expect(tmp_path, train=(x[..., None, None], LABELS))
    pq.write_table(table.select(["b", "a", "c", "label"]), tmp_path / "part-00003.parquet")
    reader.expect(tmp_path, train=(np.tile(x, (2, 1))[..., None, None], np.tile(LABELS, 2)))
    pq.write_table(table.drop_columns("b"), tmp_path / "part-00003.parquet")
    reader.refuses(tmp_path, "part-00003", "'b'")


def but_row_7(usual, odd):
    return [odd if row == 7 else usual for row in range(12)]


@pytest.mark.parametrize(
    ("columns", "causes"),
    [
        ({"a": LABELS, "b": but_row_7(1.0, np.inf)}, ["column 'b', row 7", "inf"]),
        ({"a": but_row_7(b"ab", b"abc")}, ["column 'a', row 7", "3 values"]),
        ({"a": but_row_7(png(pixels(2)), png(pixels(2))[:-20])}, ["row 7", "corrupt PNG"]),
        ({"a": LABELS, "label": but_row_7(1.0, 1.5)}, ["column 'label'", "row 7", "1.5"]),
    ],
)
def test_tables_that_are_refused(reader, tmp_path, columns, causes):
    reader.refuses(write(tmp_path, **({"label": LABELS} | columns)), "data.parquet", *causes)


def test_bad_checksum(reader, tmp_path):
    x = pixels(1000)
    path = write(tmp_path, label=LABELS, image=[row.tobytes() for row in x])
    contents = bytearray(path.read_bytes())
    contents[contents.index(x[8, 500:520].tobytes())] ^= 1
    path.write_bytes(contents)
    reader.refuses(path, "data.parquet", "CRC")


@pytest.mark.parametrize("x", [pixels(2, 5, 6), floats(2, 5, 6)], ids=["bytes", "floats"])
def test_pyarrow_reads_what_podring_writes(reader, tmp_path, x):
    np.savez(tmp_path / "a.npz", x=x, y=LABELS)
    prepared = reader.prepare(tmp_path, "parquet", "--num-partitions", 5)
    parts = sorted((prepared / "train").glob("*.parquet"))
    table = pa.concat_tables(
        pq.ParquetFile(part, page_checksum_verification=True).read() for part in parts
    )
    assert table.column_names == ["label", "features"]
    assert table["label"].to_pylist() == LABELS.tolist()
    read = np.stack(table.to_pandas()["features"])
    np.testing.assert_array_equal(read, x.reshape(12, -1), strict=True)
    reader.expect(prepared, train=(x, LABELS))


def test_the_first_column_comes_after_the_index(reader, tmp_path):
    x = floats(2)
    path = write(tmp_path, id=np.arange(len(x)), kind=LABELS, a=x[:, 0], b=x[:, 1])
    reader.expect(path, "--label-column", "first", train=(x[:, :, None, None], LABELS))


def test_bytes_that_are_no_pixels_are_refused(reader, tmp_path):
    def saved(row):
        np.save(file := io.BytesIO(), row)
        return file.getvalue()

    for encode, cause in [(np.ndarray.tobytes, "several bytes each"), (saved, "NumPy array")]:
        reader.refuses(write(tmp_path, label=LABELS, x=list(map(encode, floats(49)))), cause)
