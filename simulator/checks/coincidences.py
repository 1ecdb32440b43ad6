"""Threads that store one value to one place do no harm, unless it is the same only by chance.

`out[0] = x[blockIdx.x]` is such a chance, when a test fills x with ones. Its value depends on an
index in which the threads differ, and its address does not.
"""

from collections import defaultdict
from collections.abc import Iterable

from tiletwin.simulator.core.accesses import Site, WarpId
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.views import MachineView
from tiletwin.simulator.ptx.syntax import Special

_THREAD, _CTA_AXES = "%tid", ("%ctaid.x", "%ctaid.y", "%ctaid.z")
_POOLS_THREADS = ("shfl", "vote", "redux", "match", "bar", "barrier", "mma", "wmma")


class Coincidences:
    def __init__(self, machine: MachineView) -> None:
        self._kernel = machine.kernel
        self._writers: defaultdict[int, list[Step]] = defaultdict(list)
        for step in machine.kernel.steps:
            for slot in step.results:
                self._writers[slot].append(step)
        self._known: dict[tuple[Site, str], bool] = {}

    def is_chance(self, site: Site, one: WarpId, other: WarpId) -> bool:
        """Whether two threads of these warps, storing at `site`, might have had other values."""
        axes = zip(_CTA_AXES, one.block_index, other.block_index, strict=True)
        indices = [name for name, ours, theirs in axes if ours != theirs] or [_THREAD]
        return any(self._only_value_depends_on(site, index) for index in indices)

    def _only_value_depends_on(self, site: Site, index: str) -> bool:
        if (site, index) not in self._known:
            store = self._kernel.steps[self._kernel.pcs[id(site.instruction)]]
            places = {*store.sources, store.guard} - {*store.carried, None}
            self._known[site, index] = self._is_read_by(store.carried, index) and not any(
                _names(step, index) or _has_hidden_source(step) for step in self._behind(places)
            )
        return self._known[site, index]

    def _is_read_by(self, slots: Iterable[int], index: str) -> bool:
        """Whether some registers hold data from a place in global memory that `index` chooses."""
        behind = self._behind(slots, stops=_POOLS_THREADS if index == _THREAD else ())
        if index != _THREAD and any(_is(step, "ld", "shared") for step in behind):
            stores = [step for step in self._kernel.steps if _is(step, "st", "shared")]
            behind += self._behind(slot for step in stores for slot in step.carried)
        addresses = [slot for step in behind if _is(step, "ld", "global") for slot in step.sources]
        return any(_names(step, index) for step in self._behind(addresses))

    def _behind(self, slots: Iterable[int | None], stops: tuple[str, ...] = ()) -> list[Step]:
        """The steps that write these registers, those that write their sources, and so on."""
        found, seen = [], set(slots)
        pending = [slot for slot in seen if slot is not None]
        while pending:
            for step in self._writers[pending.pop()]:
                if step.instruction.opcode not in stops:
                    found.append(step)
                    pending += set(step.sources) - seen
                    seen.update(step.sources)
        return found


def _is(step: Step, opcode: str, space: str) -> bool:
    return step.instruction.opcode == opcode and space in step.instruction.name


def _names(step: Step, index: str) -> bool:
    names = (index, "%laneid", "%warpid") if index == _THREAD else (index, "%cluster")
    return any(
        isinstance(x, Special) and x.name.startswith(names) for x in step.instruction.operands
    )


def _has_hidden_source(step: Step) -> bool:
    """Whether its result went through memory that the kernel may have written, or a call."""
    x = step.instruction
    is_kernel_parameter = "param" in x.modifiers and "_param_" in str(x.operands[-1])
    return x.opcode in ("ld", "atom") and not (is_kernel_parameter or "global" in x.modifiers)
