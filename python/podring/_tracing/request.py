"""Runs one job for driver/job/importer.cc, in a process of its own."""

from __future__ import annotations

import atexit
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from .errors import describe
from .graph import Json


def answer_request(work: Callable[[Json], None], hint_for: Callable[[BaseException], str]) -> None:
    """The only argument is the path of the request. It does not return."""
    os.environ["KERAS_BACKEND"] = "torch"
    request = json.loads(Path(sys.argv[1]).read_text())
    try:
        work(request)
    except (Exception, SystemExit) as error:
        Path(request["fault"]).write_text(describe(error) + hint_for(error))
        sys.exit(2)
    # Unloading torch takes most of a second.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
