"""The time of a training step, from costs that are fitted to measurements."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from random import Random

from benchmarks.network import Link
from benchmarks.scaling.traffic import Traffic

PACKET_OVERHEAD = 1500 / 1448  # TCP's and IP's headers.


@dataclass(frozen=True)
class Job:
    compute_seconds: float  # A step of one executor, alone on a core.
    traffic: Traffic
    link: Link
    sharers: int = 1  # The executors on the busiest core.

    @property
    def wire_seconds(self) -> float:
        return 8 * PACKET_OVERHEAD * self.traffic.sent_bytes / self.link.bits_per_second

    @property
    def delay_seconds(self) -> float:
        return self.traffic.hops * self.link.delay_seconds

    @property
    def network_seconds(self) -> float:
        """The ring keeps its links busy during its hops, and the tree waits at each level."""
        parts = (self.wire_seconds, self.delay_seconds)
        return max(parts) if self.traffic.ring else sum(parts)


@dataclass(frozen=True)
class CostModel:
    byte_seconds: float  # Of a core, to send a byte and to receive one.
    message_seconds: float  # Likewise for a message, whatever its size.
    row_byte_seconds: float  # To update a byte of other executors' embedding rows.
    # Of the shorter of the cores' time and the network's, the share that hides behind the longer.
    overlap: float

    def parts(self, job: Job) -> dict[str, float]:
        sent = job.traffic
        handling = self.byte_seconds * sent.sent_bytes + self.message_seconds * sent.messages
        return {
            "computing": job.sharers * job.compute_seconds,
            "rows": job.sharers * self.row_byte_seconds * sent.merged_bytes,
            "sending": job.sharers * handling,
            "bandwidth": job.wire_seconds,
            "delay": job.delay_seconds,
        }

    def step_seconds(self, job: Job) -> float:
        parts = self.parts(job)
        cores = parts["computing"] + parts["rows"] + parts["sending"]
        return cores + job.network_seconds - self.overlap * min(cores, job.network_seconds)


# The most that each cost can be.
CEILING = CostModel(byte_seconds=30e-9, message_seconds=1e-3, row_byte_seconds=30e-9, overlap=1)
CANDIDATES = 50
GENERATIONS = 150


def fit(jobs: Sequence[Job], step_seconds: Sequence[float]) -> CostModel:
    """The costs with the least squared relative error.

    They are found by differential evolution, since a minimum has corners that stop a descent.
    """

    def scored(costs: Sequence[float]) -> tuple[float, Sequence[float]]:
        modelled = map(CostModel(*costs).step_seconds, jobs)
        return sum(math.log(a / b) ** 2 for a, b in zip(modelled, step_seconds, strict=True)), costs

    random = Random(0)
    ceiling = astuple(CEILING)
    pool = [scored([random.uniform(0, most) for most in ceiling]) for _ in range(CANDIDATES)]
    for _, index in itertools.product(range(GENERATIONS), range(CANDIDATES)):
        parents = zip(ceiling, *(costs for _, costs in random.sample(pool, 3)), strict=True)
        child = [min(abs(a + 0.6 * (b - c)), most) for most, a, b, c in parents]
        pool[index] = min(pool[index], scored(child))
    return CostModel(*min(pool)[1])
