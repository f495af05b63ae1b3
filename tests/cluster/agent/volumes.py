"""Turns each of a pod's volumes into a path on this machine."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tests.cluster.agent.errors import MountError


@dataclass
class Volume:
    path: Path
    read_only: bool = False


class Volumes:
    def __init__(self, layout, sources, folder):
        self._layout = layout
        self._sources = sources
        self._folder = folder
        self._fs_group = sources.pod["spec"].get("securityContext", {}).get("fsGroup")

    def prepare(self):
        """The volumes that some container mounts, by name."""
        spec = self._sources.pod["spec"]
        mounted = {
            mount["name"]
            for container in spec["containers"]
            for mount in container.get("volumeMounts", [])
        }
        return {
            volume["name"]: self._prepare(volume["name"], volume)
            for volume in spec.get("volumes", [])
            if volume["name"] in mounted
        }

    def _prepare(self, name, source):
        match source:
            case {"persistentVolumeClaim": claim}:
                bound = self._sources.claimed_volume(claim["claimName"])
                volume = self._prepare(bound["metadata"]["name"], bound["spec"])
                return Volume(volume.path, volume.read_only or claim.get("readOnly", False))
            case {"nfs": nfs}:
                return Volume(self._exported(name, nfs), nfs.get("readOnly", False))
            case {"hostPath": host}:
                return Volume(_host_path(name, Path(host["path"]), host.get("type", "")))
            case {"emptyDir": _}:
                return Volume(self._create_folder(name, 0o777))
            case {"secret": secret}:
                parts = [{"secret": {**secret, "name": secret["secretName"]}}]
                return self._project(name, parts, secret["defaultMode"])
            case {"configMap": details} | {"downwardAPI": details}:
                return self._project(name, [source], details["defaultMode"])
            case {"projected": projected}:
                return self._project(name, projected["sources"], projected["defaultMode"])
        raise MountError(name, "the test agent does not support this kind of volume")

    def _exported(self, name, nfs):
        path = PurePosixPath(nfs["path"])
        for top in (path, *path.parents):
            folder = self._layout.export(nfs["server"], top) / path.relative_to(top)
            if folder.is_dir():
                return folder.resolve()
        raise MountError(
            name,
            "mount failed: exit status 32\nMounting command: mount\n"
            f"Output: mount.nfs: access denied by server while mounting {nfs['server']}:{path}",
        )

    def _create_folder(self, name, mode):
        folder = self._folder / name
        folder.mkdir(parents=True, exist_ok=True)
        if self._fs_group is not None:
            os.chown(folder, 0, self._fs_group)
            mode |= 0o2000
        folder.chmod(mode)
        return folder

    def _project(self, name, parts, default_mode):
        folder = self._create_folder(name, 0o755)
        for part in parts:
            for item, contents in self._files(name, part):
                file = folder / item["path"]
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(contents)
                # Root owns the files, so a strict mode shuts the pod out unless it has an fsGroup.
                group_access = 0 if self._fs_group is None else 0o440
                file.chmod(item.get("mode", default_mode) | group_access)
        return Volume(folder, read_only=True)

    def _files(self, name, part):
        """Pairs of an item, which has a path and perhaps a mode, and its contents."""
        match part:
            case {"serviceAccountToken": item}:
                return [(item, self._sources.token(item["expirationSeconds"]).encode())]
            case {"downwardAPI": {"items": items}}:
                field = self._sources.field
                return [(item, field(item["fieldRef"]["fieldPath"]).encode()) for item in items]
            case {"secret": reference}:
                return self._keys(name, "secret", reference)
            case {"configMap": reference}:
                return self._keys(name, "configmap", reference)
        raise MountError(name, f"the test agent does not support {part}")

    def _keys(self, name, kind, reference):
        data, required = self._sources.data(kind, reference["name"]), not reference.get("optional")
        if data is None and required:
            raise MountError(name, f'{kind} "{reference["name"]}" not found')
        data = data or {}
        items = reference.get("items") or [{"key": key, "path": key} for key in data]
        for item in items:
            if item["key"] not in data and required:
                raise MountError(name, f"references non-existent {kind} key: {item['key']}")
        return [(item, data[item["key"]]) for item in items if item["key"] in data]


def _host_path(name, path, kind):
    if kind in ("", "DirectoryOrCreate") and not path.exists():
        path.mkdir(parents=True)
    is_right, noun = (path.is_file, "file") if "File" in kind else (path.is_dir, "directory")
    if kind and not is_right():
        raise MountError(name, f"hostPath type check failed: {path} is not a {noun}")
    return path
