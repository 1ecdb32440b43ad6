"""The instructions that each lane runs alone: they read registers and write registers.

Every value travels as raw bits, in the unsigned numpy type of its width.
"""

from tiletwin.simulator.alu import (  # noqa: F401  (each one enters its forms in the table)
    approximations,
    comparisons,
    conversions,
    floats,
    integers,
    logic,
)
from tiletwin.simulator.alu.assembler import as_assembled
from tiletwin.simulator.alu.decoding import constant_bits, decode, lanewise
from tiletwin.simulator.alu.forms import SYNTAXES, opcodes_of, storage

OPCODES = frozenset(opcode for syntax in SYNTAXES for opcode in opcodes_of(syntax))

__all__ = [
    "OPCODES",
    "as_assembled",
    "constant_bits",
    "decode",
    "lanewise",
    "storage",
]
