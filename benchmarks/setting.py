"""What the benchmarks' command lines have in common."""

import argparse
import contextlib
import gzip
import os
import platform
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from benchmarks.processes import RunError

T = TypeVar("T")
ROOT = Path(__file__).resolve().parent.parent


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def duration(text: str) -> float:
    if not 0 < float(text) <= 3600:
        raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most 3600")
    return float(text)


def _bin_dir(text: str) -> Path:
    if not Path(text, "podring").is_file():
        raise argparse.ArgumentTypeError(f"{text} has no podring; run `make` or pass --bin-dir")
    return Path(text).resolve()


def instrument(bin_dir: Path, name: str) -> Path:
    """One of the programs of benchmarks/exchange."""
    if not (bin_dir / name).is_file():
        raise RunError(f"{bin_dir} has no {name}; run `make instruments`")
    return bin_dir / name


def _idx_folder(text: str) -> Path:
    if not any(Path(text).glob("train-images-idx3-ubyte*")):
        raise argparse.ArgumentTypeError(f"{text} has no train-images-idx3-ubyte, gzipped or not")
    return Path(text).resolve()


def new_parser(module: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    default = str(ROOT / "build/bin")
    parser.add_argument("--bin-dir", type=_bin_dir, default=default, help="where podring is")
    return parser


def add_data(parser: argparse.ArgumentParser) -> None:
    about = "a folder of IDX files under MNIST's names"
    parser.add_argument("--data", type=_idx_folder, required=True, help=about)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")


def add_variants(parser: argparse.ArgumentParser) -> None:
    about = "also run podring with these flags, as in --variant='--engine torch'; may be repeated"
    parser.add_argument(
        "--variant", type=shlex.split, action="append", default=[], metavar="FLAGS", help=about
    )


def cpu_name() -> str:
    """A virtual machine may give every generation one name, so the family and width follow it."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    if "cpu family" not in facts:
        return platform.machine()
    width = "AVX-512" if "avx512f" in facts["flags"].split() else "no AVX-512"
    return f"{facts['model name']} (family {facts['cpu family']}, {width})"


def confine_to_cores(most: int) -> int:
    """Confines this process and all that it starts, and returns how many cores they have."""
    cores = sorted(os.sched_getaffinity(0))[:most]
    os.sched_setaffinity(0, cores)
    return len(cores)


def in_turn(contenders: Sequence[T], round_index: int) -> Sequence[T]:
    """The order alternates, so that none always runs on the machine that another has warmed."""
    return contenders[::-1] if round_index % 2 else contenders


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="podring-benchmark-") as name:
        yield Path(name)


@contextlib.contextmanager
def exit_on_failure() -> Iterator[None]:
    """Also on SIGTERM, which would otherwise leave a busy contender running."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    try:
        yield
    except RunError as error:
        sys.exit(str(error))


def note(text: str) -> None:
    print(text, file=sys.stderr)


def unpack(data: Path, folder: Path, *splits: str) -> Path:
    """Copies those splits' IDX files into a new `folder`, without their gzip."""
    folder.mkdir()
    for split in splits:
        for file in data.glob(f"{split}-*-ubyte*"):
            contents = file.read_bytes()
            (folder / file.stem).write_bytes(gzip.decompress(contents) if file.suffix else contents)
    return folder
