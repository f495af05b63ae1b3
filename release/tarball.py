"""The image's programs with all their libraries but glibc, the C++ API, the chart and manifests."""

import json
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from k8s.image import root

ENVIRONMENT = Path(sys.prefix)


def build(build_folder: Path, output: Path) -> None:
    version = subprocess.check_output(
        [build_folder / "bin/podring", "--version"], text=True
    ).split()[1]
    name = f"podring-{version}-linux-{platform.machine()}"
    with tempfile.TemporaryDirectory(dir=output) as scratch:
        staged = Path(scratch, "root")
        prefix = staged / root.PREFIX
        root.stage(build_folder, staged, with_torch=True)
        _add_api(build_folder, staged)
        _add_licences(prefix)
        shutil.copytree("docs", prefix / "share/doc/podring")
        for folder in ("chart", "manifests"):
            shutil.copytree(Path("k8s", folder), prefix / "share/podring" / folder)
        archive = Path(scratch, f"{name}.tar.gz")
        with tarfile.open(archive, "w:gz", compresslevel=3) as tar:
            tar.add(prefix, name, filter=_without_owner)
        archive.replace(output / archive.name)


def _add_api(build_folder: Path, staged: Path) -> None:
    prefix = staged / root.PREFIX
    install = ["--install", build_folder, "--prefix", prefix, "--component", "development"]
    subprocess.run([ENVIRONMENT / "bin/cmake", *map(str, install)], check=True, capture_output=True)
    root.relocate((prefix / "lib/libpodring.so").resolve())
    for folder in ("include/absl", "lib/cmake/absl"):
        shutil.copytree(ENVIRONMENT / folder, prefix / folder)
    # Its CMake package insists on all of them, even those that only tests link.
    for library in ENVIRONMENT.glob("lib/libabsl_*"):
        target = prefix / "lib" / library.name
        target.unlink(missing_ok=True)
        shutil.copy2(library, target, follow_symlinks=False)


def _add_licences(prefix: Path) -> None:
    """Lists the package that each library is from, with the texts that the package came with."""
    bundled = {f"lib/{library.name}" for library in (prefix / "lib").iterdir()}
    folder = prefix / "share/licenses"
    folder.mkdir(parents=True)
    lines = []
    for record in sorted(ENVIRONMENT.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if bundled.isdisjoint(package["files"]):
            continue
        lines.append(f"{package['name']} {package['version']}: {package.get('license')}\n")
        texts = Path(package["extracted_package_dir"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / package["name"])
    (folder / "packages.txt").write_text("".join(lines))


def _without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry
