"""Branches, calls and exits, and the instructions that only steer the hardware's scheduler."""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import round_down
from tiletwin.reference.base.occupancy import REGISTERS_PER_SM
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.alu import storage
from tiletwin.simulator.checks.dependent_launch import previous_kernel_agent
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.kernel import Routine
from tiletwin.simulator.core.lanes import Lanes, lanes_of, lanes_where
from tiletwin.simulator.core.paths import Frame
from tiletwin.simulator.core.waits import Obstacle, Signal, Wait, Waits
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.ptx.syntax import Label, Operand, Symbol, Variable

# A function that the driver supplies. It takes and returns bytes [32, size].
Builtin: TypeAlias = Callable[[Warp, Lanes, list[Array]], Array | None]
BUILTINS: dict[str, Builtin] = {}

MAX_CALL_DEPTH = 1000


@instruction("bra")
def branch(d: Decoder) -> Action:
    d.take("uni")
    target = _target(d, _label(d, d.operands(1)[0]))
    return lambda warp, lanes: warp.branch(lanes, target)


@instruction("brx.idx")
def branch_by_index(d: Decoder) -> Action:
    d.take("uni")
    index_operand, table = d.operands(2)
    index = d.source(index_operand, "u32")
    labels = d.routine.function.branch_targets.get(_label(d, table), ())
    targets = [_target(d, label) for label in labels]

    def run(warp: Warp, lanes: Lanes) -> None:
        for choice, choosers in lanes_by_value(warp.registers[index], lanes):
            if choice >= len(targets):
                raise Trap("trap", f"{warp} takes entry {choice} of a table of {len(targets)}.")
            warp.branch(choosers, targets[choice])

    return run


def lanes_by_value(register: Array, lanes: Lanes) -> Iterator[tuple[int, Lanes]]:
    """Each value that a register has in `lanes`, with the lanes that have it."""
    if lanes.count == 1 or len(set(register.tolist())) == 1:
        yield register.item(lanes.first), lanes
        return
    left = lanes.bits
    while left:
        value = register[lanes_of(left).first]
        same = lanes_where(register == value).bits & left
        yield int(value), lanes_of(same)
        left &= ~same


def _label(d: Decoder, operand: Operand) -> str:
    if not isinstance(operand, Label):
        raise d.error("needs a label.")
    return operand.name


def _target(d: Decoder, label: str) -> int:
    if label not in d.routine.function.labels:
        raise d.error(f"goes to {label}, which is not a label of this function.")
    d.targets.append(d.routine.start + d.routine.function.labels[label])
    return d.targets[-1]


@instruction("exit", "ret")
def leave(d: Decoder) -> Action:
    d.take("uni")
    d.operands(0)
    if d.name == "exit" or d.routine.function.is_entry:
        return lambda warp, lanes: warp.exit(lanes)

    def run(warp: Warp, lanes: Lanes) -> None:
        *stack, frame = warp.path.stack
        warp.catch_up()
        frame.finish(warp, lanes)
        warp.branch(lanes, frame.return_pc, tuple(stack))

    return run


@instruction("trap")
def trap(d: Decoder) -> Action:
    def run(warp: Warp, lanes: Lanes) -> None:
        for warning in warp.machine.kernel.warnings:
            if warning.topic == "trap":
                message = f"{warp} has run a trap that the compiler put here, warning: "
                fix = "Stage the tile in shared memory: a thread's own array is in local memory."
                raise Trap("trap", f"{message}{warning.message}.", fix)
        raise Trap("trap", f"{warp} has run a trap, in {lanes}.")

    return run


class _Place:
    """Where an argument or a result is passed: a `.param` variable of a frame, or a register."""

    def __init__(self, size: int, offset: int | None = None, slot: int = 0) -> None:
        self.size, self.offset, self.slot = size, offset, slot

    def get(self, warp: Warp, base: int) -> Array:
        if self.offset is None:
            return warp.registers[self.slot].copy()[..., None].view(np.uint8)
        return warp.local.data[..., base + self.offset :][..., : self.size].copy()

    def put(self, warp: Warp, lanes: Lanes, base: int, data: Array) -> None:
        if self.offset is None:
            warp.write(self.slot, data.view(warp.registers[self.slot].dtype)[..., 0], lanes)
        else:
            index = lanes.index, slice(base + self.offset, base + self.offset + self.size)
            warp.local.poke(index, data[..., lanes.index, :])
            warp.local.masks.bits[index] = 0

    def pass_masks(
        self, warp: Warp, lanes: Lanes, base: int, giver: "_Place", its_base: int
    ) -> None:
        """Take the undefined bits of the place whose bytes this one has just been given."""
        if self.offset is not None and giver.offset is not None:
            source, target = its_base + giver.offset, base + self.offset
            spans = ((lanes.index, slice(at, at + self.size)) for at in (source, target))
            warp.local.masks.copy(*spans)


