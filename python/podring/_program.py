"""Finds the podring program."""

import os
import shutil

from podring._errors import PodringError

VERSION = "0.2.0"


def find_program() -> str:
    program = shutil.which("podring", path=os.environ.get("PODRING_BIN_DIR"))
    if program is None:
        raise PodringError(
            "found no podring program; unpack podring's tarball or run `make` in its repository, "
            "then put the bin folder on the PATH or name it in PODRING_BIN_DIR"
        )
    return program
