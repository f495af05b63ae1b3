"""The user's machine: a host on the cluster's network that shares this one's files and PIDs."""

import contextlib
import ctypes
import os
import subprocess
from pathlib import Path

from tests.cluster import network
from tests.cluster.tools import environment

CLONE_NEWNET = 0x40000000


class Machine:
    address = network.MACHINE
    hidden_address = network.MACHINE_HIDDEN

    def __init__(self, sandbox, kubeconfig):
        network.add_host(
            "machine", self.address, hidden_address=self.hidden_address, enter=sandbox.enter
        )
        self.namespace = sandbox.path(f"{network.NAMESPACES}/machine")
        self._kubeconfig = kubeconfig

    def run(self, *command, env=None, **options):
        """subprocess.run there, capturing text.

        KUBECONFIG is the administrator's. `env` adds variables, and a value of None removes one.
        """
        options = {"capture_output": True, "text": True, "timeout": 300, **options}
        return subprocess.run(self._command(command), env=self._environment(env), **options)

    def popen(self, *command, env=None, **options):
        """subprocess.Popen there. The PID is the command's, which ends with the calling thread."""
        options = {"text": True, **options}
        return subprocess.Popen(self._command(command), env=self._environment(env), **options)

    @contextlib.contextmanager
    def entered(self):
        """Moves this thread there. A socket made meanwhile, such as a mock server's, stays."""
        with Path("/proc/thread-self/ns/net").open() as home, self.namespace.open() as there:
            _set_network(there)
            try:
                yield
            finally:
                _set_network(home)

    def _command(self, command):
        enter = ["nsenter", f"--net={self.namespace}", "setpriv", "--pdeathsig=KILL", "--"]
        return [*enter, *map(str, command)]

    def _environment(self, changes):
        variables = {
            **environment(),
            "KUBECONFIG": self._kubeconfig,
            "KUBECACHEDIR": self._kubeconfig.with_name("kubectl-cache"),
            **(changes or {}),
        }
        return {name: str(value) for name, value in variables.items() if value is not None}


def _set_network(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
