"""From a warp's addresses to the work that they make for shared memory, L1, L2 and DRAM.

Global memory moves in sectors of 32 bytes, four to a line. A warp's access takes a pass through L1,
or wavefront, for each line that it touches, and fetches each sector whole, however little it wants.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.layouts.banks import BANK_BYTES, ldmatrix_wavefronts, wavefronts
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.machine.address_space import LaunchMemory
from tiletwin.simulator.machine.regions import LOCAL_REGION, REGION_BITS, SHARED_REGION
from tiletwin.simulator.ptx.syntax import TYPE_BITS, Instruction
from tiletwin.simulator.timing.assembler import access_bytes, is_load, pointers_of, spaces_of
from tiletwin.simulator.timing.costs import WAVEFRONT_BYTES
from tiletwin.simulator.timing.sm import LINE_SECTORS, SECTOR_BYTES
from tiletwin.simulator.timing.tracing import Use

NONE = -1  # in place of an address or a sector
DRAM_SECTORS = 2  # DRAM is read 64 bytes at a time

_IN_STEP = 0.6  # fitted: how often CTAs that share a byte all ask before it has come
_INTEGER_ATOMIC = 0.45  # fitted: its time in L2, against the float's that is calibrated
_TAGS = 4  # the lines that L1 can look up in one pass
_SAME_LINES = 0.6  # of the samples' lines, counted apart, those that remain when they are pooled
_SHARED_OFFSET, _LOCAL_OFFSET = 2**24 - 1, 2**19 - 1


@dataclass
class Traffic:
    """What each run of one step moves, in one cluster."""

    wavefronts: Array
    conflicts: float = 0  # the wavefronts among all those that bank conflicts add
    sectors: Array | None = None  # [run, piece], distinct in each run and padded with NONE
    wanted_bytes: Array | None = None  # the part of those sectors that the lanes asked for
    lines: Array | None = None  # each is a request of its own
    atomics: Array | None = None  # how many operations L2 has to make one after another
    is_local: bool = False


def traffic_of(step: Step, uses: Sequence[Use], width: int | None) -> Traffic:
    """`width` is the size of a load that has absorbed its neighbours."""
    instruction = step.instruction
    if instruction.opcode == "cp":
        size = access_bytes(instruction)
        traffic = _global(instruction, _addresses(step, uses, 1), size)
        target = _shared(instruction, _addresses(step, uses, 0), size)
        traffic.wavefronts, traffic.conflicts = target.wavefronts, target.conflicts
        return traffic
    spaces = spaces_of(instruction)
    addresses = _addresses(step, uses, 0)
    if len(spaces) > 1:  # a generic address
        region = int(addresses[0].max()) >> REGION_BITS
        spaces = {{0: "shared", SHARED_REGION: "shared", LOCAL_REGION: "local"}.get(region, "")}
    if instruction.opcode == "wmma":
        addresses, size = _fragment_pieces(instruction, addresses, uses)
    else:
        size = 16 if "matrix" in instruction.opcode else width or access_bytes(instruction)
    if "local" in spaces:
        words = _interleaved(addresses, size, uses)
        return replace(_global(instruction, words, BANK_BYTES), is_local=True)
    return (_shared if "shared" in spaces else _global)(instruction, addresses, size)


def is_aligned(step: Step, uses: Sequence[Use]) -> bool:
    firsts = {use.warp: use for use in reversed(uses)}
    addresses = _addresses(step, list(firsts.values()), 0)
    return not (addresses[addresses != NONE] % 16).any()


def _addresses(step: Step, uses: Sequence[Use], operand: int) -> Array:
    bases = np.array([use.values[operand] for use in uses]).astype(np.int64)
    addresses = bases + pointers_of(step)[operand][1]
    if uses[0].values[operand].itemsize == 4:
        addresses &= 2**32 - 1
    return np.where([use.lanes.mask for use in uses], addresses, NONE)


def _interleaved(addresses: Array, size: int, uses: Sequence[Use]) -> Array:
    """Local memory is global memory in which each line holds one word of all a warp's lanes."""
    words = (addresses[..., None] & _LOCAL_OFFSET) // BANK_BYTES + np.arange(cdiv(size, BANK_BYTES))
    warps = np.array([use.warp.number for use in uses])[:, None, None]
    lines = warps * (_LOCAL_OFFSET + 1) // BANK_BYTES + words
    places = (lines * WARP_THREADS + np.arange(WARP_THREADS)[:, None]) * BANK_BYTES
    places += LOCAL_REGION << REGION_BITS
    return np.where(addresses[..., None] == NONE, NONE, places).reshape(len(uses), -1)


