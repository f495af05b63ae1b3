"""Runs a contender's processes without competing with them for a core."""

import os
import shlex
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


class RunError(Exception):
    """A contender failed, or did other work than it was given."""


@dataclass(frozen=True)
class Usage:
    launch_unix_seconds: float
    seconds: float  # Until the last has exited.
    peak_megabytes: float
    disk_megabytes: float  # Read by all processes, and not from the page cache.


def run_together(
    commands: Sequence[Sequence[str]], environment: Mapping[str, str], log: Path
) -> Usage:
    """Starts the commands and sleeps in the kernel until all have exited or one has failed.

    The peak is the kernel's high-water mark for the largest of these processes and of the children
    they reaped, so nothing has to be sampled. A child's mark starts at its parent's, which is one
    reason why the measuring process never imports PyTorch.
    """
    to_log = [
        (os.POSIX_SPAWN_OPEN, 1, str(log), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    running: dict[int, Sequence[str]] = {}
    peak_kibibytes = disk_blocks = 0
    launch = time.time()
    try:
        for command in commands:
            pid = os.posix_spawnp(command[0], list(command), environment, file_actions=to_log)
            running[pid] = command
        while running:
            pid, status, usage = os.wait4(-1, 0)
            if pid not in running:
                continue  # An idle peer has died, which shows when it is next asked.
            command = running.pop(pid)
            if code := os.waitstatus_to_exitcode(status):
                raise RunError(f"{shlex.join(command)} exited with {code}:\n{log.read_text()}")
            peak_kibibytes = max(peak_kibibytes, usage.ru_maxrss)
            disk_blocks += usage.ru_inblock
    finally:
        for pid in running:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    return Usage(launch, time.time() - launch, peak_kibibytes * 1024 / 1e6, disk_blocks * 512 / 1e6)
