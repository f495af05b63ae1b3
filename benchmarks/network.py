"""Hosts in network namespaces, each on a shaped link to one bridge. It takes root.

The bridge has a namespace too, with no way out. A namespace is held by a process that only reads a
pipe from this one, so nothing is left however this one ends.
"""

import contextlib
import json
import math
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.contenders import Podring
from benchmarks.processes import RunError
from benchmarks.setting import scratch_folder

INTERFACE = "eth0"
BRIDGE = "10.0.0.254"
# A link that has been idle lets this much through at once. Less would lose rate to late timers.
BURST_SECONDS = 0.001
SMALLEST_BURST_BYTES = 8 << 10
QUEUE_BYTES = 16 << 20  # So that nothing is dropped.


class Namespace:
    def __init__(self, stack: contextlib.ExitStack) -> None:
        keeper = stack.enter_context(
            subprocess.Popen(
                ["unshare", "--net", "--mount", "sh", "-c", "echo && exec cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        if not (keeper.stdout and keeper.stdout.readline()):
            raise RunError("cannot create network namespaces; run this as root")
        self.pid = keeper.pid
        self.enter = ["nsenter", f"--target={keeper.pid}", "--net", "--mount", f"--wd={Path.cwd()}"]

    def run(self, *commands: str) -> str:
        script = " && ".join(commands)
        result = subprocess.run([*self.enter, "sh", "-c", script], capture_output=True, text=True)
        if result.returncode != 0:
            raise RunError(f"`{script}` failed; is iproute2 installed?\n{result.stderr}")
        return result.stdout


class Network:
    def __init__(self, hosts: int, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._hub = Namespace(stack)
        self.hosts = [Namespace(stack) for _ in range(hosts)]
        # A local driver listens on 127.0.0.1. Hosts have no loopback, and take that for the hub.
        pass_loopback = "echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet"
        self._hub.run(
            pass_loopback,
            "ip link set lo up",
            "ip link add bridge0 address 02:00:00:00:00:01 type bridge",
            f"ip address add {BRIDGE}/24 dev bridge0",
            "ip link set bridge0 up",
        )
        for index, host in enumerate(self.hosts):
            self._hub.run(
                f"ip link add port{index} type veth peer name {INTERFACE} netns {host.pid}",
                f"ip link set port{index} master bridge0 up",
            )
            host.run(
                pass_loopback,
                f"ip address add {self.address(index)}/24 dev {INTERFACE}",
                f"ip link set {INTERFACE} up",
                f"ip route add 127.0.0.1 via {BRIDGE}",
                "mount -t tmpfs tmpfs /sys/fs/cgroup",  # For `podring` below.
            )

    @classmethod
    @contextlib.contextmanager
    def create(cls, hosts: int) -> Iterator["Network"]:
        with contextlib.ExitStack() as stack:
            yield cls(hosts, stack)

    @staticmethod
    def address(host: int) -> str:
        return f"10.0.0.{host + 1}"

    def shape(self, bits_per_second: float) -> None:
        """Limits what each host sends, headers included."""
        burst = max(SMALLEST_BURST_BYTES, round(bits_per_second / 8 * BURST_SECONDS))
        bucket = f"tbf rate {bits_per_second:.0f}bit burst {burst} limit {QUEUE_BYTES}"
        for host in self.hosts:
            host.run(
                # The shaper would cut a packet above its burst into frames, at the cores' expense.
                f"ip link set {INTERFACE} gso_max_size {min(burst // 2, 1 << 16)}",
                f"tc qdisc replace dev {INTERFACE} root {bucket}",
            )

    def sent_bytes(self, host: int) -> int:
        """As the shaper counts them."""
        shown = self.hosts[host].run(f"tc -json -statistics qdisc show dev {INTERFACE}")
        return int(json.loads(shown)[0]["bytes"])

    def podring(self, bin_dir: Path, executors: int, flags: Sequence[str] = ()) -> Podring:
        """A podring whose executors run as in pods, one on each of the first hosts."""
        cores = sorted(os.sched_getaffinity(0))
        # An executor in a pod learns its share of a core from its cgroup, and spins only on a whole
        # one. In place of its cgroup, a host shows it the share that it really gets.
        quota = 100_000 // math.ceil(executors / len(cores))
        cases = []
        for index, host in enumerate(self.hosts[:executors]):
            host.run(f"echo {quota} 100000 > /sys/fs/cgroup/cpu.max")
            words = ["taskset", "--cpu-list", str(cores[index % len(cores)]), *host.enter]
            words += [str(bin_dir / "podring-executor"), f"--host={self.address(index)}"]
            cases.append(f'{index}) exec {shlex.join(words)} "$@" ;;')

        # The driver starts the `podring-executor` beside it, with `--driver ADDRESS --id N`.
        folder = self._stack.enter_context(scratch_folder())
        (folder / "lib").symlink_to(bin_dir.parent / "lib")
        (folder / "bin").mkdir()
        stand_in = folder / "bin/podring-executor"
        stand_in.write_text(
            "\n".join(["#!/bin/sh", f"case $(($4 % {executors})) in", *cases, "esac"])
        )
        stand_in.chmod(0o700)
        program = Path(shutil.copy(bin_dir / "podring", folder / "bin"))
        flags = ["--transport=grpc", *flags]
        return Podring(program, flags=flags, prefix=self._hub.enter)
