"""Accesses to Blackwell's tensor memory.

Every one is asynchronous, so each kind has an agent of its own in the clocks: a warp's loads, a
warp's stores, and one thread's stream of MMAs and copies.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tiletwin.simulator.core.accesses import Site, WarpId
from tiletwin.simulator.core.clocks import Clock

if TYPE_CHECKING:
    from tiletwin.simulator.core.views import ClusterView, WarpView

MMA, COPY, LOAD, STORE = "tcgen05.mma", "tcgen05.cp", "tcgen05.ld", "tcgen05.st"
BAND_LANES = 16  # no instruction touches fewer neighbouring lanes, so the checks need be no finer


class Region(NamedTuple):
    """Some bands of 16 lanes, in a run of columns."""

    bands: slice
    columns: slice


@dataclass(frozen=True, slots=True)
class TensorAccess:
    """One instruction's access, with what its thread knew when it issued it."""

    site: Site
    warp: "WarpView"
    agent: int
    tick: int
    known: Clock
    fenced: Clock  # the part of that which a fence::after_thread_sync has followed


def warp_agent(cluster: "ClusterView", warp: WarpId, work: str) -> int:
    """The agent that stands for one kind of a warp's work."""
    return cluster.agent((work, warp.cta_serial, warp.warp))
