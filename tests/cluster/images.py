"""Builds podring's image as `make image` does, and unpacks it as a node would."""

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
    """A folder with the root/ and config.json of the build's image, kept until either changes."""
    inputs = [
        *build.glob("bin/podring*"),
        *build.glob("lib/*.so"),
        *(path for path in (ROOT / "k8s/image").iterdir() if path.is_file()),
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

    (entry,) = json.loads((layout / "index.json").read_text())["manifests"]
    manifest = json.loads(blob(entry).read_text())
    root = folder / "root"
    root.mkdir(parents=True, exist_ok=True)
    for layer in manifest["layers"]:
        call("tar", "--extract", "--file", blob(layer), "--directory", root)
    config = json.loads(blob(manifest["config"]).read_text())["config"]
    (folder / "config.json").write_text(json.dumps(config))


def _remove_unused():
    for config in CACHE.glob("*/config.json"):
        with config.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            shutil.rmtree(config.parent)
