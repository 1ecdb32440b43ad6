"""Follow undefined bits, to see whether anything depends on them.

They come from memory and registers that nothing wrote, from a shuffle with an absent lane, and
from a division by zero. Working kernels hold such bits and then discard them: a compiler hoists a
load above its guard, or a tile hangs over an edge. So they are a fault only where they reach
global memory, a branch or an address.
"""

import re
from collections.abc import Callable
from functools import reduce

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.alu import OPCODES
from tiletwin.simulator.checks.cancellation import Drifts
from tiletwin.simulator.core.accesses import Access, Site
from tiletwin.simulator.core.doubts import (
    Doubt,
    Origin,
    all_bits,
    lanes_in_doubt,
    no_bits,
    set_doubt,
)
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.findings import Severity, SourceLine
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.lanes import Lanes, lanes_where
from tiletwin.simulator.core.views import MemoryView, WarpView

_WRITE_FIRST = "Write these bytes first (zeros, if they are padding), or do not read them."
_USES = {"st": "store", "ld": "load", "bra": "branch", "atom": "atomic", "red": "atomic"}
_NUMBERS = re.compile(
    r"\b(u?(char|short|int|long|longlong)\d?|(float|double)\d?|unsigned|bool|(__)?half2?"
    r"|(__)?nv_\w+|u?int\d+_t|size_t)\b"
)

# These only move bits about. With each goes the first of its operands that steer it.
_MOVES = {"mov": 9, "and": 9, "or": 9, "not": 9, "lop3": 9, "brev": 9, "movmatrix": 9, "vote": 9}
_MOVES |= {"shl": 1, "shr": 1, "bfe": 1, "bfi": 2, "shf": 2, "prmt": 2, "selp": 2, "slct": 2}
_CARRIES_UP = ("add", "sub", "mul", "mad", "neg")
_ONLY_REGISTERS = OPCODES | {"vote", "mma", "movmatrix", "cvta", "mapa", "redux", "match"}


