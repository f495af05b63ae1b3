"""A container's root file system: a writable overlay on its image, with its volumes mounted."""

import shutil

from tests.cluster.tools import call


class Root:
    def __init__(self, folder, image):
        self._folder = folder
        self.path = folder / "merged"
        for name in ("merged", "changes", "work"):
            (folder / name).mkdir(parents=True)
        # From within the folder and by a link, since the options cannot hold every path.
        (folder / "image").symlink_to(image)
        options = "lowerdir=image,upperdir=changes,workdir=work"
        call("mount", "-t", "overlay", "-o", options, "overlay", "merged", cwd=folder)
        for name in ("dev", "proc"):
            self.at(name).mkdir(exist_ok=True)

    def at(self, path):
        """Where a path in the container is outside it."""
        return self.path / path.lstrip("/")

    def mount_volumes(self, mounts, volumes):
        # Outer ones first, so that they do not hide those within them.
        for mount in sorted(mounts, key=lambda mount: mount["mountPath"]):
            volume = volumes[mount["name"]]
            source = volume.path / mount.get("subPath", "")
            if not source.exists():
                source.mkdir(parents=True)
                source.chmod(volume.path.stat().st_mode)
            self.bind(source, mount["mountPath"], volume.read_only or mount.get("readOnly"))

    def bind(self, source, path, read_only=False):
        target = self.at(path)
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.mkdir() if source.is_dir() else target.touch()
        call("mount", "--bind", "-o", "ro" if read_only else "rw", source, target)

    def remove(self):
        call("umount", "--lazy", self.path)
        shutil.rmtree(self._folder)
