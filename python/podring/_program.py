"""Runs the podring program."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence

from podring._errors import PodringError

VERSION = "0.2.0"
ERROR_LINE = re.compile(r"\S+ error +podring: (.*)")


def find_program() -> str:
    program = shutil.which("podring", path=os.environ.get("PODRING_BIN_DIR"))
    if program is None:
        raise PodringError(
            "found no podring program; unpack podring's tarball or run `make` in its repository, "
            "then put the bin folder on the PATH or name it in PODRING_BIN_DIR"
        )
    return program


def flags(**values: object) -> list[str]:
    """Keywords as flags. None and False are left out, and a list repeats its flag."""
    return [
        "--" + name.replace("_", "-") + ("" if item is True else f"={item}")
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None and item is not False
    ]


def run(
    arguments: Sequence[str], environment: Mapping[str, str], descriptors: Sequence[int] = ()
) -> str:
    """Passes its log on, raises its error, and returns its standard output."""
    errors = []
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        subprocess.Popen(
            [find_program(), *arguments],
            env=environment,
            pass_fds=descriptors,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as process,
    ):
        try:
            for line in process.stderr or ():
                if error := ERROR_LINE.match(line):
                    errors.append(error[1])
                else:
                    print(line, end="", file=sys.stderr, flush=True)
        except BaseException:
            # It has pods to delete first.
            process.terminate()
            process.communicate()
            raise
        if status := process.wait():
            raise PodringError("; ".join(errors) or f"podring ended with status {status}")
        output.seek(0)
        return output.read()
