"""Writes staged roots as an OCI image layout.

Layers are not compressed, which takes seconds off every test run; a push compresses them. They
carry no times or owners from this machine, so an unchanged layer is not uploaded again.
"""

import hashlib
import json
import platform
import shutil
import tarfile
from pathlib import Path
from typing import Any

from k8s.image.root import ImageError, Layers

TAG = "latest"
MEDIA_TYPE = "application/vnd.oci.image"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

Json = dict[str, Any]


def read_config(dockerfile: Path) -> Json:
    """The run-time settings in the Dockerfile, so that both ways to build give the same ones."""
    config: Json = {"Env": []}
    for line in dockerfile.read_text().splitlines():
        match line.split(maxsplit=1):
            case ["ENV", assignment]:
                config["Env"].append(assignment)
            case ["USER", user]:
                config["User"] = user
            case ["WORKDIR", folder]:
                config["WorkingDir"] = folder
            case ["ENTRYPOINT", command]:
                config["Entrypoint"] = json.loads(command)
            case [] | ["#", *_] | ["FROM", "scratch"] | ["COPY", ". /"]:
                pass
            case _:
                raise ImageError(f"{dockerfile}: only Docker can build `{line}`")
    return config


def write_layout(layout: Path, stack: dict[str, Layers], config: Json) -> dict[str, int]:
    """Fills `layout` afresh with an image for each tag, which lies on the one before it.

    Returns the size of each in bytes.
    """
    if layout.exists():
        shutil.rmtree(layout)
    (layout / "blobs/sha256").mkdir(parents=True)
    blobs: list[Json] = []
    entries, sizes = [], {}
    for tag, layers in stack.items():
        blobs += [_add_layer(layout, layers.root, paths) for paths in layers.paths]
        annotations = {"org.opencontainers.image.ref.name": tag}
        entries.append(_add_manifest(layout, blobs, config) | {"annotations": annotations})
        sizes[tag] = sum(blob["size"] for blob in blobs)
    (layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": entries}))
    return sizes


def _add_manifest(layout: Path, blobs: list[Json], config: Json) -> Json:
    image = {
        "architecture": ARCHITECTURES[platform.machine()],
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [blob["digest"] for blob in blobs]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{MEDIA_TYPE}.manifest.v1+json",
        "config": _add_json(layout, "config", image),
        "layers": blobs,
    }
    return _add_json(layout, "manifest", manifest)


def _add_layer(layout: Path, root: Path, paths: list[Path]) -> Json:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    file = layout / "unnamed"
    with tarfile.open(file, "w") as archive:
        for path in paths:
            archive.add(root / path, path, recursive=False, filter=anonymous)
    return _file_as_blob(layout, file, "layer.v1.tar")


def _add_json(layout: Path, kind: str, document: Json) -> Json:
    file = layout / "unnamed"
    file.write_text(json.dumps(document))
    return _file_as_blob(layout, file, f"{kind}.v1+json")


def _file_as_blob(layout: Path, file: Path, kind: str) -> Json:
    """Moves the file to where its digest says, and returns its descriptor."""
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    size = file.rename(layout / "blobs/sha256" / digest).stat().st_size
    return {"mediaType": f"{MEDIA_TYPE}.{kind}", "digest": f"sha256:{digest}", "size": size}
