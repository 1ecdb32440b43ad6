"""`tcgen05.ld`, `st` and `wait`: between a warp's registers and its quarter of tensor memory."""

from dataclasses import dataclass

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.kernels.blackwell.tensor_memory import (
    LANES,
    QUARTER_LANES,
    REGISTERS_PER_REPEAT,
    register_cells,
)
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.doubts import Doubt, masks_from, set_doubt
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.tensor_accesses import (
    BAND_LANES,
    LOAD,
    STORE,
    Region,
    TensorAccess,
    warp_agent,
)
from tiletwin.simulator.instructions.blackwell.allocation import take_sync_aligned
from tiletwin.simulator.instructions.blackwell.ordering import Fences
from tiletwin.simulator.instructions.blackwell.tensor_memory import (
    TensorMemory,
    columns_from,
    split_address,
)
from tiletwin.simulator.instructions.decoder import Decoder, Pointer, instruction
from tiletwin.simulator.instructions.loads import require_whole_warp
from tiletwin.simulator.instructions.tensor_core import as_registers
from tiletwin.simulator.machine.batch import stacked
from tiletwin.simulator.machine.scheduler import AsyncOperation
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.ptx.syntax import Operand

MAX_REGISTERS = 128


@dataclass(frozen=True)
class _Transfer:
    """The cells that one `ld` or `st` moves, relative to its address."""

    site: Site
    address: Pointer
    lane: Array  # [thread, register], and with 16-bit packing a last axis for the two halves
    column: Array
    runs: list[tuple[int, int]]  # (first column, count)

    def locate(self, warp: Warp, lanes: Lanes) -> tuple[tuple[Array, Array], list[Region]]:
        """Return an index into the cells, and the regions that it covers."""
        addresses = warp.agree(self.address.addresses(warp, lanes))
        if np.count_nonzero(addresses != addresses[0]):
            raise Trap(
                "divergence",
                f"the lanes of {warp} give this {self.site.name} different addresses.",
                "Pass the address of the warp's first cell in every lane.",
            )
        lane, column = split_address(int(addresses[0]))
        lane, height = self._own_lane(warp, lane), int(self.lane.max()) + 1
        if lane % height:
            raise Trap(
                "misaligned",
                f"this {self.site.name} by {warp} moves {height} lanes from lane {lane}.",
                f"Start on a multiple of {height}.",
            )
        bands = slice(lane // BAND_LANES, (lane + height) // BAND_LANES)
        regions = [columns_from(column + first, count, bands) for first, count in self.runs]
        return (lane + self.lane, column + self.column), regions

    def begin(self, warp: Warp) -> TensorAccess:
        agent = warp_agent(warp.cta.cluster, warp.id, self.site.name)
        tick = warp.machine.history.tick(self.site, warp.id)
        known, fenced = warp.clocks.known(), warp.state(Fences).known
        return TensorAccess(self.site, warp, agent, tick, known, fenced)

    def _own_lane(self, warp: Warp, lane: int) -> int:
        """Inferred: DeepGEMM leaves the quarter out of the address, so the hardware supplies it."""
        quarter = warp.index * QUARTER_LANES % LANES
        if lane - lane % QUARTER_LANES != quarter:
            warp.machine.findings.add(
                "tensor-memory",
                "warning",
                self.site.where,
                f"this {self.site.name} by {warp} names lane {lane}, but the warp can reach only "
                f"lanes {quarter} to {quarter + QUARTER_LANES - 1}, and gets those instead.",
                fix="Add (32 * (warp % 4)) << 16 to the address, and use four warps for 128 lanes.",
            )
        return quarter + lane % QUARTER_LANES


def _packed(cells: Array, index: tuple[Array, Array]) -> Array:
    """The registers that a load makes of some cells."""
    is_packed = index[1].ndim == 3
    return as_registers(cells[..., 0] & 0xFFFF | cells[..., 1] << 16 if is_packed else cells)


def _columns_of(regions: list[Region]) -> slice:
    return slice(min(x.columns.start for x in regions), max(x.columns.stop for x in regions))


def _decode(
    d: Decoder,
    site: Site,
    address: Operand,
    more: tuple[Operand, ...],
    registers: int,
    packing: str,
) -> _Transfer:
    shape = d.require(*REGISTERS_PER_REPEAT)
    repeats = int(d.require(*(f"x{2**power}" for power in range(8)))[1:])
    is_packed = d.take(packing) is not None
    d.require("b32")
    needed = repeats * REGISTERS_PER_REPEAT[shape]
    if registers != needed or needed > MAX_REGISTERS:
        raise d.error(
            f"has {registers} registers, but needs {needed}, and at most {MAX_REGISTERS}."
        )
    if len(more) != (shape == "16x32bx2"):
        raise d.error("takes the second half's offset with shape .16x32bx2, and with no other.")

    lane, column = register_cells(shape, registers)
    width = int(column.max()) + 1
    if is_packed:  # a register is the low halves of two neighbouring cells
        lane, column, width = lane[..., None], 2 * column[..., None] + np.arange(2), 2 * width
    runs = [(0, width)]
    if more:
        second_half = d.integer(more[0])
        column = np.concatenate([column[:16], column[16:] + second_half])
        runs.append((second_half, width))
    return _Transfer(site, d.pointer(address, "tensor"), lane, column, runs)


@instruction("tcgen05.ld", batched=True)
def load(d: Decoder) -> Action:
    """A use of the registers waits for them by itself, so they are filled at once.

    Only `tcgen05.wait::ld` tells other instructions that the cells have been read.
    """
    take_sync_aligned(d)
    registers, address, *more = d.operands(2, 3)
    results = [d.result(register, "b32") for register in d.items(registers)]
    advice = "Run tcgen05.wait::ld after a load, and only then the barrier that frees its cells."
    site = d.site(LOAD, asynchronous=True, advice=advice)
    transfer = _decode(d, site, address, tuple(more), len(results), "pack::16b")

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, d.name)
        memory, access = warp.cta.state(TensorMemory), transfer.begin(warp)
        index, regions = transfer.locate(warp, lanes)
        for region in regions:
            memory.read(region, access)
        for slot, values in zip(
            results, _packed(memory.peek(index, _columns_of(regions)), index), strict=True
        ):
            warp.write(slot, values, lanes)
        if doubt := memory.doubt_at(index, access):
            for slot, mask in zip(results, _packed(doubt.mask, index), strict=True):
                set_doubt(warp, slot, lanes, Doubt(mask, doubt.origin))

    return run


