"""The map of one CTA's shared memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tiletwin.reference.base.display import html_table
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import round_up

BARRIER_BYTES = 8
SWIZZLE_ALIGNMENT = 1024  # the longest swizzle repeats every 8 rows of 128 bytes


@dataclass(frozen=True, kw_only=True)
class Buffer:
    """An array of `stages` equal slots. Offsets count from the start of dynamic shared memory."""

    name: str
    stage_bytes: int
    stages: int = 1
    alignment: int = 16
    swizzle: int = 0  # in bytes, and 0 for none
    offset: int = 0

    @property
    def size(self) -> int:
        return self.stages * self.stage_bytes

    @property
    def end(self) -> int:
        return self.offset + self.size

    def stage_offset(self, stage: int) -> int:
        """Return where one slot starts."""
        if not 0 <= stage < self.stages:
            raise InvalidValueError(
                f"stage is {stage}, but {self.name} has stages 0 to {self.stages - 1}."
            )
        return self.offset + stage * self.stage_bytes


@dataclass(frozen=True)
class SharedMemoryPlan:
    """Buffers at their offsets. They may overlap, where one reuses another's bytes later on."""

    buffers: tuple[Buffer, ...]

    @classmethod
    def pack(cls, buffers: Iterable[Buffer]) -> "SharedMemoryPlan":
        """Place buffers one after another, each on its alignment, and drop the empty ones.

        >>> plan = SharedMemoryPlan.pack(
        ...     [Buffer(name="x", stage_bytes=8), Buffer(name="y", stage_bytes=64, alignment=128)]
        ... )
        >>> plan["y"].offset, plan.total_bytes
        (128, 192)
        """
        placed: list[Buffer] = []
        for buffer in buffers:
            if buffer.size:
                start = placed[-1].end if placed else 0
                placed.append(replace(buffer, offset=round_up(start, buffer.alignment)))
        return cls(tuple(placed))

    @property
    def total_bytes(self) -> int:
        return max(buffer.end for buffer in self.buffers)

    def __iter__(self) -> Iterator[Buffer]:
        return iter(self.buffers)

    def __getitem__(self, name: str) -> Buffer:
        return {buffer.name: buffer for buffer in self}[name]

    def _repr_html_(self) -> str:
        header = ["buffer", "offset", "stages", "bytes a stage", "swizzle"]
        rows = [(b.name, b.offset, b.stages, b.stage_bytes, b.swizzle or "") for b in self]
        return html_table(f"Shared memory: {self.total_bytes} bytes", header, rows)

    def check_fits(self, gpu: Gpu) -> None:
        """Refuse a plan that `gpu` has no room for, with the budget itemised."""
        excess = self.total_bytes - gpu.shared_bytes_per_cta
        if excess <= 0:
            return
        items = ", ".join(f"{b.name} {b.stages} × {b.stage_bytes}" for b in self)
        raise InvalidValueError(
            f"the config needs {self.total_bytes} bytes of shared memory ({items}), and a CTA on "
            f"the {gpu.name} has {gpu.shared_bytes_per_cta}. Free {excess} bytes: lower "
            "num_pipeline_stages or block_tile_shape."
        )
