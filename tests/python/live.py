"""Looks into the live session of this process."""

import contextlib
import time

import psutil
import torch

from podring._context import current_context


def driver():
    return psutil.Process(current_context().session._driver.process.pid)


def executors():
    return _children_with("--driver")


def importers():
    return _children_with("import-server")


def _children_with(word):
    def has_it(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return word in " ".join(process.cmdline())

    return list(filter(has_it, driver().children()))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_same(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)