class _Stores:
    def __init__(self, warp: Warp) -> None:
        self.latest: AsyncOperation | None = None


@instruction("tcgen05.st", batched=True)
def store(d: Decoder) -> Action:
    take_sync_aligned(d)
    address, *more, registers = d.operands(2, 3)
    sources = d.carried = d.source_list(d.items(registers), "b32")
    advice = "Run tcgen05.wait::st after a store, and then a barrier if another warp is next."
    site = d.site(STORE, asynchronous=True, advice=advice)
    transfer = _decode(d, site, address, tuple(more), len(sources), "unpack::16b")

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, d.name)
        memory, access = warp.cta.state(TensorMemory), transfer.begin(warp)
        index, regions = transfer.locate(warp, lanes)
        for region in regions:
            memory.write(region, access)
        if len(regions) == 2 and abs(transfer.runs[1][0]) < transfer.runs[0][1]:
            warp.machine.findings.add(
                "race",
                "error",
                site.where,
                f"the two halves of this store are {transfer.runs[1][0]} columns apart but "
                f"{transfer.runs[0][1]} wide, so both write the same cells.",
                fix="Make the second half's offset at least the width of one half.",
            )

        def unpack() -> Array:
            cells = stacked([warp.registers[slot] for slot in sources]).swapaxes(-1, -2)
            return np.stack([cells & 0xFFFF, cells >> 16], axis=-1) if index[1].ndim == 3 else cells

        cells = unpack()
        memory.put_doubt(index, masks_from(warp, sources, unpack))

        def effect() -> None:
            memory.poke(index, _columns_of(regions), cells, index[1].ndim)

        stores = warp.state(_Stores)
        stores.latest = warp.machine.issue(warp, site, "tensor memory", effect, stores.latest)

    return run


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(d: Decoder) -> Action:
    take_sync_aligned(d)
    d.operands(0)
    work = LOAD if d.name.endswith("ld") else STORE

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, d.name)
        if work == STORE:
            warp.machine.complete(warp.state(_Stores).latest)
        agent = warp_agent(warp.cta.cluster, warp.id, work)
        warp.clocks.observe(lanes, agent, warp.machine.history.now())

    return run
