"""The time of a training step on a ring, from costs that are fitted to measurements."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from random import Random

# As in executor/collective/.
CHUNK_BYTES = 16 << 10
MESSAGE_BYTES = 16 * CHUNK_BYTES
BATCHES_IN_SHARE = 4


@dataclass(frozen=True)
class Job:
    compute_seconds: float  # A step of one executor, alone on a core.
    gradient_bytes: float  # On the wire.
    executors: int
    bits_per_second: float  # Of each executor's link.
    cores: int  # That all executors share.
    link_seconds: float = 0  # What the network itself adds to each hop.

    @property
    def sharers(self) -> int:
        """The executors on the busiest core."""
        return math.ceil(self.executors / self.cores)

    @property
    def sent_bytes(self) -> float:
        return 2 * (self.executors - 1) / self.executors * self.gradient_bytes

    @property
    def hops(self) -> int:
        """Two executors swap their gradients."""
        return 1 if self.executors == 2 else 2 * (self.executors - 1)

    @property
    def message_bytes(self) -> float:
        """What a hop must have whole before it passes it on."""
        share = self.gradient_bytes / self.executors / BATCHES_IN_SHARE
        return min(max(share, CHUNK_BYTES), MESSAGE_BYTES)

    @property
    def wire_seconds(self) -> float:
        return 8 * self.sent_bytes / self.bits_per_second


@dataclass(frozen=True)
class CostModel:
    byte_seconds: float  # Of a core, to send a byte and to receive one.
    hop_seconds: float  # Likewise for a message, whatever its size.
    overlap: float  # The share of the computing that the exchange can go on beside.

    def limits(self, job: Job) -> dict[str, float]:
        """The seconds that a step would take if only that held it up."""
        compute = job.sharers * job.compute_seconds
        handling = job.sharers * (self.byte_seconds * job.sent_bytes + self.hop_seconds * job.hops)
        exposed = (1 - self.overlap) * compute
        passing = job.message_bytes * (self.byte_seconds + 8 / job.bits_per_second)
        return {
            "cores": compute + handling,
            "bandwidth": exposed + job.wire_seconds,
            "hops": exposed + job.hops * (self.hop_seconds + job.link_seconds + passing),
        }

    def step_seconds(self, job: Job) -> float:
        return max(self.limits(job).values())


# The most that each cost can be.
CEILING = CostModel(byte_seconds=30e-9, hop_seconds=1e-3, overlap=1)
CANDIDATES = 50
GENERATIONS = 150


def fit(jobs: Sequence[Job], step_seconds: Sequence[float]) -> CostModel:
    """The costs with the least squared relative error.

    They are found by differential evolution, since a maximum has flat regions that stop a descent.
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