class Undefined(Check):
    def read(self, memory: MemoryView, offsets: Array, size: int, access: Access) -> None:
        masks = memory.undefined(offsets, size)
        if masks is None:
            return
        site, (piece, byte) = access.site, np.argwhere(masks)[0].tolist()
        offset = offsets.item(piece) + byte
        origin = memory.masks.origin_at(offset) if memory.masks else None
        if origin is None:
            message = (
                f"this {site.name} by {access.who(piece)} reads {memory.describe(offset)}, which "
                "nothing has written."
            )
            origin = Origin(site.where, message, _WRITE_FIRST, is_private=False)
            self.machine.findings.add("uninitialized", "note", site.where, message)
        (access.whole or access).undefined = origin
        only_overwrites = site.instruction and "exch" in site.instruction.modifiers
        if not site.follows_values and (site.observes or not only_overwrites):
            report_use(access.warp, site.name, site.where, origin)

    def write(
        self,
        memory: MemoryView,
        offsets: Array,
        data: Array,
        access: Access,
        unchanged: Callable[[], Array],
    ) -> None:
        memory.define(offsets, data.shape[-1])

    def write_undefined(
        self, memory: MemoryView, offsets: Array, masks: Array, access: Access
    ) -> None:
        origin, site = access.masks_of, access.site
        assert origin is not None
        if memory.masks is not None:  # on the chip, they may yet be discarded
            memory.masks.put(offsets[:, None] + np.arange(masks.shape[1]), masks, origin)
        elif np.count_nonzero(masks):
            severity = self._severity_of_copy(memory, masks, site) if origin.is_copy else "error"
            if severity != "error":
                padding = " They reach global memory unchanged, as a struct's padding does."
                origin = origin._replace(message=origin.message + padding)
            report_use(access.warp, site.name, site.where, origin, severity)

    def _severity_of_copy(self, memory: MemoryView, masks: Array, site: Site) -> Severity:
        """PTX has no structs, so go by the pointer's declared type and the shape of the gaps."""
        kernel = self.machine.kernel
        declared = dict(zip(kernel.parameter_names, kernel.parameter_types, strict=True))
        pointer = declared.get(memory.name, "")
        if _NUMBERS.search(pointer):
            return "error"
        modifiers = set(site.instruction.modifiers if site.instruction else ())
        if modifiers & {"u8", "b8"} and (pointer or masks.shape[1] > 1):
            return "note"  # a compiler copies padding as bytes
        if masks.all(axis=1).any():
            return "warning" if pointer and masks.shape[1] <= 4 else "error"
        return "note" if pointer or (masks == masks[0]).all() else "error"

    def shuffle(self, warp: WarpView, lanes: Lanes, value: int, route: Array, result: int) -> None:
        mask, origin = warp.doubts.get(value) or (no_bits(warp.registers[value]), None)
        mask, drift = mask[route], warp.state(Drifts).of(value)[route] if origin else None
        if lanes.count < len(route):
            absent = ~lanes.mask[route] & lanes.mask
            if (readers := lanes_where(absent)).bits:
                mask, drift = mask | all_bits(mask, absent), None
                origin = Origin(
                    warp.step_of(warp.path).where,
                    f"in this shuffle, lane {readers.first} of {warp} reads lane "
                    f"{route[readers.first]}, which takes no part, so the value is undefined.",
                    "Keep all 32 lanes running and give the spare ones a neutral value, or drop "
                    "the value.",
                    is_copy=False,
                )
        if origin:
            warp.state(Drifts).set_doubt(result, lanes, Doubt(mask, origin), drift)
        else:
            set_doubt(warp, result, lanes, None)

    def divide(self, warp: WarpView, lanes: Lanes, divisor: int, result: int) -> None:
        values = warp.registers[divisor]
        if np.count_nonzero(values) == values.size:
            return
        by_zero = lanes_where(warp.agree((values == 0) & lanes.mask))
        if by_zero.bits:
            origin = Origin(
                warp.step_of(warp.path).where,
                f"lane {by_zero.first} of {warp} divides an integer by zero here, so the result is "
                "undefined.",
                "Guard the division, or make the divisor 1 where the result is not needed.",
                is_copy=False,
            )
            mask = all_bits(warp.registers[result], by_zero.mask)
            set_doubt(warp, result, by_zero, Doubt(mask, origin))


def follow_doubts(warp: WarpView, step: Step, lanes: Lanes) -> None:
    """`lanes` are about to run `step`, and its guard or one of its registers is in doubt."""
    doubts, opcode = warp.doubts, step.instruction.opcode
    sources = {
        slot: doubts[slot]
        for slot in step.sources
        if slot in doubts
        and slot not in step.carried
        and lanes_where(lanes_in_doubt(doubts[slot].mask)).bits & lanes.bits
    }
    guard = None if step.guard is None else doubts.get(step.guard)
    wavering = lanes_where(guard.mask & warp.path.lanes.mask) if guard else None

    if opcode in _ONLY_REGISTERS or step.instruction.name.startswith("wmma.mma"):
        if sources:
            origin = next(iter(sources.values())).origin
            is_copy = origin.is_copy and (opcode in _MOVES or _is_integer_cvt(step))
            origin, drifts = origin._replace(is_copy=is_copy), warp.state(Drifts)
            drift = drifts.after(step)
            for slot, mask in zip(step.results, _spread(warp, step, lanes, sources), strict=True):
                drifts.set_doubt(slot, lanes, Doubt(mask, origin), drift)
        else:
            for slot in step.results:
                set_doubt(warp, slot, lanes, None)
        if guard and wavering and wavering.bits:
            for slot in step.results:
                mask = all_bits(warp.registers[slot], wavering.mask)
                set_doubt(warp, slot, wavering, Doubt(mask, guard.origin._replace(is_copy=False)))
        return

    for doubt in [*sources.values(), *([guard] if guard and wavering and wavering.bits else [])]:
        # Spare lanes often choose between values that are then dropped, and a compiler may branch.
        severity: Severity = "warning" if opcode == "bra" and doubt.origin.is_private else "error"
        report_use(warp, _USES.get(opcode, opcode), step.where, doubt.origin, severity)
    for slot in step.results:
        if slot not in step.carried:
            set_doubt(warp, slot, lanes, None)


