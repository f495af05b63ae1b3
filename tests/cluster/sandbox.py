"""The network, mount and PID namespaces that hold a whole cluster.

Their first process only reads a pipe from this one. However this one ends, the pipe closes, the
kernel kills all the others, and every link and mount goes with them. Then the cluster's
folder is removed.
"""

import contextlib
import subprocess
from pathlib import Path

import psutil

from tests.cluster import network
from tests.cluster.tools import ROOT, ClusterError, call, environment, wait_until

# With SIGCHLD ignored, the kernel reaps the orphans that the first process inherits.
FIRST_PROCESS = ["env", "--ignore-signal=CHLD", "cat"]
# From outside the namespaces, where no volume is mounted within the folder.
THEN_REMOVE = ["sh", "-c", '"$@"; rm -rf "$0"']
UNSHARE = ["unshare", "--net", "--pid", "--fork", "--mount-proc"]


class Sandbox:
    def __init__(self, folder):
        """Takes over the folder."""
        self.logs = folder / "logs"
        self.logs.mkdir()
        self._services = {}
        self._keeper = subprocess.Popen(
            [*THEN_REMOVE, folder, *UNSHARE, *FIRST_PROCESS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=environment(),
            start_new_session=True,
        )
        with contextlib.suppress(BrokenPipeError):
            self._keeper.stdin.write(b"\n")
        if not self._keeper.stdout.read(1):
            raise ClusterError("cannot create namespaces; in a container, run it with --privileged")
        _unshare, first = psutil.Process(self._keeper.pid).children(recursive=True)
        self._pid = first.pid
        self.enter = ["nsenter", f"--target={first.pid}", "--net", "--mount", "--pid"]

    def path(self, inside):
        """How a path in the sandbox's private mounts is reached from outside."""
        return Path(f"/proc/{self._pid}/root{inside}")

    def mount_memory(self, folder):
        call(*self.enter, "mkdir", "-p", folder)
        call(*self.enter, "mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)

    def create_network(self):
        self.mount_memory(network.NAMESPACES)
        network.create_bridge(self.enter)

    def start(self, name, *command):
        with (self.logs / f"{name}.log").open("ab") as log:
            self._services[name] = subprocess.Popen(
                [*self.enter, "env", f"--chdir={ROOT}", *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(),
                start_new_session=True,
            )

    def process(self, name):
        """The service itself, which nsenter forked."""
        parent = psutil.Process(self._services[name].pid)
        return wait_until(parent.children, f"{name} to start")[0]

    def kill(self, name):
        self.process(name).kill()
        self._services.pop(name).wait()

    def wait_until(self, condition, what):
        """Like tools.wait_until, but fails at once, with its log, if a service has ended."""

        def check():
            for name, service in self._services.items():
                if service.poll() is not None:
                    log = (self.logs / f"{name}.log").read_text()
                    raise ClusterError(f"{name} ended:\n{log[-3000:]}")
            return condition()

        return wait_until(check, what)

    def close(self):
        self._keeper.communicate()
        for service in self._services.values():
            service.wait()
