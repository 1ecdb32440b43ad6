"""Values that depend on memory which nothing wrote. `checks.unwritten` follows them."""

from typing import NamedTuple

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.findings import Severity, SourceLine

FIX = "Write these bytes first (zeros, if they are padding), or do not read them."


class UnwrittenRead(NamedTuple):
    where: SourceLine
    message: str
    mask: Array  # the bits [piece, size] to invert: all those of each byte that nothing wrote
    severity: Severity = "error"  # of depending on it
    fix: str = FIX


class Doubt(NamedTuple):
    """What a register would hold, in `lanes`, had the unwritten bytes been different."""

    other: Array
    lanes: int
    origin: UnwrittenRead