def _spread(warp: WarpView, step: Step, lanes: Lanes, sources: dict[int, Doubt]) -> list[Array]:
    """The undefined bits of each result of an instruction that touches only registers."""
    opcode, modifiers = step.instruction.opcode, step.instruction.modifiers
    masks = [doubt.mask for doubt in sources.values()]
    results = [warp.registers[slot] for slot in step.results]
    if opcode == "xor" or (opcode == "mov" and len(step.operands or ()) == len(results) == 1):
        return [reduce(np.bitwise_or, masks)]
    touched = reduce(np.bitwise_or, map(lanes_in_doubt, masks))
    is_packed = any(modifier.endswith("x2") for modifier in modifiers)
    is_alike = all(x.dtype == results[0].dtype for x in (*masks, *results))
    if opcode in _MOVES or _is_integer_cvt(step):
        steering = (step.operands or ())[_MOVES.get(opcode, 9) :]
        if sources.keys().isdisjoint(steering):
            return _differences(warp, step, lanes, sources)
    elif opcode in ("mma", "wmma"):
        changes = _differences(warp, step, lanes, sources)
        return [all_bits(change, change != 0) for change in changes]
    elif opcode in ("redux", "match"):
        touched = lanes.mask
    elif is_packed and opcode == "cvt" and results[0].itemsize > 1:
        return list(map(_by_halves, _differences(warp, step, lanes, sources)))
    elif is_packed and is_alike:
        return [_by_halves(reduce(np.bitwise_or, masks))] * len(results)
    elif opcode in _CARRIES_UP and modifiers[-1][0] in "su":
        if opcode in ("mul", "mad") and len(sources) == 1:  # a product with zero is zero
            touched &= _differences(warp, step, lanes, sources)[0] != 0
        if is_alike and len(results) == 1 and not {"hi", "sat"} & set(modifiers):
            mask = reduce(np.bitwise_or, masks)
            return [(mask | -mask) & all_bits(mask, touched)]
    return [all_bits(result, touched) for result in results]


def _is_integer_cvt(step: Step) -> bool:
    instruction = step.instruction
    return instruction.opcode == "cvt" and all(
        modifier[0] in "su" and modifier[1:].isdigit() for modifier in instruction.modifiers
    )


def _by_halves(mask: Array) -> Array:
    halves = mask.view(f"u{mask.itemsize // 2}")
    return all_bits(halves, halves != 0).view(mask.dtype)


def _differences(warp: WarpView, step: Step, lanes: Lanes, doubts: dict[int, Doubt]) -> list[Array]:
    """Run a step with the undefined bits all clear, and then all set, which makes a float NaN."""
    warp.catch_up()
    registers, outcomes = warp.registers, []
    before = {slot: registers[slot] for slot in step.registers}
    for is_set in (False, True):
        for slot, doubt in doubts.items():
            value, mask = _raw(before[slot]), _raw(doubt.mask)
            registers[slot] = ((value | mask) ^ (0 if is_set else mask)).view(doubt.mask.dtype)
        step.run(warp, lanes)
        warp.catch_up()
        outcomes.append([registers[slot] for slot in step.results])
        for slot, value in before.items():
            registers[slot] = value
    return [
        warp.agree((_raw(clear) ^ _raw(full)) & _raw(all_bits(clear, lanes.mask))).view(clear.dtype)
        for clear, full in zip(*outcomes, strict=True)
    ]


def _raw(register: Array) -> Array:
    return np.ascontiguousarray(register).view(np.uint8)


def report_use(
    warp: WarpView, use: str, where: SourceLine, origin: Origin, severity: Severity = "error"
) -> None:
    related = [(f"this {use} depends on it", where)] * (where != origin.where)
    warp.machine.findings.add(
        "uninitialized", severity, origin.where, origin.message, related=related, fix=origin.fix
    )
