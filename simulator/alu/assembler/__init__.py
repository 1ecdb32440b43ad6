"""What the assembler, ptxas, does to a function's arithmetic that changes its bits.

PTX lets it fuse a multiply with an add, and it works out functions of constants itself, more
exactly than the GPU would. The rules here were derived from its machine code.
"""

from dataclasses import replace

from tiletwin.simulator.alu.assembler.fusion import Fusion
from tiletwin.simulator.alu.assembler.values import trace_values
from tiletwin.simulator.ptx.syntax import Function


def as_assembled(function: Function, capability: int) -> Function:
    """Return the function with some instructions `Rewritten`. Each keeps its place in the body."""
    if not any(x.opcode in ("mul", "div") or "approx" in x.modifiers for x in function.body):
        return function
    rewritten = Fusion(trace_values(function), capability).rewritten
    return replace(function, body=[rewritten.get(i, x) for i, x in enumerate(function.body)])
