"""The instructions that warps ran, in order, with the memory that each one touched."""

from typing import NamedTuple

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.accesses import Site, WarpId
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.lanes import Lanes


class Transfer(NamedTuple):
    """Pieces of `size` bytes: at offsets in a CTA's shared memory, or at generic addresses."""

    site: Site
    space: str  # "shared" or "global", which includes parameters and constants
    addresses: Array
    size: int
    writes: bool


class Executed(NamedTuple):
    """One step of one warp. `lanes` is empty where its guard was false in all of them.

    A step that blocks is listed where it began. Asynchronous work adds its `transfers` to the step
    that issued it. `operands` has the values of `step.sources`, unless it is plain arithmetic.
    """

    warp: WarpId
    step: Step
    lanes: Lanes
    operands: tuple[Array, ...]
    transfers: list[Transfer]
