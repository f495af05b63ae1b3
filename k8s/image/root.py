"""Stages the image's root file system: the programs, and only what they need to run."""

import os
import re
import shutil
import ssl
import subprocess
from collections.abc import Iterable
from pathlib import Path

PREFIX = Path("opt/podring")
PROGRAMS = ("bin/podring", "bin/podring-executor")
# Modules are opened at run time, from beside the programs.
PARQUET_MODULE = "lib/libpodring_parquet.so"
TORCH_MODULE = "lib/libpodring_torch.so"
# What the shipped Jobs run before podring, from the file NAME.sh beside this one.
SCRIPTS = ("wait-for-data", "train-nightly")
# A shell, and what those scripts call.
TOOLS = tuple(
    Path("/bin", name) for name in ("sh", "date", "flock", "grep", "ls", "mkdir", "sleep")
)
# libarchive converts the names in an archive through it.
LOCALE = Path("/usr/lib/locale/C.utf8/LC_CTYPE")
# The loader looks here by itself, so what comes from here keeps its path.
SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
# What a library opens from its own folder at run time, which ldd cannot see.
PLUGINS = {
    # MKL picks its kernels by the processor, and the cluster's may differ from this one.
    "libmkl_core.so": r"libmkl_(vml_\w+|def|mc\d*|avx\w*)\.so\.\d+",
    # Host name look-up, before glibc 2.34 took these in.
    "libc.so": r"libnss_(dns|files)\.so\.\d+",
}
SETTINGS = {
    "etc/passwd": "root:x:0:0::/:/bin/sh\npodring:x:65532:65532::/work:/bin/sh\n",
    "etc/group": "root:x:0:\npodring:x:65532:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}


class ImageError(Exception):
    """A failure whose message names the cause and the fix."""


class Layers:
    """A folder that is filled afresh, with what changes most often last."""

    def __init__(self, root: Path) -> None:
        if root.exists():
            shutil.rmtree(root)
        root.mkdir(parents=True)
        self.root = root
        self.paths: list[list[Path]] = []

    def end(self) -> None:
        """Makes a layer of what has been added since the last one."""
        present = {path.relative_to(self.root) for path in self.root.rglob("*")}
        self.paths.append(sorted(present.difference(*self.paths)))


def stage(build: Path, root: Path, *, with_torch: bool) -> Layers:
    essential = [*PROGRAMS, PARQUET_MODULE]
    own = [*essential, TORCH_MODULE] if with_torch else essential
    for name in own:
        if not (build / name).is_file():
            raise ImageError(f"{build / name} is missing; run `make`")
    layers = Layers(root)
    _add_system(root)
    add_libraries(root, [*TOOLS, *(build / name for name in essential)])
    layers.end()
    if with_torch:
        add_libraries(root, [build / TORCH_MODULE])
        layers.end()
    for name in own:
        target = root / PREFIX / name
        copy(build / name, target)
        relocate(target)
    for name in SCRIPTS:
        copy(Path(__file__).with_name(f"{name}.sh"), root / "bin" / name)
    layers.end()
    return layers


def relocate(file: Path) -> None:
    """Unlike a RUNPATH, an RPATH also serves the libraries' own dependencies."""
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", file], check=True)


def _add_system(root: Path) -> None:
    certificates = ssl.get_default_verify_paths().cafile
    if certificates is None:
        raise ImageError("found no CA certificates; name a bundle in SSL_CERT_FILE")
    copy(Path(certificates), root / "etc/ssl/certs/ca-certificates.crt")
    for file in (*TOOLS, LOCALE):
        copy(file, root / file.relative_to("/"))
    for name, text in SETTINGS.items():
        (root / name).write_text(text)
    # Open to all, since a cluster may choose the user.
    for name in ("tmp", "work"):
        (root / name).mkdir()
        (root / name).chmod(0o1777)


def add_libraries(root: Path, programs: list[Path], beneath: Path | None = None) -> None:
    """Leaves out those that the root `beneath` has, on which this one is to lie."""

    def lacks(path: Path) -> bool:
        return not any(os.path.lexists(base / path) for base in (root, beneath) if base)

    linked = _linked_by(programs)
    plugins = {plugin for library in linked for plugin in _plugins_of(library)}
    for library in sorted(linked | plugins | _linked_by(plugins)):
        is_system = str(library).startswith(SYSTEM_FOLDERS)
        folder = library.parent.relative_to("/") if is_system else PREFIX / "lib"
        # One file under all its names, or two copies of OpenMP would load.
        file = folder / library.resolve().name
        if lacks(file):
            copy(library, root / file)
        if lacks(folder / library.name):
            (root / folder).mkdir(parents=True, exist_ok=True)
            (root / folder / library.name).symlink_to(file.name)


def _linked_by(programs: Iterable[Path]) -> set[Path]:
    """Every library that loads with the programs, and the loader."""
    libraries: set[Path] = set()
    for program in programs:
        listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True)
        if missing := re.search(r"(\S+) => not found", listing.stdout):
            raise ImageError(f"{program} needs {missing[1]}, which is missing; run `make`")
        paths = re.findall(r"^\t(?:\S+ => )?(/.*) \(0x\w+\)$", listing.stdout, re.MULTILINE)
        libraries.update(Path(os.path.normpath(path)) for path in paths)
    return libraries


def _plugins_of(library: Path) -> list[Path]:
    pattern = PLUGINS.get(library.name.rstrip(".0123456789"))
    if pattern is None:
        return []
    return [path for path in library.parent.iterdir() if re.fullmatch(pattern, path.name)]


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)
    target.chmod(0o755 if os.access(source, os.X_OK) else 0o644)
