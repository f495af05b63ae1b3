"""Runs the test cluster until Ctrl-C, for a person to try. `make cluster` runs this."""

import os
import shlex
import signal
import sys
from pathlib import Path

from tests.cluster.cluster import NFS_PATH, NFS_SERVER, running_cluster
from tests.cluster.tools import ROOT, ClusterError

SHELL_SCRIPT = """\
#!/bin/sh
export KUBECONFIG={kubeconfig} PATH={path}:"$PATH"
[ $# -gt 0 ] || set -- "${{SHELL:-sh}}"
exec nsenter --net={network} "$@"
"""
WELCOME = """\
The cluster is running at {cluster.server}, on a network of its own with no way out.
In another terminal, as root, open a shell on that network (or put a command after this):

  {enter}

There, kubectl and podring are on the PATH and KUBECONFIG is set:

  kubectl get nodes
  podring train --master k8s --image podring:latest ...

  Image       podring:latest
  NFS export  {nfs}, kept in {export}
  Logs        {cluster.logs}

Ctrl-C stops the cluster and removes all of it."""


def main():
    bin_dir = Path(os.environ.get("PODRING_BIN_DIR", ROOT / "build/bin")).resolve()
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    with running_cluster(bin_dir.parent) as cluster:
        enter = cluster.logs.with_name("enter")
        enter.write_text(
            SHELL_SCRIPT.format(
                kubeconfig=shlex.quote(str(cluster.kubeconfig)),
                path=shlex.quote(f"{bin_dir}:{ROOT}/.env-cluster/bin"),
                network=cluster.machine.namespace,
            )
        )
        enter.chmod(0o700)
        nfs, export = f"{NFS_SERVER}:{NFS_PATH}", cluster.export()
        print(WELCOME.format(cluster=cluster, enter=enter, nfs=nfs, export=export), flush=True)
        signal.pause()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        print("\nThe cluster is gone.")
    except ClusterError as error:
        sys.exit(f"error: {error}")
