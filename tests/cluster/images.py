"""Builds podring's images as `make image` does, and unpacks them as a node would."""

import contextlib
import fcntl
import hashlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.cluster.tools import ROOT, call

CACHE = ROOT / "build/test-images"


@contextlib.contextmanager
def unpacked_image(build):
    """A folder with the root/ and config.json of the build's image, kept until either changes.

    Its folder python/ holds the image with Python likewise.
    """
    inputs = [
        *build.glob("bin/podring*"),
        *build.glob("lib/*.so"),
        *(path for path in (ROOT / "k8s/image").iterdir() if path.is_file()),
        *(ROOT / "python").rglob("*.py"),
    ]
    versions = sorted((str(path), path.stat().st_mtime_ns) for path in inputs)
    folder = CACHE / hashlib.sha256(repr(versions).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "config.json").exists():
            _remove_unused()
            with tempfile.TemporaryDirectory(dir=CACHE) as output:
                build_image(build, output)
                unpack(Path(output) / "oci", folder)
        # Keeps other clusters from removing the image.
        in_use = (folder / "config.json").open()
        fcntl.flock(in_use, fcntl.LOCK_SH)
    with in_use:
        yield folder


def build_image(build, output, *flags):
    command = [sys.executable, "-m", "k8s.image", "--build", build, "--output", output]
    return call(*command, *flags, cwd=ROOT)


def unpack(layout, folder):
    def blob(descriptor):
        return layout / "blobs" / descriptor["digest"].replace(":", "/")

    def extract(layers, target):
        (target / "root").mkdir(parents=True, exist_ok=True)
        for layer in layers:
            call("tar", "--extract", "--file", blob(layer), "--directory", target / "root")

    def configure(manifest, target):
        config = json.loads(blob(manifest["config"]).read_text())["config"]
        (target / "config.json").write_text(json.dumps(config))

    entries = json.loads((layout / "index.json").read_text())["manifests"]
    plain, *with_python = (json.loads(blob(entry).read_text()) for entry in entries)
    extract(plain["layers"], folder)
    for manifest in with_python:
        # The layers that the two share are linked, not unpacked again.
        (folder / "python").mkdir(exist_ok=True)
        call("cp", "--archive", "--link", "--force", folder / "root", folder / "python")
        shared = len(plain["layers"])
        assert manifest["layers"][:shared] == plain["layers"]
        extract(manifest["layers"][shared:], folder / "python")
        configure(manifest, folder / "python")
    configure(plain, folder)


def _remove_unused():
    for config in CACHE.glob("*/config.json"):
        with config.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            shutil.rmtree(config.parent)
