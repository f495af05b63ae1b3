"""The questions that the benchmark answers, each with the data and the contenders it needs."""

import contextlib
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data import datasets
from benchmarks.data.comparison import Comparison, Contender
from benchmarks.data.contenders import Pandas, Training, Uncached, as_flags
from benchmarks.data.report import SAME_WEIGHTS, Column, figure, ratio
from benchmarks.processes import run_together

# What `podring data prepare` calls a format, and the folder that it writes it to.
FOLDERS = {"csv": "csv", "tfrecord": "tfr", "packed": "packed", "parquet": "parquet", "npz": "npz"}
PARTITIONS = 5


@dataclass(frozen=True)
class Bench:
    program: Path
    data: Path
    folder: Path  # Empty at first.
    cores: int
    memory_mebibytes: int
    steps: int | None

    def prepare(self, source: Path, output: Path, formats: Sequence[str]) -> None:
        options = {
            "input": source,
            "output": output,
            "format": ",".join(formats),
            "num-partitions": PARTITIONS,
            "num-executors": self.cores,
        }
        command = [str(self.program), "data", "prepare", *as_flags(options)]
        run_together([command], os.environ, self.folder / "log")

    def loading(self, data: Path) -> Training:
        """One executor with all the cores, and next to no training."""
        options = {"data": data, "num-executors": 1, "executor-cores": self.cores, "max-steps": 1}
        return Training(self.program, options)

    def training(
        self, options: Mapping[str, object], variables: Mapping[str, str] | None = None
    ) -> Training:
        """An executor on each core."""
        options = {"num-executors": self.cores, "max-steps": self.steps, **options}
        return Training(self.program, options, variables or {})


@dataclass(frozen=True)
class Part:
    title: str
    set_up: Callable[[Bench], contextlib.AbstractContextManager[list[Comparison]]]
    columns: Sequence[Column]


@contextlib.contextmanager
def csv(bench: Bench) -> Iterator[list[Comparison]]:
    comparisons = []
    for kind, spellings in (("bytes", datasets.AS_BYTES), ("floats", datasets.AS_FLOATS)):
        file = datasets.write_csv(bench.data, bench.folder / f"{kind}.csv", spellings)
        contenders: dict[str, Contender] = {"podring": bench.loading(file)}
        contenders |= {f"pandas, {engine}": Pandas(file, engine) for engine in ("c", "pyarrow")}
        comparisons.append(Comparison(f"{kind}, {file.stat().st_size / 1e6:,.0f} MB", contenders))
    os.sync()
    yield comparisons


@contextlib.contextmanager
def streaming(bench: Bench) -> Iterator[list[Comparison]]:
    once = datasets.pixel_bytes(bench.data)
    copies = math.ceil(10 * bench.memory_mebibytes * 2**20 / once)
    source = datasets.write_copies(bench.data, bench.folder / "idx", copies)
    bench.prepare(source, bench.folder / "prepared", ["packed"])
    data = bench.folder / "prepared/packed/train"
    os.sync()  # Only clean pages can be evicted.

    def within(mebibytes: int) -> Contender:
        options = {"data": data, "epochs": 1, "executor-memory": f"{mebibytes}m"}
        return Uncached(bench.training(options), data)

    limit = bench.memory_mebibytes
    contenders = {"in memory": within(100 * limit), f"within {limit} MiB": within(limit)}
    yield [Comparison(f"packed, {copies * once / 1e6:,.0f} MB", contenders)]


@contextlib.contextmanager
def scaling(bench: Bench) -> Iterator[list[Comparison]]:
    contenders: dict[str, dict[str, Contender]] = {name: {} for name in ("idx", *FOLDERS)}
    for copies in (1, 10):
        size = f"{copies}x"
        source = datasets.write_copies(bench.data, bench.folder / f"idx-{size}", copies)
        bench.prepare(source, bench.folder / size, list(FOLDERS))
        contenders["idx"][size] = bench.loading(source)
        for name, folder in FOLDERS.items():
            contenders[name][size] = bench.loading(bench.folder / size / folder / "train")
    os.sync()
    yield [Comparison(name, sizes) for name, sizes in contenders.items()]


@contextlib.contextmanager
def storage(bench: Bench) -> Iterator[list[Comparison]]:
    # It brings in pyarrow, which would raise the other parts' peak memory. So this part is last.
    from tests.storage.servers import Minio, NfsServer

    local = bench.folder / "export"
    shutil.copytree(bench.data, local / "idx")
    bench.prepare(bench.data, local / "prepared", ["csv"])
    with (
        NfsServer(bench.folder / "nfs", folder=local) as nfs,
        Minio(bench.folder / "minio") as minio,
    ):
        minio.make_bucket("data")
        minio.put_folder("data", local)
        os.sync()
        roots = {"local disk": str(local), "nfs://": nfs.uri, "MinIO": "s3://data"}

        def from_each_root(path: str) -> dict[str, Contender]:
            return {
                name: bench.training({"data": f"{root}/{path}", "epochs": 5}, minio.environment)
                for name, root in roots.items()
            }

        yield [
            Comparison("idx", from_each_root("idx")),
            Comparison(f"csv, {PARTITIONS} parts", from_each_root("prepared/csv/train")),
        ]


LOAD = figure("load, s", "load_seconds", ".2f")
PEAK = figure("peak MB", "peak_megabytes", ",.0f")

PARTS = {
    "csv": Part(
        "Reading one CSV file from the page cache:", csv, [LOAD, ratio("load_seconds"), PEAK]
    ),
    "streaming": Part(
        "An epoch of `lenet` on ten times the memory limit, kept out of the page cache:",
        streaming,
        [
            figure("samples/s", "samples_per_second", ",.0f"),
            ratio("samples_per_second"),
            LOAD,
            PEAK,
            figure("MB from disk", "disk_megabytes", ",.0f"),
            SAME_WEIGHTS,
        ],
    ),
    "scaling": Part(
        "Loading the training split, and ten copies of it, from the page cache:",
        scaling,
        [LOAD, ratio("load_seconds"), PEAK, ratio("peak_megabytes")],
    ),
    "storage": Part(
        "Five epochs of `lenet` from command to exit, with servers on loopback and the same cores:",
        storage,
        [figure("wall, s", "wall_seconds", ".2f"), ratio("wall_seconds"), LOAD, SAME_WEIGHTS],
    ),
}