def _caller_place(d: Decoder, operand: Operand, formal: Variable | None) -> _Place:
    function = d.routine.function
    if isinstance(operand, Symbol) and operand.name in d.routine.frame_offsets:
        own = {v.name: v for v in [*function.parameters, *function.returns]} | function.variables
        return _Place(own[operand.name].size, d.routine.frame_offsets[operand.name])
    type = formal.type if formal else getattr(operand, "type", "b32")
    return _Place(storage(type).itemsize, slot=d.source(operand, type))


def _callee_places(d: Decoder, callee: Routine, variables: list[Variable]) -> list[_Place]:
    return [
        _Place(variable.size, callee.frame_offsets[variable.name])
        if variable.space == "param"
        else _Place(variable.size, slot=d.linker.register(callee, variable.name, variable.type))
        for variable in variables
    ]


@instruction("call", batched=True)
def call(d: Decoder) -> Action:
    d.take("uni")
    result_list, target, argument_list, *_ = d.operands(3, 4)
    declared = d.linker.module.functions.get(target.name) if isinstance(target, Symbol) else None

    def places(operands: Operand, formals: list[Variable]) -> list[_Place]:
        items = d.items(operands, len(formals) if declared else None)
        return [_caller_place(d, x, formals[i] if declared else None) for i, x in enumerate(items)]

    arguments = places(argument_list, declared.parameters if declared else [])
    results = places(result_list, declared.returns if declared else [])
    if declared is not None and not declared.defined:
        if declared.name not in BUILTINS:
            raise d.error(f"calls {declared.name}, which is not defined in this source.")
        d.is_solitary = declared.name not in ("malloc", "free")  # the heap cannot be rolled back
        return _call_builtin(d.routine, BUILTINS[declared.name], arguments, results)

    addresses = d.linker.module.function_addresses()
    entries = {
        addresses[name]: enter
        for name, callee in d.linker.routines.items()
        if declared in (None, callee.function) and (enter := _entry(d, callee, arguments, results))
    }
    if declared is not None and not entries:
        raise d.error(f"does not fit the parameters of {declared.name}.")
    address = d.source(target, "b64")

    def run(warp: Warp, lanes: Lanes) -> None:
        return_pc = warp.path.pc
        for number, callers in lanes_by_value(warp.uniform(address), lanes):
            if number not in entries:
                raise Trap("trap", f"{warp} calls {number:#x}, which is no function of this type.")
            entries[number](warp, callers, return_pc)

    return run


def _frame_base(warp: Warp) -> int:
    return warp.path.stack[-1].base if warp.path.stack else 0


def _call_builtin(
    caller: Routine, builtin: Builtin, arguments: list[_Place], results: list[_Place]
) -> Action:
    def run(warp: Warp, lanes: Lanes) -> None:
        base = _frame_base(warp)
        warp.local.reserve(base + caller.frame_bytes)
        if (batch := warp.machine.batch) is not None:
            batch.dismiss()  # each cluster prints for itself
        value = builtin(warp, lanes, [leading(place.get(warp, base), 2) for place in arguments])
        if value is not None and results:
            results[0].put(warp, lanes, base, value)

    return run


