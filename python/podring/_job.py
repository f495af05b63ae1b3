"""One podring command, with the files that it reads and writes."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from podring._errors import PodringError
from podring._launch import Launch
from podring._program import flags, run

MOST_SENT_BYTES = 255 << 20  # Just under the limit of --archives.


class Job(contextlib.ExitStack[None]):
    """Its files go when its `with` ends."""

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self._launch = launch
        self._archives: list[str] = []
        self._room = MOST_SENT_BYTES
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="podring-")))

    def deliver(self, data: Path) -> str:
        """Makes a folder readable for the executors, and returns the path that it has for them."""
        if not self._launch.on_kubernetes:
            return str(data)
        settings = self._launch.settings
        mounts = [Path(mount) for mount in settings["mounts"]]
        upload = Path(settings["upload_path"])
        if _is_writable(upload) and any(upload.is_relative_to(mount) for mount in mounts):
            return self._share(data, upload)
        size = sum(file.stat().st_size for file in data.iterdir())
        if size <= self._room:
            self._room -= size
            name = f"podring-data-{len(self._archives)}"
            archive = shutil.make_archive(str(self.folder / name), "tar", data)
            self._archives.append(f"{archive}#{name}")
            return name
        # Last, because a folder here need not be the volume that has its path in the pods.
        if mount := next(filter(_is_writable, mounts), None):
            return self._share(data, mount)
        raise PodringError(
            f"the data has {size >> 20} MiB, and only {MOST_SENT_BYTES >> 20} MiB in all can be "
            "sent to executors; set spark.kubernetes.file.upload.path to a folder on their volume "
            "that is mounted here too, or give the data as a URI"
        )

    def run(self, command: str, **options: object) -> None:
        run([command, *flags(**options, archives=self._archives)], self._launch.environment())

    def _share(self, data: Path, parent: Path) -> str:
        shared = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="podring-upload-", dir=parent))
        )
        # The executors are another user.
        shared.chmod(0o755)
        for file in data.iterdir():
            shutil.copyfile(file, shared / file.name).chmod(0o644)
        return str(shared)


def _is_writable(folder: Path) -> bool:
    return folder.is_dir() and os.access(folder, os.W_OK)
