"""Tells paths from URIs, and copies between paths."""

from urllib.parse import urlsplit

from podring.orca.data.file import get_remote_dir_to_local, get_remote_file_to_local

__all__ = ["get_remote_dir_to_local", "get_remote_file_to_local", "is_local_path"]


def is_local_path(path: str) -> bool:
    return urlsplit(path).scheme in ("", "file")
