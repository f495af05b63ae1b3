"""Compiles each C++ source by itself: python scripts/check_includes.py BUILD_FOLDER

The build joins a library's sources into one, where a file can use what its neighbour includes.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Most of the time goes to these. The first that a source includes anyway is precompiled for it.
HEAVY = ("proto/control.pb.h", "proto/job.pb.h", "proto/schema.pb.h", "absl/status/statusor.h")


def commands(build: Path) -> Iterator[list[str]]:
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if "/Unity/" not in entry["file"]:
            continue
        words = shlex.split(entry["command"])
        # The first source has no neighbour before it.
        for source in re.findall(r'#include "(.+)"', Path(entry["file"]).read_text())[1:]:
            yield [*words[: words.index("-o")], "-O0", "-w", source]


def precompile(compiler: list[str], header: str, folder: Path) -> Path:
    wrapper = folder / header.replace("/", "_")
    wrapper.write_text(f'#include "{header}"\n')
    subprocess.run([*compiler, "-x", "c++-header", wrapper, "-o", f"{wrapper}.gch"], check=True)
    return wrapper


def compiles(command: list[str], precompiled: dict[str, Path]) -> bool:
    included = subprocess.run([*command, "-M"], capture_output=True, text=True).stdout
    usable = [f"-include{path}" for header, path in precompiled.items() if header in included]
    return subprocess.run([*command, *usable[:1], "-fsyntax-only"]).returncode == 0


def main() -> None:
    every = list(commands(Path(sys.argv[1])))
    compiler = next(command for command in every if command[-1].endswith("/dataset.cc"))[:-1]
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        paths = pool.map(lambda header: precompile(compiler, header, Path(folder)), HEAVY)
        precompiled = dict(zip(HEAVY, paths, strict=True))
        results = pool.map(lambda command: compiles(command, precompiled), every)
        failed = [command[-1] for command, fine in zip(every, results, strict=True) if not fine]
    if failed:
        sys.exit(f"these do not compile alone, so add what they use: {' '.join(failed)}")


if __name__ == "__main__":
    main()