def _fragment_pieces(wmma: Instruction, starts: Array, uses: Sequence[Use]) -> tuple[Array, int]:
    """A fragment moves eight rows at a time."""
    shape = re.search(r"m(\d+)n(\d+)k(\d+)", wmma.name)
    assert shape
    m, n, k = map(int, shape.groups())
    role, itemsize = wmma.modifiers[1], max(TYPE_BITS.get(wmma.modifiers[-1], 8) // 8, 1)
    rows, columns = {"a": (m, k), "b": (k, n)}.get(role, (m, n))[:: -1 if "col" in wmma.name else 1]
    size = min(16, columns * itemsize)
    across, down = np.divmod(np.arange(rows * columns * itemsize // size), rows)
    strides = np.array([use.values[1][0] if use.values[1:] else columns for use in uses], np.int64)
    return starts[:, :1] + down * strides[:, None] * itemsize + across * size, size


def _shared(instruction: Instruction, addresses: Array, size: int) -> Traffic:
    active, offsets = addresses != NONE, (addresses & _SHARED_OFFSET) // size * size
    if instruction.opcode == "wmma":
        count = ldmatrix_wavefronts(offsets.reshape(-1, 8) // 16 * 16)
    elif "matrix" in instruction.opcode:
        matrices = next(int(x[1]) for x in instruction.modifiers if x in ("x1", "x2", "x4"))
        count = ldmatrix_wavefronts(offsets[:, : 8 * matrices])
    else:
        count = wavefronts(offsets, min(size, 16), active, store=not is_load(instruction))
    each = np.full(len(addresses), count.count / len(addresses))
    if instruction.opcode in ("atom", "red"):  # lanes that share an address take turns
        each = 2 * each * _lanes_per_address(addresses)
    return Traffic(each, count.conflicts)


def _global(instruction: Instruction, addresses: Array, size: int) -> Traffic:
    sectors = distinct(addresses // SECTOR_BYTES)
    wanted = _count(distinct(addresses)) * size
    parts = np.hsplit(addresses, addresses.shape[1] // 8 if instruction.opcode == "wmma" else 1)
    lines = np.sum([_count(distinct(x // (SECTOR_BYTES * LINE_SECTORS))) for x in parts], axis=0)
    if instruction.opcode == "wmma":
        passes = np.maximum(lines, wanted / WAVEFRONT_BYTES)
    else:
        passes = np.maximum(lines / _TAGS, _bank_passes(addresses, size))
    traffic = Traffic(passes, 0, sectors, wanted, lines)
    if instruction.opcode in ("atom", "red"):
        # For integers, the assembler has a warp combine its lanes first.
        turns = _lanes_per_address(addresses) if ".f" in instruction.name else _INTEGER_ATOMIC
        traffic.atomics = lines * turns
    return traffic


def _bank_passes(addresses: Array, size: int) -> float:
    """L1 has shared memory's banks. A few hundred runs of a step are enough for their mean."""
    some = addresses[:: cdiv(len(addresses), 256)]
    warps = some.reshape(len(some), WARP_THREADS, -1).transpose(0, 2, 1)
    size = min(size, 16)
    return wavefronts(warps // size * size, size, warps != NONE, store=True).count / len(some)


def distinct(rows: Array) -> Array:
    """Put NONE in place of each row's repeats."""
    rows = np.sort(rows, axis=1)
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = NONE
    return rows


def _count(rows: Array) -> Array:
    return np.asarray(np.count_nonzero(rows != NONE, axis=1))


def _lanes_per_address(addresses: Array) -> Array:
    return _count(addresses) / _count(distinct(addresses))


@dataclass(frozen=True)
class Reuse:
    """How the whole grid uses one array, in one direction."""

    dram_share: float  # the DRAM bytes that each byte which an SM asks of L2 costs
    miss_chance: float  # that a request has to wait for DRAM, if only behind another SM's
    lines: float
    dram_bytes: float


class Footprints:
    """Works out what comes from DRAM, which no one CTA shows.

    A cold L2 must fetch every byte once. So an array costs what all the CTAs touch, or its own
    size if that is less: then they share it, and the rest of their requests hit in L2.
    """

    def __init__(self, memory: LaunchMemory) -> None:
        self._memory = memory
        self._sectors: dict[tuple[int, bool], dict[int, list[Array]]] = defaultdict(dict)
        self._requests: dict[tuple[int, bool], int] = defaultdict(int)  # of those not cached
        self._cached: dict[tuple[int, bool], dict[int, list[Array]]] = defaultdict(dict)
        self._wanted: dict[tuple[int, bool], float] = defaultdict(float)

    def add(
        self, sample: int, sectors: Array, wanted: float, *, writes: bool, cached: bool
    ) -> tuple[int, bool]:
        """Enter some accesses to one array, and return its key."""
        key = int(sectors[0]) * SECTOR_BYTES >> REGION_BITS, writes
        self._sectors[key].setdefault(sample, []).append(sectors)
        self._wanted[key] += wanted
        if cached:
            self._cached[key].setdefault(sample, []).append(sectors)
        else:
            self._requests[key] += len(sectors)
        return key

    def holds(self, sectors: Array) -> bool:
        """Whether the lowest and the highest of some sectors lie within their arrays."""
        for start in (int(sectors.min()) * SECTOR_BYTES, int(sectors.max()) * SECTOR_BYTES):
            array = self._memory.get(start >> REGION_BITS)  # None for the heap, which is gone
            is_outside = array and not -SECTOR_BYTES < start - array.address < len(array.data)
            if is_outside or start >> REGION_BITS == 0:  # or is near a null pointer
                return False
        return True

    def reuses(
        self, scale: float, waves: float, l2_bytes: float, *, is_random: bool
    ) -> Iterator[tuple[tuple[int, bool], Reuse]]:
        """`scale` is the grid's clusters for each that was traced."""
        for key, samples in self._sectors.items():
            region, writes = key
            array, grain = self._memory.get(region), DRAM_SECTORS
            size = max(len(array.data) if array else 0, SECTOR_BYTES)
            touched = scale * SECTOR_BYTES * grain * _distinct_count(samples, grain)
            asked = (
                scale * SECTOR_BYTES * (self._requests[key] + _distinct_count(self._cached[key], 1))
            )
            moved = min(touched, size)
            if is_random and scale * self._wanted[key] < asked / 2:
                moved += max(touched - size, 0) * max(1 - l2_bytes / size, 0)
            is_read_anyway = (region, False) in self._sectors
            if writes and not is_read_anyway and scale * self._wanted[key] < 0.75 * moved:
                moved *= 2  # a sector that is written in part has to be read first
            # A warp waits for its slowest load, and in the first wave for bytes that it shares.
            chance = moved / asked if is_random else max(2 * moved / asked, _IN_STEP / waves)
            # CTAs that keep meeting on the same lines leave the rest of the array alone.
            lines = _distinct_count({0: [*chain(*samples.values())]}, LINE_SECTORS)
            if lines > _SAME_LINES * _distinct_count(samples, LINE_SECTORS):
                lines = cdiv(int(min(touched, size)), WAVEFRONT_BYTES)
            yield key, Reuse(moved / asked, min(chance, 1), lines, moved)


def _distinct_count(samples: Mapping[int, list[Array]], grain: int) -> int:
    total = 0
    for parts in samples.values():
        ordered = np.sort(np.concatenate(parts) // grain)
        total += 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
    return total
