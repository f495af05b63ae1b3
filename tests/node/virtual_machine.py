"""A guest under qemu's software emulation, on the test cluster's network."""

import shutil
import socket

from tests.cluster import network
from tests.cluster.tools import PATH, ClusterError, call, wait_until
from tests.node.disk import Disk

ADDRESS = "10.244.0.3"
POD_SUBNET = "10.245.0.0/24"
SHELL_PORT = 23
# Room for two executors and a driver.
CORES = 3


class VirtualMachine:
    def __init__(self, cluster, build, folder):
        for tool in ("qemu-system-x86_64", "mmdebstrap", "mkfs.ext4"):
            if shutil.which(tool, path=PATH) is None:
                raise ClusterError(f"{tool} is missing; install qemu-system-x86 and mmdebstrap")
        self._cluster = cluster
        credentials = cluster.credentials
        credentials.add_server("guest", ADDRESS)
        files = {
            "guest.crt": credentials.certificate("guest"),
            "guest.key": credentials.key("guest"),
        }
        disk = Disk(folder, build, files | {"kubeconfig": cluster.kubeconfig}, POD_SUBNET)

        enter = cluster.sandbox.enter
        network.add_tap("tap0", enter)
        route = ("ip", "route", "add", POD_SUBNET, "via", ADDRESS)
        call(*enter, *route)
        cluster.machine.run(*route, check=True)
        settings = f"ADDRESS={ADDRESS}/{network.SUBNET.prefixlen} PORT={SHELL_PORT}"
        cluster.sandbox.start(
            "qemu",
            *("qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", "max"),
            *("-smp", CORES, "-m", "6G", "-nodefaults", "-no-reboot"),
            *("-display", "none", "-serial", "stdio", "-device", "virtio-rng-pci"),
            *("-kernel", disk.kernel, "-initrd", disk.initramfs),
            *("-append", f"console=ttyS0 quiet panic=-1 mitigations=off {settings}"),
            *("-drive", f"file={disk.file},format=raw,if=virtio,cache=unsafe"),
            *("-nic", "tap,ifname=tap0,script=no,downscript=no,model=virtio-net-pci"),
        )
        cluster.sandbox.wait_until(self._answers, "the guest")

    def run(self, script, seconds=900):
        """Runs it in the guest's shell, expects success and returns all that it printed."""
        with self._cluster.machine.entered():
            shell = socket.create_connection((ADDRESS, SHELL_PORT), timeout=seconds)
        with shell:
            shell.sendall(f'(set -e\n{script}\n) </dev/null 2>&1; echo " $?"; exit\n'.encode())
            output, status = shell.makefile(errors="replace").read().rsplit(" ", 1)
        if int(status) != 0:
            raise ClusterError(f"in the guest, {script}:\n{output[-5000:]}")
        return output

    def become_node(self):
        self.run("/etc/guest/start-node.sh")

        def takes_pods():
            node = self._cluster.api.find("/api/v1/nodes/guest")
            conditions = (
                {c["type"]: c["status"] for c in node["status"]["conditions"]} if node else {}
            )
            return conditions.get("Ready") == "True" and not node["spec"].get("taints")

        try:
            wait_until(takes_pods, "the kubelet", timeout=300)
        except ClusterError as error:
            raise ClusterError(f"{error}\n{self.run('tail -n 30 /var/log/*.log')}") from None

    def _answers(self):
        try:
            return self.run("echo up", seconds=5)
        except OSError:
            return False
