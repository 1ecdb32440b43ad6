"""wgmma: four warps multiply tiles of shared memory, in the background.

Each warp issues its part and moves on. The operation starts once all four have, reads shared
memory at some later time, and reaches the registers only at the wait that retires it.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.descriptors import INSTRUCTION_DEPTH_BYTES, Major
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.checks.in_flight import report_early_use
from tiletwin.simulator.core.doubts import Doubt, add_doubt, masks_from
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.waits import Obstacle, Wait, Waits
from tiletwin.simulator.instructions.cp_async import pending_limit
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.loads import require_whole_warp
from tiletwin.simulator.instructions.sparsity import Sparsity
from tiletwin.simulator.instructions.tensor_core import take_shape, take_types
from tiletwin.simulator.instructions.warpgroup import (
    ROWS,
    WARPS,
    InFlight,
    Part,
    Warpgroup,
    Wgmma,
    WgmmaForm,
    WgmmaOperand,
    resolve,
)
from tiletwin.simulator.machine.batch import stacked
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.ptx.syntax import Vector

_DENSE = np.empty(0, np.intp)
_MAJORS: tuple[Major, Major] = ("k", "mn")
_ADVICE = (
    "A wgmma reads its tiles until a wgmma.wait_group retires its group, and that covers only its "
    "own warpgroup: release or reuse them after that."
)


class _Warpgroups:
    def __init__(self, cta: Cta) -> None:
        firsts = range(0, len(cta.warps) - WARPS + 1, WARPS)
        self.all = [Warpgroup(cta.warps[first : first + WARPS]) for first in firsts]


class _Issuer:
    """One warp's view of its warpgroup's work."""

    def __init__(self, warp: Warp) -> None:
        warpgroups = warp.cta.state(_Warpgroups).all
        if warp.index // WARPS >= len(warpgroups):
            raise Trap("divergence", f"{warp} runs wgmma, but is not one of a whole 128 threads.")
        self.warpgroup = warpgroups[warp.index // WARPS]
        self.issued = 0
        self.latest: Wgmma | None = None
        self.groups: deque[Wgmma | None] = deque()  # the last wgmma up to each commit
        self.fenced: list[Array] | None = None  # the registers as the last wgmma.fence saw them


def _common_modifiers(d: Decoder) -> None:
    d.needs_capability(90, 90)
    d.require("sync")
    d.require("aligned")
    d.whole_warp()


def _decode_form(d: Decoder) -> tuple[WgmmaForm, Callable[[Warp], Array]]:
    m, n, k = take_shape(d)
    is_sparse = d.take("sp") is not None
    saturate = d.take("satfinite") is not None
    d_type, a_type, b_type = take_types(d, "wgmma")
    depth = INSTRUCTION_DEPTH_BYTES << is_sparse
    if m != ROWS or n not in range(8, 257, 8) or k * a_type.itemsize != depth:
        raise d.error(f"must be 64 rows by a multiple of 8 up to 256, and {depth} bytes deep.")
    a_in_registers = isinstance(d.operands(4, 10)[1], Vector)
    # Floats can be negated, and 16-bit ones transposed if they come from shared memory.
    signs = 0 if d_type.kind == "i" else 2
    transposes = 2 - a_in_registers if a_type.itemsize == 2 else 0
    accumulator, a, b, *rest = d.operands(4 + 2 * is_sparse + signs + transposes)
    sparsity = None
    if is_sparse:
        sparsity = Sparsity(d, 8 * a_type.itemsize, depth // 2, rest.pop(0), rest.pop(0))
    keeps, *constants = rest
    flags = [d.integer(constant) for constant in constants]
    sign_a, sign_b = flags[:signs] or (1, 1)
    a_major, b_major = (_MAJORS[flag != 0] for flag in [0, 0, *flags[signs:]][-2:])
    if a_in_registers:
        registers = tuple(d.source_list(d.items(a, 4), "b32"))
        left = WgmmaOperand(a_type, "k", sign_a < 0, None, registers)
    else:
        left = WgmmaOperand(a_type, a_major, sign_a < 0, d.source(a, "b64"))
    right = WgmmaOperand(b_type, b_major, sign_b < 0, d.source(b, "b64"))
    slots = tuple(d.result(item, "b32") for item in d.items(accumulator, n * d_type.itemsize // 8))
    site = d.site(
        "wgmma",
        asynchronous=True,
        async_proxy=True,
        collective=True,
        follows_values=True,
        advice=_ADVICE,
    )
    return WgmmaForm(site, n, d_type, left, right, slots, saturate, sparsity), d.predicate(keeps)


@instruction("wgmma.mma_async", batched=True)
def mma_async(d: Decoder) -> Action:
    _common_modifiers(d)
    form, keeps_sum = _decode_form(d)
    d.async_sources = [*d.sources, *d.results]
    d.sources, d.results = [], []  # a wgmma may share registers with those before it
    sparsity = form.sparsity
    descriptors = [x.descriptor for x in (form.a, form.b) if x.descriptor is not None]

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, "wgmma")
        issuer, registers, in_flight = warp.state(_Issuer), warp.registers, warp.in_flight
        c = _accumulators(warp, form) if warp.agree(keeps_sum(warp)).item(0) else None
        _check_fence(warp, issuer, form, form.accumulators if isinstance(c, list) else ())
        words = [warp.scalar(slot, lanes) for slot in descriptors]
        doubt = _pass_doubts(warp, form, keeps_sum=c is not None) if warp.doubts else None
        a = [registers[slot] for slot in form.a.registers]
        columns = sparsity.columns(warp.uniform(sparsity.slot)) if sparsity else _DENSE
        part = Part(words, a, c, warp.clocks.known(), doubt, columns)
        wgmma = issuer.latest = issuer.warpgroup.add_part(warp, issuer.issued, form, part)
        issuer.issued += 1
        for slot in form.a.registers:
            if entry := _pending(warp, slot):
                report_early_use(
                    warp, warp.step_of(warp.path), entry[0].form.site, "reads an accumulator"
                )
            in_flight[slot] = entry or (wgmma, None)
        in_flight.update(zip(form.accumulators, wgmma.entries, strict=True))

    return run


def _pass_doubts(warp: Warp, form: WgmmaForm, *, keeps_sum: bool) -> Doubt | None:
    """Undefined accumulators stay so if they are added to. Return the undefined bits of A."""
    for slot in form.accumulators:
        if (old := warp.doubts.pop(slot, None)) and keeps_sum:
            warp.doubts[slot] = Doubt(old.mask, old.origin._replace(is_copy=False))
    slots = form.a.registers
    return masks_from(warp, slots, lambda: stacked([warp.registers[slot] for slot in slots]))


def _accumulators(warp: Warp, form: WgmmaForm) -> Wgmma | list[Array | InFlight]:
    entries: list[InFlight | None] = list(map(warp.in_flight.get, form.accumulators))
    if entries[0] is not None and entries == entries[0][0].entries:
        return entries[0][0]
    return [_pending(warp, slot) or warp.registers[slot] for slot in form.accumulators]


def _pending(warp: Warp, slot: int) -> InFlight | None:
    entry = warp.in_flight.get(slot)
    return entry if entry is not None and entry[1] is not None else None


def _check_fence(
    warp: Warp, issuer: _Issuer, form: WgmmaForm, accumulators: tuple[int, ...]
) -> None:
    """A register that the warp has written needs wgmma.fence before the tensor core may use it."""
    registers, fenced = warp.registers, issuer.fenced
    fix = "Run wgmma.fence after the registers are written, before the first wgmma that uses them."
    if fenced is None:
        message = f"{warp} issues this wgmma with no wgmma.fence before it."
        warp.machine.findings.add("fence", "error", form.site.where, message, fix=fix)
        return
    if not (accumulators or form.a.registers):
        return
    changed = [
        registers[slot]
        for slot in (*form.a.registers, *accumulators)
        if registers[slot] is not fenced[slot] and not _pending(warp, slot)
    ]
    # A copy of a fenced register or of a constant has the same bytes, and ptxas removes the copy.
    if changed and not _places(changed) <= _places(fenced):
        message = (
            f"{warp} wrote a register of this wgmma after its last wgmma.fence. ptxas then adds a "
            "fence of its own, or runs the wgmmas one at a time."
        )
        warp.machine.findings.add("fence", "warning", form.site.where, message, fix=fix)


def _places(registers: list[Array]) -> set[int]:
    """Where registers start in the host's memory, which dropping followers' rows leaves alone."""
    return {register.ctypes.data for register in {id(x): x for x in registers}.values()}


@instruction("wgmma.fence")
def fence(d: Decoder) -> Action:
    _common_modifiers(d)

    def run(warp: Warp, lanes: Lanes) -> None:
        warp.state(_Issuer).fenced = warp.registers.copy()

    return run


@instruction("wgmma.commit_group")
def commit(d: Decoder) -> Action:
    _common_modifiers(d)

    def run(warp: Warp, lanes: Lanes) -> None:
        issuer = warp.state(_Issuer)
        issuer.groups.append(issuer.latest)

    return run


@instruction("wgmma.wait_group")
def wait(d: Decoder) -> Action:
    _common_modifiers(d)
    keep = pending_limit(d)

    def run(warp: Warp, lanes: Lanes) -> Waits:
        issuer, last = warp.state(_Issuer), None
        while len(issuer.groups) > keep:
            last = issuer.groups.popleft()
        if last is None:
            return
        while not last.is_complete:
            yield Wait(last.completed, "wgmma", partial(_explain, warp, last))
        warp.clocks.observe(lanes, issuer.warpgroup.agent, last.tick)
        for slot, entry in list(warp.in_flight.items()):
            if entry[0].number <= last.number:
                del warp.in_flight[slot]
                if entry[1] is not None:
                    warp.registers[slot] = resolve(entry, warp.index % WARPS)
                    if doubt := entry[0].doubt:
                        masks = entry[0].masks[entry[1]].reshape(WARPS, WARP_THREADS)
                        add_doubt(warp, slot, Doubt(masks[warp.index % WARPS], doubt.origin))
                    if issuer.fenced is not None:  # the tensor core's own write needs no fence
                        issuer.fenced[slot] = warp.registers[slot]

    return run


def _explain(warp: Warp, wgmma: Wgmma) -> Obstacle:
    warpgroup = warp.state(_Issuer).warpgroup.warps
    return Obstacle(
        "a wgmma",
        f"Only {len(wgmma.parts)} of the warpgroup's {WARPS} warps have issued it.",
        "Branch on the warpgroup's index, so that its four warps take the same path.",
        [("the wgmma", wgmma.form.site.where)],
        [other for other in warpgroup if other.index % WARPS not in wgmma.parts],
    )
