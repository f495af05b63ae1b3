"""The cluster that `make cluster` runs, beside the one that the other tests share."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.cluster.tools import ROOT, call, wait_until


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_cluster_works_as_printed_and_leaves_nothing(bin_dir, ending):
    command = [sys.executable, "-m", "tests.cluster"]
    environment = {**os.environ, "PODRING_BIN_DIR": str(bin_dir)}
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True
    ) as cluster:
        try:
            enter = Path(next(line for line in cluster.stdout if "/enter" in line).strip())
            run = ["run", "a", "--image=podring:latest", "--restart=Never", "--command"]
            call(enter, "kubectl", *run, "--", "sh", "-c", "read line </dev/ptmx")
            call(enter, "kubectl", "wait", "--for=condition=Ready", "pod/a")
            processes = psutil.Process(cluster.pid).children(recursive=True)
            assert {"etcd", "sh"} <= {process.name() for process in processes}
        finally:
            cluster.send_signal(ending)
    wait_until(lambda: not any(map(is_alive, processes)), "the cluster's processes to end")
    assert not enter.parent.exists()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
