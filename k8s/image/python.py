"""Stages what the image for a script's driver adds: this Python, PyTorch and podring's package."""

import compileall
import importlib.metadata
import importlib.util
import py_compile
import shutil
import struct
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

from k8s.image.root import PREFIX, ImageError, Layers, add_libraries, copy

SUFFIX = "-python"  # `podring submit` finds the image by it.
PACKAGE = Path(__file__).resolve().parents[2] / "python/podring"
# With all that they require. pip is for images that are built on this one.
DISTRIBUTIONS = ("numpy", "pip", "protobuf", "safetensors", "torch", "torchvision", "tqdm")
# A DataLoader's workers share tensors through it.
PROGRAMS = ("bin/torch_shm_manager",)
UNUSED = ("_test*", "_tkinter*", "config-3*", "ensurepip", "idlelib", "test", "tkinter", "turtle*")


def reference_for(image: str) -> str:
    return image + ("" if ":" in image.rpartition("/")[2] else ":latest") + SUFFIX


def stage(root: Path, beneath: Path) -> Layers:
    """The layers are to lie on the root `beneath`, whose libraries they share."""
    layers = Layers(root)
    home = Path(sys.prefix)
    site = Path(sysconfig.get_path("purelib"))
    if not (home / "conda-meta").is_dir():
        raise ImageError(f"{sys.executable} is not the project's Python; run `make image`")

    def staged(path: Path) -> Path:
        return root / PREFIX / path.relative_to(home)

    programs = [Path(sys.executable).resolve(), *(home / name for name in PROGRAMS)]
    for program in programs:
        copy(program, staged(program))
    for name in ("python", "python3"):
        staged(home / "bin" / name).symlink_to(programs[0].name)

    standard = shutil.ignore_patterns(site.name, "__pycache__", *UNUSED)
    shutil.copytree(site.parent, staged(site.parent), ignore=standard)
    for entry in sorted(set(_installed(DISTRIBUTIONS, site))):
        if entry.is_dir():
            # Headers and tests are much of them. Their links lead to the shared libraries.
            unused = shutil.ignore_patterns("__pycache__", "include", "tests")
            shutil.copytree(entry, staged(entry), symlinks=True, ignore=unused)
        else:
            copy(entry, staged(entry))

    def original(path: Path) -> Path:
        return home / path.relative_to(root / PREFIX)

    for source in list(root.rglob("*.py")):
        _copy_bytecode(original(source), source)
    modules = [original(path) for path in root.rglob("*.so") if original(path).is_file()]
    add_libraries(root, [*programs, *map(Path.resolve, modules)], beneath)
    # Those that are opened by a link's path, and that nothing is linked with.
    for library in {path.resolve() for path in modules if path.is_symlink()}:
        if not (beneath / PREFIX / library.relative_to(home)).exists():
            copy(library, staged(library))
    layers.end()

    package = staged(site) / PACKAGE.name
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    by_hash = py_compile.PycInvalidationMode.CHECKED_HASH
    compileall.compile_dir(package, quiet=1, stripdir=str(root), invalidation_mode=by_hash)
    layers.end()
    return layers


def _installed(names: tuple[str, ...], site: Path) -> Iterator[Path]:
    """The entries of site-packages that belong to the distributions, or to what they require."""
    for name in names:
        distribution = importlib.metadata.distribution(name)
        tops = {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
        yield from (site / top for top in tops if (site / top).exists())
        required = map(Requirement, distribution.requires or ())
        needed = (r.name for r in required if not r.marker or r.marker.evaluate({"extra": ""}))
        yield from _installed(tuple(needed), site)


def _copy_bytecode(source: Path, staged: Path) -> None:
    """Layers keep no times, so bytecode must name its source by hash, as PEP 552 describes.

    Without it each pod would compile PyTorch anew.
    """
    cached = Path(importlib.util.cache_from_source(source))
    if not cached.is_file():
        return
    bytecode, facts = cached.read_bytes(), source.stat()
    magic = importlib.util.MAGIC_NUMBER
    by_time = magic + struct.pack("<3I", 0, int(facts.st_mtime), facts.st_size)
    by_hash = magic + struct.pack("<I", 0b11) + importlib.util.source_hash(source.read_bytes())
    if bytecode.startswith((by_time, by_hash)):
        target = staged.parent / cached.parent.name / cached.name
        target.parent.mkdir(exist_ok=True)
        target.write_bytes(by_hash + bytecode[len(by_hash) :])
