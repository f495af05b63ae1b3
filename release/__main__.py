"""Builds a relocatable tarball of the programs and the C++ API, and the Python package's wheel."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from k8s.image.root import ImageError
from release import tarball


def build_wheel(output: Path) -> None:
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--disable-pip-version-check"]
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", *offline]
    subprocess.run([*command, "--wheel-dir", str(output), "."], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m release", description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="CMake's folder")
    parser.add_argument("--output", type=Path, default=Path("build/dist"), help="gets both files")
    arguments = parser.parse_args()
    # Other users must be able to read what this one writes.
    os.umask(0o022)
    arguments.output.mkdir(parents=True, exist_ok=True)
    tarball.build(arguments.build, arguments.output)
    build_wheel(arguments.output)
    for file in sorted(arguments.output.glob("podring-*")):
        print(f"{file}: {file.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    try:
        main()
    except (ImageError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
