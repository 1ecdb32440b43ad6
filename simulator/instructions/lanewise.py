"""Run the ALU's instructions on a warp's registers. Most of a kernel's steps come through here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator import alu
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.ptx.syntax import Constant


@instruction(*alu.OPCODES, batched=True)
def lanewise(d: Decoder) -> Action:
    operation = alu.decode(d.instruction)
    d.modifiers.clear()
    sources = [d.source(slot.operand, slot.type) for slot in operation.sources]
    results = [d.result(slot.operand, slot.type) for slot in operation.results]
    if len(results) == 1 and 1 <= len(sources) <= 2:
        run = _common(operation.run, results[0], sources)
    else:
        run = _general(operation.run, results, sources)
    if operation.open_bits:
        return noting_open_bits(d, operation.open_bits, run)
    if d.name in ("div", "rem") and d.instruction.modifiers[-1][0] in "su":
        divisor = operation.sources[1].operand
        if not (isinstance(divisor, Constant) and divisor.value):
            return _dividing(run, sources[1], results[0])
    d.arithmetic_on = tuple(sources)
    return run


def _dividing(run: Action, divisor: int, result: int) -> Action:
    def announce_then_run(warp: Warp, lanes: Lanes) -> Any:
        warp.machine.checks.divide(warp, lanes, divisor, result)
        return run(warp, lanes)

    return announce_then_run


def noting_open_bits(d: Decoder, reason: str, run: Action) -> Action:
    """Make an instruction leave a note that a GPU may give other bits than the simulator."""
    where, message = d.where, f"PTX does not fix the bits of {d.instruction.name}: {reason}"

    def note_then_run(warp: Warp, lanes: Lanes) -> Any:
        warp.machine.findings.add("unspecified", "note", where, message.rstrip(".") + ".")
        return run(warp, lanes)

    return note_then_run


def on_rows(function: Callable[..., Any], *operands: Array) -> Any:
    """Call a function of the ALU, which takes flat arrays, on operands of which some have rows."""
    if isinstance(function, np.ufunc):
        return function(*operands)
    shape = max((x.shape for x in operands), key=len)
    values = function(
        *[(x if x.shape == shape else x[None].repeat(shape[0], axis=0)).ravel() for x in operands]
    )
    if isinstance(values, np.ndarray):
        return values.reshape(shape)
    return [value.reshape(shape) for value in values]


def _common(function: Callable[..., Any], result: int, sources: list[int]) -> Action:
    """The same as `_general`, spelled out for one or two sources: it is twice as fast."""
    a, b, unary = sources[0], sources[-1], len(sources) == 1

    def run(warp: Warp, lanes: Lanes) -> None:
        registers = warp.registers
        x, y = registers[a], registers[b]
        if x.ndim == y.ndim == 1:
            value = function(x) if unary else function(x, y)
        else:
            value = on_rows(function, x) if unary else on_rows(function, x, y)
        if lanes.bits != warp.live:
            value = np.where(lanes.mask, value, registers[result])
        registers[result] = value

    return run


def _general(function: Callable[..., Any], results: list[int], sources: list[int]) -> Action:
    def run(warp: Warp, lanes: Lanes) -> None:
        registers = warp.registers
        operands = [registers[slot] for slot in sources]
        for operand in operands:
            if operand.ndim > 1:
                values = on_rows(function, *operands)
                break
        else:
            values = function(*operands)
        if len(results) == 1:
            warp.write(results[0], values, lanes)
        else:
            for slot, value in zip(results, values, strict=True):
                warp.write(slot, value, lanes)

    return run