def _entry(
    d: Decoder, callee: Routine, arguments: list[_Place], results: list[_Place]
) -> Callable[[Warp, Lanes, int], None] | None:
    """How this call enters `callee`, or None if their signatures differ."""
    caller, function = d.routine, callee.function
    if function.is_entry:
        return None
    parameters = _callee_places(d, callee, function.parameters)
    returns = _callee_places(d, callee, function.returns)
    sizes = [[place.size for place in x] for x in (arguments, results, parameters, returns)]
    if sizes[:2] != sizes[2:]:
        return None

    def enter(warp: Warp, lanes: Lanes, return_pc: int) -> None:
        warp.catch_up()
        stack, caller_base = warp.path.stack, _frame_base(warp)
        if len(stack) == MAX_CALL_DEPTH:
            raise Trap("endless-loop", f"calls are {len(stack)} deep.", "End the recursion.")
        base = caller_base + caller.frame_bytes
        warp.local.reserve(base + callee.frame_bytes)
        # A function has one set of registers, so a recursive call must put them back afterwards.
        own = [*callee.slots.values(), *callee.address_slots]
        recursive = any(frame.callee is callee for frame in stack)
        saved = {slot: warp.registers[slot] for slot in own} if recursive else {}

        def finish(warp: Warp, lanes: Lanes) -> None:
            values = [place.get(warp, base) for place in returns]
            for slot, value in saved.items():
                warp.write(slot, value, lanes)
            for place, value, giver in zip(results, values, returns, strict=True):
                place.put(warp, lanes, caller_base, value)
                place.pass_masks(warp, lanes, caller_base, giver, base)

        values = [place.get(warp, caller_base) for place in arguments]
        warp.local.masks.put((lanes.index, slice(base, base + callee.frame_bytes)), 0xFF, None)
        for place, value, giver in zip(parameters, values, arguments, strict=True):
            place.put(warp, lanes, base, value)
            place.pass_masks(warp, lanes, base, giver, caller_base)
        for slot, offset in callee.address_slots.items():
            warp.write(slot, np.full_like(warp.registers[slot], base + offset), lanes)
        warp.branch(lanes, callee.start, (*stack, Frame(return_pc, callee, base, finish)))

    return enter


class _RegisterPool:
    """The registers a thread that each warp holds. A kernel starts with all that it may have."""

    def __init__(self, cta: Cta) -> None:
        directives = cta.machine.kernel.entry.function.directives
        share = REGISTERS_PER_SM // max(1, *directives.get("minnctapersm", (1,)))
        most = min(round_down(share // (len(cta.warps) * WARP_THREADS), 8), 256)
        self.counts = [directives.get("maxnreg", (most,))[0]] * len(cta.warps)
        self.total = sum(self.counts)
        # The warps whose count is sure. The assembler chooses the first, within these bounds.
        threads = math.prod(directives.get("maxntid") or directives.get("reqntid") or (0,))
        is_bound = "maxnreg" in directives or (threads == cta.threads and most < 256)
        self.known = set(range(len(cta.warps) * is_bound))
        self.released = Signal()

    def explain(self, warp: Warp, count: int) -> Obstacle:
        free = self.total - sum(self.counts) + self.counts[warp.index]
        return Obstacle(
            f"{count} registers a thread",
            f"The CTA's other warps leave it only {free}.",
            "Lower the counts, or release more with setmaxnreg.dec, until their sum is at most "
            f"{self.total * WARP_THREADS} over all threads.",
        )


@instruction("setmaxnreg")
def set_max_registers(d: Decoder) -> Action:
    d.needs_capability(90)
    increases = d.require("inc", "dec") == "inc"
    for choices in (("sync",), ("aligned",), ("u32",)):
        d.require(*choices)
    count = d.integer(d.operands(1)[0])
    if count not in range(24, 257, 8):
        raise d.error(f"asks for {count} registers, but must ask for a multiple of 8, 24 to 256.")
    d.whole_warp()

    def run(warp: Warp, lanes: Lanes) -> Waits:
        pool = warp.cta.state(_RegisterPool)
        held = pool.counts[warp.index] if warp.index in pool.known else None
        warp.machine.checks.set_registers(warp, count, increases, held)
        while sum(pool.counts) - pool.counts[warp.index] + count > pool.total:
            yield Wait(pool.released, "registers", lambda: pool.explain(warp, count))
        pool.counts[warp.index] = count
        pool.known.add(warp.index)
        pool.released.notify()

    return run


@instruction("griddepcontrol.wait")
def wait_for_previous_kernel(d: Decoder) -> Action:
    site = d.site("griddepcontrol.wait")

    def run(warp: Warp, lanes: Lanes) -> None:
        warp.clocks.observe(lanes, previous_kernel_agent(warp), warp.access(site, lanes).tick)

    return run


@instruction("griddepcontrol.launch_dependents", "nanosleep", "pmevent")
def pace(d: Decoder) -> Action:
    """These change only timing. The simulator ends each launch before it starts the next."""
    d.take("u32", "mask")
    return lambda warp, lanes: None
