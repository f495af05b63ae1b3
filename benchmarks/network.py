"""Hosts in network namespaces, each on a link to one switch. It takes root.

A hub for the driver is on the switch too, and nothing has a way out. A namespace and the switch are
held by processes that read a pipe from this one, so nothing is left however this one ends.
"""

import contextlib
import json
import math
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contenders import Podring
from benchmarks.processes import RunError
from benchmarks.setting import instrument, scratch_folder

INTERFACE = "eth0"
HUB_ADDRESS = "10.0.0.254"
MOST_HOSTS = 253
# A link that has been idle lets this much through at once. Less would lose rate to late timers.
BURST_SECONDS = 0.001
SMALLEST_BURST_BYTES = 8 << 10
# So that nothing is dropped.
QUEUE_BYTES = 16 << 20
QUEUE_PACKETS = 10_000


@dataclass(frozen=True)
class Link:
    bits_per_second: float  # Each way, headers included.
    delay_seconds: float = 0  # From one host to another.


def _hold(stack: contextlib.ExitStack, command: Sequence[str], failure: str) -> int:
    """Starts a process that prints a line when it is ready, and returns its id."""
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    stack.enter_context(process)
    if not (process.stdout and process.stdout.readline()):
        raise RunError(failure)
    return process.pid


class Namespace:
    def __init__(self, address: str, stack: contextlib.ExitStack) -> None:
        self.address = address
        keeper = ["unshare", "--net", "--mount", "sh", "-c", "echo && exec cat"]
        self.pid = _hold(stack, keeper, "cannot create network namespaces; run this as root")
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", f"--wd={Path.cwd()}"]

    def run(self, *commands: str) -> str:
        script = " && ".join(commands)
        result = subprocess.run([*self.enter, "sh", "-c", script], capture_output=True, text=True)
        if result.returncode != 0:
            raise RunError(f"`{script}` failed; is iproute2 installed?\n{result.stderr}")
        return result.stdout

    def plug_in(self) -> None:
        self.run(
            "echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet",
            "echo reno > /proc/sys/net/ipv4/tcp_congestion_control",  # BBR would pace each burst.
            f"ip address add {self.address}/24 dev {INTERFACE}",
            f"ip link set {INTERFACE} txqueuelen {QUEUE_PACKETS} up",
        )

    def limit_sending(self, bits_per_second: float) -> None:
        burst = max(SMALLEST_BURST_BYTES, round(bits_per_second / 8 * BURST_SECONDS))
        bucket = f"tbf rate {bits_per_second:.0f}bit burst {burst} limit {QUEUE_BYTES}"
        self.run(
            # The shaper would cut a packet above its burst into frames, at the cores' expense.
            f"ip link set {INTERFACE} gso_max_size {min(burst // 2, 1 << 16)}",
            f"tc qdisc replace dev {INTERFACE} root {bucket}",
        )

    def sent_bytes(self) -> int:
        """As the shaper counts them."""
        shown = self.run(f"tc -json -statistics qdisc show dev {INTERFACE}")
        return int(json.loads(shown)[0]["bytes"])


class Network:
    """A token bucket limits what a host sends. The switch delays and limits what it receives."""

    def __init__(self, hosts: int, link: Link, bin_dir: Path, stack: contextlib.ExitStack) -> None:
        self._bin_dir = bin_dir
        self._stack = stack
        self.hub = Namespace(HUB_ADDRESS, stack)
        self.hosts = [Namespace(f"10.0.0.{index + 1}", stack) for index in range(hosts)]
        switch = [instrument(bin_dir, "delay_switch"), round(1e9 * link.delay_seconds)]
        switch += [link.bits_per_second, *(space.pid for space in [self.hub, *self.hosts])]
        _hold(stack, list(map(str, switch)), "cannot start the switch; it needs /dev/net/tun")

        self.hub.plug_in()
        self.hub.run("ip link set lo up")
        for host in self.hosts:
            host.plug_in()
            host.limit_sending(link.bits_per_second)
            host.run(
                # A driver or mpirun listens on 127.0.0.1. With no loopback here, that is the hub.
                f"ip route add 127.0.0.1 dev {INTERFACE}",
                "mount -t tmpfs tmpfs /sys/fs/cgroup",  # For `podring` below.
            )

    @classmethod
    @contextlib.contextmanager
    def create(cls, hosts: int, link: Link, bin_dir: Path) -> Iterator["Network"]:
        with contextlib.ExitStack() as stack:
            yield cls(hosts, link, bin_dir, stack)

    def podring(self, flags: Sequence[str] = ()) -> Podring:
        """A podring whose executors run as in pods, one on each host."""
        cores = sorted(os.sched_getaffinity(0))
        # An executor in a pod learns its share of a core from its cgroup, and spins only on a whole
        # one. In place of its cgroup, a host shows it the share that it really gets.
        quota = 100_000 // math.ceil(len(self.hosts) / len(cores))
        cases = []
        for index, host in enumerate(self.hosts):
            host.run(f"echo {quota} 100000 > /sys/fs/cgroup/cpu.max")
            words = ["taskset", "--cpu-list", str(cores[index % len(cores)]), *host.enter]
            words += [str(self._bin_dir / "podring-executor"), f"--host={host.address}"]
            cases.append(f'{index}) exec {shlex.join(words)} "$@" ;;')

        # The driver starts the `podring-executor` beside it, with `--driver ADDRESS --id N`.
        folder = self._stack.enter_context(scratch_folder())
        (folder / "lib").symlink_to(self._bin_dir.parent / "lib")
        (folder / "bin").mkdir()
        stand_in = folder / "bin/podring-executor"
        stand_in.write_text(
            "\n".join(["#!/bin/sh", f"case $(($4 % {len(self.hosts)})) in", *cases, "esac"])
        )
        stand_in.chmod(0o700)
        program = Path(shutil.copy(self._bin_dir / "podring", folder / "bin"))
        return Podring(program, flags=["--transport=grpc", *flags], prefix=self.hub.enter)
