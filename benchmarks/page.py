"""Measures the tables of docs/benchmarks.md afresh, each by the command that stands above it."""

import argparse
import re
import shlex
import subprocess
import time
from pathlib import Path

from benchmarks import setting
from benchmarks.processes import RunError

BLOCK = re.compile(
    r"^```sh\n(?P<command>[^\n]+)\n```\n\n<!-- measured: (?P<name>[\w-]+) -->\n"
    r"(?P<figures>.*?)^<!-- end -->$",
    re.MULTILINE | re.DOTALL,
)


def blocks(page: str) -> dict[str, re.Match[str]]:
    return {block["name"]: block for block in BLOCK.finditer(page)}


def measure(command: str) -> str:
    """A benchmark's report opens with the CPU. Whatever comes before that is the build's."""
    words = shlex.split(command)
    result = subprocess.run(words, cwd=setting.ROOT, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise RunError(f"`{command}` exited with {result.returncode}:\n{result.stdout}")
    _, cpu, report = result.stdout.partition(setting.cpu_name())
    if not cpu:
        raise RunError(f"`{command}` did not name its CPU:\n{result.stdout}")
    return cpu + report


def refresh(file: Path, name: str) -> None:
    figures = measure(blocks(file.read_text())[name]["command"])
    page = file.read_text()  # It may have been edited meanwhile.
    begin, end = blocks(page)[name].span("figures")
    file.write_text(f"{page[:begin]}{figures.strip()}\n\n{page[end:]}")


def main() -> None:
    file = setting.ROOT / "docs/benchmarks.md"
    known = list(blocks(file.read_text()))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=known, default=known, help="default: all")
    failed = []
    for name in parser.parse_args().tables:
        start = time.monotonic()
        try:
            refresh(file, name)
            setting.note(f"measured {name} in {(time.monotonic() - start) / 60:.1f} minutes")
        except RunError as error:
            setting.note(str(error))
            failed.append(name)
    if failed:
        raise SystemExit(f"these tables keep their old figures: {' '.join(failed)}")


if __name__ == "__main__":
    main()
