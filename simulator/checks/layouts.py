"""A tile must be read with the swizzle and the strides that it was written with."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.descriptors import Major, MatrixDescriptor
from tiletwin.reference.layouts.swizzle import (
    CHUNK_BYTES,
    LINE_BYTES,
    swizzle,
    swizzle_atoms,
)
from tiletwin.simulator.checks.races import Races
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.extents import extent_of
from tiletwin.simulator.core.tiles import OperandTile, Tile
from tiletwin.simulator.core.views import MachineView, MemoryView, SharedView


class Layouts(Check):
    @classmethod
    def applies_to(cls, machine: MachineView) -> bool:
        return machine.kernel.is_asynchronous

    def __init__(self, machine: MachineView) -> None:
        super().__init__(machine)
        self._misplaced: dict[Tile, str] = {}  # with what is wrong
        self._untouched: set[Tile] = set()  # those of them that no thread has reached into

    def place_tile(self, shared: SharedView, tile: Tile) -> None:
        period = tile.period
        variable = self.machine.kernel.loosely_aligned(tile.start, period)
        if tile.start % period:
            problem = f"its address is {tile.start % period} mod {period}"
        elif tile.swizzle and variable:
            problem = f"is aligned only by luck: {variable}"
        else:
            return
        if tile not in self._misplaced:
            place = shared.describe(tile.start)
            message = f"the tile at {place} has a {tile.swizzle}-byte swizzle, but {problem}."
            self._misplaced[tile] = message
            self._untouched.add(tile)
        if "load" not in tile.site.name:
            self._untouched.discard(tile)  # it is threads that fill a tile for TMA to store

    def read(self, memory: MemoryView, offsets: Array, size: int, access: Access) -> None:
        if self._untouched and memory.space == "shared" and not access.site.async_proxy:
            low, high, _ = extent_of(offsets)
            self._untouched = {x for x in self._untouched if not low - x.size < x.start <= high}

    def end_launch(self) -> None:
        for tile, message in self._misplaced.items():
            self.machine.findings.add(
                "layout",
                # Tensor cores swizzle the whole address too, and so may a thread.
                "note" if tile in self._untouched else "warning",
                tile.site.where,
                f"{message} TMA swizzles the address, so code that swizzles the offset in a tile "
                "that is off its period gets the wrong elements.",
                fix=f"Align the tile to {tile.period} bytes.",
            )

    def feed(self, shared: SharedView, operand: OperandTile, access: Access) -> None:
        _check_against_tile(shared, operand, access)
        if shared.origins is not None:
            _check_against_copies(shared, operand, access)


def _last_write(shared: SharedView, access: Access, offset: int) -> int:
    return access.warp.machine.state(Races).shadow_of(shared).last_write(offset)


def _check_against_copies(shared: SharedView, operand: OperandTile, access: Access) -> None:
    """cp.async states no layout, but neighbours along a line should be neighbours at the source."""
    assert shared.origins is not None
    chunks, descriptor, name = operand.chunks, operand.descriptor, operand.name
    pairs = chunks[:, : chunks.shape[1] // 2 * 2].reshape(-1, 2)
    first, second = (shared.origins.take(x // CHUNK_BYTES, axis=-1) for x in pairs.T)
    apart = access.warp.agree((second - first != CHUNK_BYTES) & (first != 0) & (second != 0))
    if not apart.any():
        return
    machine, pair = access.warp.machine, int(apart.argmax())
    ticks = [_last_write(shared, access, offset) for offset in pairs[pair].tolist()]
    sites = [machine.history[tick][0] for tick in ticks if tick]
    if all(ticks) and all(site.name == "cp.async" for site in sites):
        machine.findings.add(
            "layout",
            "warning",  # the data may have been arranged for this in global memory
            access.site.where,
            f"the descriptor of {name} seems to disagree with how its tile was copied. With a "
            f"swizzle of {descriptor.swizzle}, it joins {shared.describe(int(pairs[pair, 0]))} to "
            f"a chunk that was {(second - first).item(pair)} bytes from it at the source, not 16.",
            related=[("the cp.async", sites[0].where)],
            fix="Swizzle the copies' destinations as the descriptor says.",
        )


def _check_against_tile(shared: SharedView, operand: OperandTile, access: Access) -> None:
    descriptor, _, _, major, name = operand
    tile, machine = shared.tile_at(descriptor.start), access.warp.machine
    if tile is None:
        return
    problem = _disagreement(tile, operand)
    if problem is None:
        return
    tick = _last_write(shared, access, tile.start)
    if tick and machine.history[tick][0] is tile.site:  # or threads have since put their own there
        machine.findings.add(
            "layout",
            "error",
            access.site.where,
            f"the descriptor of {name} disagrees with {shared.stage_name(tile.start)}. {problem}",
            related=[(f"the {tile.site.name}", tile.site.where)],
            fix=_fitting(tile, descriptor, major),
        )


@lru_cache(maxsize=1024)
def _disagreement(tile: Tile, operand: OperandTile) -> str | None:
    """Undo TMA's swizzle on what the descriptor reads. That should give a rectangle of the box."""
    (descriptor, _, itemsize, major, name), chunks = operand, operand.chunks
    if tile.atom_bytes != descriptor.atom_bytes:
        return (
            f"The tile's swizzle keeps {tile.atom_bytes} bytes together, and the descriptor's "
            f"{descriptor.atom_bytes}."
        )
    is_plain = tile.atom_bytes == CHUNK_BYTES
    plain = swizzle(chunks, tile.swizzle) if is_plain else swizzle_atoms(chunks, tile.atom_bytes)
    offsets = plain - tile.start
    row, byte = np.divmod(offsets, tile.row_bytes)
    line, chunk = np.divmod(np.arange(chunks.size).reshape(chunks.shape), chunks.shape[1])
    first_row, first_byte = divmod(descriptor.start - tile.start, tile.row_bytes)
    wanted_row, wanted_byte = first_row + line, first_byte + chunk * CHUNK_BYTES
    # What lies beyond this box's rows or columns is in another box, which may be anywhere.
    in_box = (wanted_row < tile.size // tile.row_bytes) & (wanted_byte < tile.row_bytes)
    wrong = in_box & ((row != wanted_row) | (byte != wanted_byte))
    is_distinct = len(np.unique(chunks)) == chunks.size
    if tile.swizzle == descriptor.swizzle and is_distinct:
        # Groups of eight lines may be picked at a wider, even spacing, or continue down the box.
        period = 8 * max(tile.swizzle, CHUNK_BYTES)
        spacing = descriptor.stride_byte_offset if tile.swizzle else period
        if spacing % period == 0 and tile.row_bytes == period // 8:
            wrong &= line < 8
    if not wrong.any():
        # A box of eight lines may serve as every group of eight, by a stride of 0.
        repeats = descriptor.stride_byte_offset == 0 and tile.size == 8 * tile.row_bytes
        is_meant = repeats and len(np.unique(chunks)) == chunks[:8].size
        return (
            None if is_distinct or is_meant else "Its byte offsets make it read some bytes twice."
        )
    at = divmod(int(wrong.argmax()), wrong.shape[1])

    def element(row: int, byte: int) -> str:
        index = row, byte // itemsize
        return f"{name}[{', '.join(map(str, index if major == 'k' else index[::-1]))}]"

    written, read = (
        f"with a {w}-byte swizzle" if w else "unswizzled"
        for w in (tile.swizzle, descriptor.swizzle)
    )
    return (
        f"The tile was written {written} in rows of {tile.row_bytes} bytes, and is read {read}: "
        f"{element(wanted_row[at], wanted_byte[at])} comes from {element(row[at], byte[at])}."
    )


def _fitting(tile: Tile, descriptor: MatrixDescriptor, major: Major) -> str:
    if max(tile.atom_bytes, descriptor.atom_bytes) > CHUNK_BYTES:
        return "Swizzle mode 1 of a tcgen05 descriptor goes with a map whose atoms are 32B."
    width = max(tile.swizzle, CHUNK_BYTES)
    if tile.row_bytes != width:
        wanted = min(tile.row_bytes, LINE_BYTES)
        return (
            f"No descriptor walks rows of {tile.row_bytes} bytes with this swizzle. Give the map "
            f"and the descriptor the same swizzle, as wide as the box: {wanted} bytes."
        )
    field = "leading_byte_offset" if major == "mn" and not tile.swizzle else "stride_byte_offset"
    fits = replace(descriptor, start=0, swizzle=tile.swizzle, base_offset=0, **{field: 8 * width})
    return (
        f"The descriptor that fits has swizzle {tile.swizzle}, a {field.replace('_', ' ')} of "
        f"{8 * width} and base offset 0: {fits.encode():#018x} plus the start address."
    )
