"""The copies that Orca's scripts make of their data, for paths on this machine or on a volume."""

import shutil

from podring._errors import local_path as _here


def get_remote_file_to_local(remote_path: str, local_path: str) -> None:
    source, target = _here("remote_path", remote_path), _here("local_path", local_path)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


get_remote_dir_to_local = get_remote_file_to_local
