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
    sharers: float = 1  # The executors for each core.

    @property
    def wire_seconds(self) -> float:
        return 8 * PACKET_OVERHEAD * self.traffic.most.sent_bytes / self.link.bits_per_second

    @property
    def delay_seconds(self) -> float:
        return self.traffic.hops * self.link.delay_seconds


@dataclass(frozen=True)
class CostModel:
    byte_seconds: float  # Of a core, to send a byte and to receive one.
    crowding_seconds: float  # More for a byte, for each other executor that evicts the cache.
    message_seconds: float  # Of a core, for a message of any size.
    row_byte_seconds: float  # To update a byte of other executors' embedding rows.
    # Sending, bandwidth and delay overlap in part, so they combine by a p-norm of p = 1 + overlap.
    overlap: float

    def parts(self, job: Job) -> dict[str, float]:
        sent = job.traffic
        byte_seconds = self.byte_seconds + (job.sharers - 1) * self.crowding_seconds
        mean, most = (
            byte_seconds * load.sent_bytes + self.message_seconds * load.messages
            for load in (sent.mean, sent.most)
        )
        return {
            "computing": math.ceil(job.sharers) * job.compute_seconds,
            "rows": job.sharers * self.row_byte_seconds * sent.merged_bytes,
            "sending": max(job.sharers * mean, most),
            "bandwidth": job.wire_seconds,
            "delay": job.delay_seconds,
        }

    def step_seconds(self, job: Job) -> float:
        parts = self.parts(job)
        norm = 1 + self.overlap
        powers = sum(parts[name] ** norm for name in ("sending", "bandwidth", "delay"))
        return parts["computing"] + parts["rows"] + math.pow(powers, 1 / norm)


# The most that each cost can be.
CEILING = CostModel(
    byte_seconds=30e-9,
    crowding_seconds=3e-9,
    message_seconds=1e-3,
    row_byte_seconds=30e-9,
    overlap=3,
)
CANDIDATES = 50
GENERATIONS = 150


def fit(jobs: Sequence[Job], step_seconds: Sequence[float]) -> CostModel:
    """The costs with the least squared relative error.

    They are found by differential evolution, which needs neither gradients nor a first guess.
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
