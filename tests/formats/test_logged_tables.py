"""Tables whose log says which files are live are refused by name, however they are reached."""

import pandas as pd
import pytest

from tests.formats.arrays import Reader

# Each kind's name, the files of its log, and a folder of its data files.
TABLES = {
    "Delta": (["_delta_log/00000000000000000000.json"], "."),
    "Hudi": ([".hoodie/hoodie.properties", ".hoodie_partition_metadata"], "."),
    "Iceberg": (["metadata/v1.metadata.json", "metadata/snap-1.avro"], "data"),
    "Spark stream": (["_spark_metadata/0"], "."),
}
PARTITIONS = [
    ("Delta", ["_delta_log/00000000000000000000.json"], "year=2024/month=1"),
    ("Delta", ["_delta_log/00000000000000000000.json"], "Qx"),  # With column mapping.
    ("Hudi", [".hoodie/hoodie.properties", "eu/fr/.hoodie_partition_metadata.parquet"], "eu/fr"),
    ("Iceberg", ["metadata/00001-5f2c.gz.metadata.json"], "data/0101/day=1"),
    ("Spark stream", ["_spark_metadata/9.compact"], "year=2024"),
]


@pytest.fixture
def reader(bin_dir, tmp_path_factory):
    return Reader(bin_dir, tmp_path_factory.mktemp("prepared"))


def write_table(root, log, folder):
    for name in log:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("{}")
    (root / folder).mkdir(parents=True, exist_ok=True)
    for part in ("overwritten", "live"):
        rows = pd.DataFrame({"a": [0.5, 1.5], "b": [2.5, 3.5], "label": [0, 1]})
        rows.to_parquet(root / folder / f"part-{part}.snappy.parquet")
    return root / folder


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_refused_from_its_root_and_from_above(reader, tmp_path, kind):
    root = tmp_path / "warehouse/train"
    for place in {write_table(root, *TABLES[kind]), root, tmp_path}:
        reader.refuses(place, kind, "write the live rows")


@pytest.mark.parametrize(("kind", "log", "folder"), PARTITIONS)
def test_a_partition_is_refused_even_through_a_link(reader, tmp_path, kind, log, folder):
    partition = write_table(tmp_path / "table", log, folder)
    (tmp_path / "link").symlink_to(partition)
    for place in (partition, tmp_path / "link", tmp_path / "table"):
        reader.refuses(place, kind)


@pytest.mark.parametrize(
    ("log", "folder"), [(["metadata/columns.json"], "data"), (["_spark_metadata/0"], "export")]
)
def test_plain_files_near_such_names_are_read(reader, tmp_path, log, folder):
    assert reader.run("inspect", write_table(tmp_path, log, folder)).returncode == 0
