"""The warps of a Blackwell kernel, and the barriers through which they hand work to each other.

    scheduler ──CLC──▶ every warp of the cluster      which tile comes next
    load ──throttle──▶ scheduler                      ask for no tile before the last has begun
    load ──input──▶ MMA ──accumulator──▶ epilogue ◀──bias── bias load

Each arrow is a ring of stages, with a "full" and an "empty" barrier for each.
"""

from dataclasses import dataclass

from tiletwin.reference.kernels.blackwell.config import Tcgen05Config
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.reference.layouts.rings import Ring
from tiletwin.reference.layouts.shared_memory import BARRIER_BYTES, Buffer

RESPONSE_BYTES = 16  # what cluster launch control (CLC) writes in answer to a request

# The epilogue needs four warps, because a warp reaches only a quarter of tensor memory.
WARPS = {"epilogue": 0, "scheduler": 4, "load": 5, "mma": 6, "bias": 7}
EPILOGUE_THREADS = 4 * WARP_THREADS


def _words(name: str, offset: int, count: int = 1) -> Buffer:
    size = BARRIER_BYTES
    return Buffer(name=name, offset=offset, stages=count, stage_bytes=size, alignment=size)


@dataclass(frozen=True, kw_only=True)
class BarrierRing:
    """A ring's barriers: all the full ones from `offset`, then all the empty ones."""

    name: str
    offset: int
    stages: int
    full_arrivals: int
    empty_arrivals: int
    expected_bytes: int = 0  # that must also land before a stage is full

    def full(self, stage: int) -> int:
        return self.offset + BARRIER_BYTES * stage

    def empty(self, stage: int) -> int:
        return self.full(self.stages + stage)

    @property
    def end(self) -> int:
        return self.empty(self.stages)

    @property
    def protocol(self) -> Ring:
        """The model that steps through this ring's phases."""
        return Ring(
            stages=self.stages,
            expected_bytes=self.expected_bytes,
            full_arrivals=self.full_arrivals,
            empty_arrivals=self.empty_arrivals,
        )

    @property
    def buffers(self) -> list[Buffer]:
        return [
            _words(f"{self.name}_full", self.full(0), self.stages),
            _words(f"{self.name}_empty", self.empty(0), self.stages),
        ]


@dataclass(frozen=True)
class Pipelines:
    """The control block at `offset` in shared memory: four rings, the responses, and two words."""

    config: Tcgen05Config
    offset: int
    num_threads: int

    @property
    def input(self) -> BarrierRing:
        """A stage is empty once every MMA that reads what this CTA multicasts has finished."""
        config = self.config
        cluster_m, cluster_n, _ = config.cluster_shape
        k_tiles = config.cta_group * config.k_group_size  # a pair shares the even CTA's barrier
        return BarrierRing(
            name="input",
            offset=self.offset,
            stages=config.num_group_pipeline_stages,
            full_arrivals=1,
            empty_arrivals=cluster_m // config.cta_group + cluster_n - 1,
            expected_bytes=k_tiles * sum(config.stage_bytes.values()),
        )

    @property
    def accumulator(self) -> BarrierRing:
        return BarrierRing(
            name="accumulator",
            offset=self.input.end,
            stages=self.config.num_accum_pipeline_stages,
            full_arrivals=1,
            empty_arrivals=EPILOGUE_THREADS * self.config.cta_group,
        )

    @property
    def clc(self) -> BarrierRing:
        """Every thread of the cluster reads a response, except those of the idle schedulers."""
        cluster_m, cluster_n, _ = self.config.cluster_shape
        return BarrierRing(
            name="clc",
            offset=self.accumulator.end,
            stages=self.config.num_clc_pipeline_stages,
            full_arrivals=1,
            empty_arrivals=WARP_THREADS + cluster_m * cluster_n * (self.num_threads - WARP_THREADS),
            expected_bytes=RESPONSE_BYTES,
        )

    @property
    def throttle(self) -> BarrierRing:
        return BarrierRing(
            name="throttle",
            offset=self.clc.end,
            stages=self.config.num_clc_pipeline_stages,
            full_arrivals=WARP_THREADS,
            empty_arrivals=WARP_THREADS,
        )

    @property
    def rings(self) -> tuple[BarrierRing, ...]:
        return self.input, self.accumulator, self.clc, self.throttle

    @property
    def responses_offset(self) -> int:
        return self.throttle.end

    @property
    def tmem_release_offset(self) -> int:
        """The barrier that tells the MMA warp that it may free tensor memory."""
        return self.responses_offset + RESPONSE_BYTES * self.clc.stages

    @property
    def tmem_release_arrivals(self) -> int:
        return self.accumulator.empty_arrivals

    @property
    def tmem_address_offset(self) -> int:
        return self.tmem_release_offset + BARRIER_BYTES

    @property
    def end(self) -> int:
        return self.tmem_address_offset + 8  # four bytes of address, and four of padding

    @property
    def size_in_bytes(self) -> int:
        return self.end - self.offset

    @property
    def buffers(self) -> list[Buffer]:
        responses = Buffer(
            name="clc_responses",
            offset=self.responses_offset,
            stages=self.clc.stages,
            stage_bytes=RESPONSE_BYTES,
        )
        return [
            *(buffer for ring in self.rings for buffer in ring.buffers),
            responses,
            _words("tmem_release", self.tmem_release_offset),
            _words("tmem_address", self.tmem_address_offset),
        ]
