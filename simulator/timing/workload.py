"""Turn traces into the arrays that `sm` plays: each warp's instructions in the order of issue."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.ptx.syntax import Constant, Instruction
from tiletwin.simulator.timing import sm
from tiletwin.simulator.timing.assembler import Code, is_any, is_load
from tiletwin.simulator.timing.costs import Stream, tcgen05_work, wgmma_wavefronts
from tiletwin.simulator.timing.effects import Awaited, Signalled, Transfer
from tiletwin.simulator.timing.hardware import Hardware
from tiletwin.simulator.timing.tracing import Trace, Use, WarpTrace, is_sampled
from tiletwin.simulator.timing.traffic import NONE, Footprints, Reuse, distinct, traffic_of

# Requests for one line from neighbouring SMs are merged on their way, so L2 serves only this many.
LEAST_L2_SHARE = 0.7
# Atomics on n lines run in about n to this power of L2's slices, since a hash chooses each one's.
_SLICES_POWER = 0.75


class Builder:
    """Gathers the sampled clusters. The counts by step are totals over all of them."""

    def __init__(self, code: Code, hardware: Hardware, footprints: Footprints) -> None:
        self.code, self.hardware, self.footprints = code, hardware, footprints
        self.flops, self.conflicts, self.wavefronts = np.zeros((3, len(code.steps)))
        self.sectors, self.wasted_sectors, self.wanted_bytes = np.zeros((3, len(code.steps)))
        self.local_steps: set[int] = set()
        self.stray_steps: set[int] = set()  # those that reach outside every array
        self._orders = {first: np.array(order, np.int32) for first, order in code.segments.items()}
        self._places = {
            pc: place for order in code.segments.values() for place, pc in enumerate(order)
        }
        self._segments = {pc: first for first, order in code.segments.items() for pc in order}
        self._mean_wavefronts = np.array(
            [
                wgmma_wavefronts(x.instruction)
                if is_any(x.instruction, ("wgmma.mma_async",))
                else 0.0
                for x in code.steps
            ]
        )
        self._operations: list[Array] = []
        self._warps: list[list[tuple[int, int, int]]] = []
        self._details: list[Array] = [np.zeros(1, sm.DETAIL)]  # the first stands for none
        self._detail_count = 1
        self._arrays: list[tuple[Array, tuple[int, bool]]] = []  # details, and their array
        self._cached: list[list[Array]] = []  # for each sample, the sectors that may be in L1
        self._cached_count = 0
        self._signals: list[int] = []
        self._tokens: dict[Hashable, int] = {None: 0}

    def add(self, trace: Trace) -> None:
        self._cached.append([np.zeros(0, np.int64)])
        laid_out, bounds = {}, []
        for _, warp in sorted(trace.warps.items()):
            first = sum(map(len, self._operations))
            operations, starts = laid_out[id(warp)] = self._lay_out(warp)
            self._operations.append(operations)
            bounds.append((first, first + len(operations), warp.rank))
        self._warps.append(bounds)
        for pc, uses in trace.uses.items():
            if not self.code.costs[pc].slots:
                continue
            if is_sampled(self.code.steps[pc]):
                traffic = traffic_of(self.code.steps[pc], uses, self.code.widths.get(pc))
                turns = self.code.turns.get(pc, 1)
                runs = sum(warp.turns[self._segments[pc]] for warp in trace.warps.values())
                self.wavefronts[pc] += traffic.wavefronts.mean() * runs / turns
                self.conflicts[pc] += traffic.conflicts / len(uses) * runs / turns
                self._mean_wavefronts[pc] = traffic.wavefronts.mean() / turns
            else:
                number = self._keep(self._details_of(pc, uses))
                for detail, use in enumerate(uses, number):
                    operations, starts = laid_out[id(use.warp)]
                    operations[starts[use.visit] + self._places[pc], 1] = detail

    def finish(self, reuses: dict[tuple[int, bool], Reuse]) -> sm.Workload:
        for details, key in self._arrays:
            reuse = reuses[key]
            details["dram_share"], details["miss_chance"] = reuse.dram_share, reuse.miss_chance
            details["l2_share"] = np.clip(reuse.dram_share, LEAST_L2_SHARE, 1)
            details["atomics"] /= reuse.lines**_SLICES_POWER
        samples = [np.concatenate(parts) for parts in self._cached]
        sectors = np.concatenate(samples)
        lines, numbers = np.unique(sectors // sm.LINE_SECTORS, return_inverse=True)
        is_common = np.full(len(lines), len(samples) > 1)
        for own in np.split(numbers, np.cumsum([len(x) for x in samples[:-1]], dtype=int)):
            is_common &= np.bincount(own, minlength=len(lines)) > 0
        signals = np.array(self._signals, np.int32)
        return sm.Workload(
            *_step_table(self.code, self._mean_wavefronts),
            operations=np.concatenate(self._operations),
            details=np.concatenate([x.view(np.uint8) for x in self._details]).view(sm.DETAIL),
            sectors=numbers * sm.LINE_SECTORS + sectors % sm.LINE_SECTORS,
            signals=signals,
            warps=np.array(self._warps, sm.WARP),
            tokens=np.bincount(signals, minlength=len(self._tokens)).astype(np.int32),
            common_lines=is_common,
        )

    def _keep(self, details: Array) -> int:
        """Return the number of the first."""
        self._details.append(details)
        self._detail_count += len(details)
        return self._detail_count - len(details)

    def _token(self, key: Hashable) -> int:
        return self._tokens.setdefault(key, len(self._tokens))

    def _lay_out(self, warp: WarpTrace) -> tuple[Array, list[int]]:
        """A warp's operations, and where among them each visit starts."""
        parts, starts, length = [], [], 0
        rows: dict[int, tuple[int, int, int]] = {}  # the tokens that operations await and signal
        copies: dict[int, list[Transfer]] = {}
        commits: dict[Stream, list[int]] = defaultdict(list)
        for visit in warp.visits:
            starts.append(length)
            order = self._orders[visit.segment if visit.segment >= 0 else ~visit.segment]
            signals = [self._token(x.what) for x in visit.effects if isinstance(x, Signalled)]
            awaits = [self._token(x.what) for x in visit.effects if isinstance(x, Awaited)]
            if visit.segment >= 0:
                parts.append(order)
                length += len(order)
                instruction = self.code.steps[order[-1]].instruction
                if stream := self.code.costs[order[-1]].stream:
                    groups = commits[stream]
                    if not {"commit_group", "wait_all"}.isdisjoint(instruction.modifiers):
                        groups.append(self._token(object()))
                        signals.append(groups[-1])
                    if "wait" in instruction.name and len(groups) > _pending(instruction):
                        awaits.append(groups[~_pending(instruction)])
                transfers = [x for x in visit.effects if isinstance(x, Transfer)]
                if transfers and "bulk" in instruction.modifiers:
                    copies[length - 1] = transfers
                if signals or length - 1 in copies:
                    rows[length - 1] = 0, len(self._signals), len(self._signals) + len(signals)
                    self._signals += signals
            for token in awaits:  # the wait is an operation of its own, after any arrival
                rows[length] = token, 0, 0
                parts.append(order[-1:])
                length += 1
        operations = np.zeros((length, 2), np.int32)
        operations[:, 0] = np.concatenate(parts)
        details = np.zeros(len(rows), sm.DETAIL)
        columns = np.reshape(list(rows.values()), (-1, 3)).T
        details["awaits"], details["signals"], details["signals_end"] = columns
        operations[list(rows), 1] = self._keep(details) + np.arange(len(rows))
        for row, place in enumerate(rows):
            if place in copies:
                self._describe_copy(details[row : row + 1], copies[place])
        for (segment, lanes), count in Counter(visit[:2] for visit in warp.visits).items():
            for pc in self.code.segments.get(segment, ()):
                self.flops[pc] += self.code.costs[pc].flops * lanes * count
                self.wavefronts[pc] += count * (self.code.steps[pc].instruction.opcode == "shfl")
        return operations, starts

    def _describe_copy(self, detail: Array, transfers: Sequence[Transfer]) -> None:
        """Fill in what a bulk copy moves."""
        moved = sum(len(x.addresses) * x.size for x in transfers if not x.is_global)
        detail["port_bytes"] = moved
        if far := [x for x in transfers if x.is_global and len(x.addresses)]:
            writes = any(x.writes for x in far)
            # The CTAs that a multicast reaches share one read.
            sectors = distinct(np.concatenate([x.addresses for x in far])[None] // sm.SECTOR_BYTES)
            sectors = sectors[sectors != NONE]
            size = len(sectors) * sm.SECTOR_BYTES
            detail["l2_bytes"], detail["returns"] = size, not writes
            key = self.footprints.add(len(self._warps), sectors, size, writes=writes, cached=False)
            self._arrays.append((detail, key))

    def _details_of(self, pc: int, uses: Sequence[Use]) -> Array:
        step, details = self.code.steps[pc], np.zeros(len(uses), sm.DETAIL)
        instruction = step.instruction
        if instruction.opcode == "tcgen05":
            flops, work = tcgen05_work(instruction, int(uses[0].values[0][uses[0].lanes.first]))
            details["cycles"] = work / self.hardware.tensor_flops
            self.flops[pc] += flops * len(uses)
            return details
        traffic = traffic_of(step, uses, self.code.widths.get(pc))
        details["wavefronts"] = traffic.wavefronts
        self.wavefronts[pc] += traffic.wavefronts.sum()
        self.conflicts[pc] += traffic.conflicts
        if traffic.sectors is None:
            return details
        assert traffic.wanted_bytes is not None
        wanted = float(traffic.wanted_bytes.sum())
        is_real = traffic.sectors != NONE
        sectors, counts = traffic.sectors[is_real], np.count_nonzero(is_real, axis=1)
        self.sectors[pc] += len(sectors)
        self.wanted_bytes[pc] += wanted
        if traffic.is_local:
            self.local_steps.add(pc)
        else:  # a warp that reads one word wastes nothing that it could have saved
            self.wasted_sectors[pc] += len(sectors) - max(wanted / sm.SECTOR_BYTES, len(uses))
        # A copy that fills with zeros may name an address that it does not read.
        if not (traffic.is_local or instruction.opcode == "cp" or self.footprints.holds(sectors)):
            self.stray_steps.add(pc)
        reads = is_load(instruction) or instruction.opcode == "cp"
        cached = reads and {"cg", "cv", "volatile", "relaxed", "acquire"}.isdisjoint(
            instruction.modifiers
        )
        details["returns"] = reads or instruction.opcode == "atom"
        if traffic.atomics is not None:
            details["atomics"] = traffic.atomics
        if cached:
            details["sectors_end"] = self._cached_count + np.cumsum(counts)
            details["sectors"] = details["sectors_end"] - counts
            self._cached[-1].append(sectors)
            self._cached_count += len(sectors)
        else:
            details["port_bytes"] = details["l2_bytes"] = counts * sm.SECTOR_BYTES
            details["requests"] = traffic.lines
        if not reads:  # L2 merges a line's partly written sectors in one go, but not local ones
            gaps = counts * sm.SECTOR_BYTES - traffic.wanted_bytes
            assert traffic.lines is not None
            merges = counts if traffic.is_local else traffic.lines
            details["partial_writes"] = np.minimum(merges, gaps / (sm.SECTOR_BYTES / 2))
        sample = len(self._warps) - 1
        key = self.footprints.add(sample, sectors, wanted, writes=not reads, cached=cached)
        self._arrays.append((details, key))
        return details


def _pending(wait: Instruction) -> int:
    """How many of the newest groups a wait leaves unfinished."""
    return next((int(x.value) for x in wait.operands if isinstance(x, Constant)), 0)


def _step_table(code: Code, wavefronts: Array) -> tuple[Array, Array]:
    lists = [x for pc, step in enumerate(code.steps) for x in (code.reads[pc], step.results)]
    bounds = np.array([0, *accumulate(map(len, lists))])
    table = np.zeros(len(code.steps), sm.STEP)
    table["reads"], table["writes"], table["end"] = bounds[:-1:2], bounds[1::2], bounds[2::2]
    for name in ("unit", "stream", "cycles", "latency", "slots"):
        table[name] = [getattr(cost, name) for cost in code.costs]
    table["blocks"] = [cost.stall in ("membar", "branch resolving") for cost in code.costs]
    table["wavefronts"] = wavefronts
    return table, np.array([slot for slots in lists for slot in slots], np.int32)
