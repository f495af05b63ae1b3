"""The programs that the cluster is made of, and waiting for them."""

import os
import shutil
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATH = os.pathsep.join(
    [f"{ROOT}/.env-cluster/bin", f"{ROOT}/.env/bin", os.environ["PATH"], "/usr/sbin", "/sbin"]
)
FIXES = {
    "run `make cluster-environment`": (
        "etcd kube-apiserver kube-scheduler kube-controller-manager kubectl helm "
        "bwrap patchelf skopeo"
    ),
    "run `make`": "openssl",
    "install iproute2": "ip",
    "install util-linux and mount": "unshare nsenter setpriv mount umount",
}


class ClusterError(Exception):
    pass


def check_machine():
    if os.geteuid() != 0:
        raise ClusterError("the test cluster needs root, to run pods as other users; use sudo")
    for fix, names in FIXES.items():
        for name in names.split():
            if shutil.which(name, path=PATH) is None:
                raise ClusterError(f"the test cluster needs {name}; {fix}")


def environment():
    """This process's environment with the tools, and without ways to other clusters or hosts."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith("KUBE")
    }
    return {**kept, "PATH": PATH}


def call(*command, **options):
    """Runs a command that must succeed, and returns its standard output."""
    words = [str(word) for word in command]
    result = subprocess.run(words, env=environment(), capture_output=True, text=True, **options)
    if result.returncode != 0:
        raise ClusterError(f"{' '.join(words)}: {result.stderr.strip()}")
    return result.stdout


def wait_until(condition, what, timeout=120):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise ClusterError(f"waited {timeout} s for {what}")
        time.sleep(0.1)
    return value
