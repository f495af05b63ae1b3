"""The copies that Orca's scripts make of their files, for paths on this machine or on a volume.

As in Orca, `over_write` concerns only HDFS: a copy between paths always replaces its target.
"""

import shutil
from pathlib import Path

from podring._errors import local_path as _here

__all__ = ["get_remote_dir_to_local", "get_remote_file_to_local", "put_local_file_to_remote"]


def get_remote_file_to_local(remote_path: str, local_path: str, over_write: bool = False) -> int:
    _copy(_here("remote_path", remote_path), _here("local_path", local_path))
    return 0


def get_remote_dir_to_local(remote_dir: str, local_dir: str, over_write: bool = False) -> int:
    _copy(_here("remote_dir", remote_dir), _here("local_dir", local_dir))
    return 0


def put_local_file_to_remote(
    local_path: str, remote_path: str, filemode: int | None = None, over_write: bool = False
) -> int:
    copy = _copy(_here("local_path", local_path), _here("remote_path", remote_path))
    if filemode:
        copy.chmod(filemode)
    return 0


def _copy(source: Path, target: Path) -> Path:
    if source.is_dir():
        return Path(shutil.copytree(source, target, dirs_exist_ok=True))
    return Path(shutil.copy(source, target))
