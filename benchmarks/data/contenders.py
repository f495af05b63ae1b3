"""How podring and pandas are launched, and where each one's figures are read."""

import contextlib
import hashlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.data.comparison import Contender, Measurement
from benchmarks.processes import run_together

EVICTION_SECONDS = 0.5


def as_flags(options: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items() if value is not None]


@dataclass(frozen=True)
class Training:
    """`podring train` of `lenet`."""

    program: Path
    options: Mapping[str, object]
    variables: Mapping[str, str] = field(default_factory=dict)

    def measure(self, scratch: Path) -> Measurement:
        output = scratch / "output"
        flags = as_flags({"model": "lenet", "output": output, **self.options})
        command = [str(self.program), "train", *flags]
        usage = run_together([command], {**os.environ, **self.variables}, scratch / "log")
        wall_seconds = time.time() - usage.launch_unix_seconds
        summary = json.loads((output / "summary.json").read_text())
        figures = {
            "wall_seconds": wall_seconds,
            "load_seconds": summary["load_seconds"],
            "samples_per_second": summary["samples_per_second"],
            "peak_megabytes": usage.peak_megabytes,
            "disk_megabytes": usage.disk_megabytes,
        }
        model = (output / "model.safetensors").read_bytes()
        return Measurement(figures, hashlib.sha256(model).hexdigest())


@dataclass(frozen=True)
class Pandas:
    """`pandas.read_csv`, without the time that Python takes to start and to import."""

    file: Path
    engine: str

    def measure(self, scratch: Path) -> Measurement:
        script = Path(__file__).with_name("pandas_reader.py")
        result = scratch / "seconds"
        command = [sys.executable, "-P", str(script), self.engine, str(self.file), str(result)]
        usage = run_together([command], os.environ, scratch / "log")
        return Measurement(
            {"load_seconds": float(result.read_text()), "peak_megabytes": usage.peak_megabytes}
        )


@dataclass(frozen=True)
class Uncached:
    """Runs a contender while a folder is kept out of the page cache, as a pod's limit would."""

    contender: Contender
    folder: Path

    def measure(self, scratch: Path) -> Measurement:
        with self._evicting():
            return self.contender.measure(scratch)

    @contextlib.contextmanager
    def _evicting(self) -> Iterator[None]:
        done = threading.Event()

        def repeat() -> None:
            while not done.wait(EVICTION_SECONDS):
                self._evict()

        self._evict()
        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _evict(self) -> None:
        for path in self.folder.iterdir():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
