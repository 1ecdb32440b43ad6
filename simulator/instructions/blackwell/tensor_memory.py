"""One CTA's tensor memory: its cells, and which columns are allocated."""

from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.kernels.blackwell.tensor_memory import COLUMNS, LANES
from tiletwin.simulator.core.doubts import Doubt, Masks, Origin
from tiletwin.simulator.core.findings import SourceLine, Trap
from tiletwin.simulator.core.tensor_accesses import (
    BAND_LANES,
    Region,
    TensorAccess,
)
from tiletwin.simulator.core.waits import Signal
from tiletwin.simulator.instructions.decoder import Decoder
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.scheduler import Machine
from tiletwin.simulator.machine.warp import Warp

ALL_BANDS = slice(0, LANES // BAND_LANES)


Index: TypeAlias = tuple[Array | slice, Array | slice]  # of lanes and columns


def columns_from(first: int, count: int, bands: slice = ALL_BANDS) -> Region:
    return Region(bands, slice(first, first + count))


def split_address(address: int) -> tuple[int, int]:
    """Return the lane and the column. CuTe keeps a scale's id in the top two bits."""
    return address >> 16 & 0x3FFF, address & 0xFFFF


@dataclass(frozen=True)
class AllocatedColumns:
    """The columns of one `tcgen05.alloc`."""

    columns: int
    where: SourceLine


class Postponed(Protocol):
    """Arithmetic that has been put off, and that will write these columns."""

    columns: slice

    def work_out(self) -> None: ...


class TensorMemory:
    """Get it with `cta.state(TensorMemory)`. Fresh cells are garbage, which here is a NaN."""

    def __init__(self, cta: Cta) -> None:
        self.cta = cta
        self._cells = np.full((LANES, COLUMNS), 0xFFFFFFFF, np.uint32)
        self.postponed: Postponed | None = None
        self.blocks: dict[int, AllocatedColumns] = {}  # by first column
        self.smallest_request = COLUMNS
        self.may_allocate = True
        self.freed = Signal()
        self._allocated = np.zeros(COLUMNS, bool)
        self._masks = Masks((LANES, COLUMNS), "u4")
        cta.exit_hooks.append(self._report_leaks)

    def peek(self, index: Index, columns: slice) -> Array:
        """The cells [..., lanes, columns] at an index that lies within `columns`."""
        self.catch_up(columns)
        return np.array(self._cells[..., index[0], index[1]], order="C")

    def poke(self, index: Index, columns: slice, values: Array, ndim: int = 2) -> None:
        """Set cells. `values` has `ndim` axes for each cluster of a batch."""
        self.catch_up(columns)
        if values.ndim > ndim and self._cells.ndim == 2:
            self._cells = self._cells[None].repeat(len(values), axis=0)
        self._cells[..., index[0], index[1]] = values

    def catch_up(self, columns: slice = slice(0, COLUMNS)) -> None:
        due = self.postponed
        if due and columns.start < due.columns.stop and due.columns.start < columns.stop:
            self.postponed = None
            due.work_out()

    def first_fit(self, columns: int) -> int | None:
        """The lowest free run of columns that starts on a multiple of its size."""
        taken = self._allocated.reshape(-1, columns).any(axis=1)
        return None if taken.all() else int(taken.argmin()) * columns

    def allocate(self, first: int, block: AllocatedColumns) -> None:
        self.blocks[first] = block
        self._allocated[first : first + block.columns] = True

    def free(self, first: int, access: TensorAccess) -> None:
        """Whoever gets these columns next may overwrite them, so freeing them is like a write."""
        region = columns_from(first, self.blocks[first].columns)
        self.write(region, access)
        del self.blocks[first]
        self._allocated[region.columns] = False
        self._masks.put((slice(None), region.columns), 0xFFFFFFFF, None)
        self.freed.notify()

    def read(self, region: Region, access: TensorAccess) -> None:
        """Check and record a read."""
        self._touch(region, access, writes=False)

    def write(self, region: Region, access: TensorAccess) -> None:
        """Check and record a write."""
        self._touch(region, access, writes=True)

    def doubt_at(self, index: Index, access: TensorAccess, bits: int = 0xFFFFFFFF) -> Doubt | None:
        """Which of these `bits` of the cells that an access has read are undefined, if any are."""
        masks = self._masks.bits[index]
        if not (np.count_nonzero(masks) and np.count_nonzero(masks := masks & np.uint32(bits))):
            return None
        lane, column = (int(axis[index][masks != 0][0]) for axis in np.indices((LANES, COLUMNS)))
        origin = self._masks.origin_at((lane, column)) or Origin(
            access.site.where,
            f"this {access.site.name} by {access.warp} reads lane {lane}, column {column} of "
            f"tensor memory{self.cta.shared.owner}, which nothing has written.",
            "Start an accumulator with an MMA that does not add the old D, and give every quarter "
            "of the lanes its copy of the scales.",
            is_private=False,
        )
        return Doubt(masks, origin) if self.cta.machine.is_checked else None

    def put_doubt(self, index: Index, doubt: Doubt | None) -> None:
        """Give the cells that an access has written these undefined bits, or none."""
        self._masks.put(index, *(doubt or (0, None)))

    def _touch(self, region: Region, access: TensorAccess, writes: bool) -> None:
        columns = region.columns
        if columns.start < 0 or columns.stop > COLUMNS or not self._allocated[columns].all():
            held = [f"{at} to {at + block.columns - 1}" for at, block in self.blocks.items()]
            raise Trap(
                "out-of-bounds",
                f"this {access.site.name} by {access.warp} touches columns {columns.start} to "
                f"{columns.stop - 1} of tensor memory, but {self.cta} holds "
                f"{', '.join(held) or 'none'}.",
                "Allocate enough columns, and free them only after their last use.",
            )
        self.cta.machine.checks.touch_tensor_memory(self.cta, region, access, writes)

    def _report_leaks(self, last: Warp) -> None:
        for block in self.blocks.values():
            self.cta.machine.findings.add(
                "tensor-memory",
                "error",
                block.where,
                f"{self.cta} exits without freeing these {block.columns} columns of tensor memory.",
                related=[("the exit", last.step_of(last.path).where)],
                fix="Run tcgen05.dealloc before the exit.",
            )


class _KernelGroup:
    def __init__(self, machine: Machine) -> None:
        self.size = 0


def take_cta_group(d: Decoder) -> int:
    """Read `.cta_group`, the number of CTAs that an instruction acts on."""
    d.needs_capability(100, 110)
    return int(d.require("cta_group::1", "cta_group::2")[-1])


def ctas_of_group(warp: Warp, size: int) -> list[Cta]:
    """The warp's CTA alone, or its pair with the even CTA first."""
    kernel, cta = warp.machine.state(_KernelGroup), warp.cta
    kernel.size = kernel.size or size
    if size != kernel.size:
        raise Trap(
            "tensor-memory",
            f"this instruction has cta_group::{size}, but an earlier one had {kernel.size}.",
            "Give every tcgen05 instruction of a kernel the same cta_group.",
        )
    if len(cta.cluster.ctas) % size:
        raise Trap(
            "tensor-memory",
            f"cta_group::2 needs pairs of CTAs, but the cluster has {len(cta.cluster.ctas)}.",
            "Launch with a cluster of even size.",
        )
    first = cta.rank - cta.rank % size
    return cta.cluster.ctas[first : first + size]
