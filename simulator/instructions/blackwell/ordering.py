"""When two accesses to tensor memory are ordered.

Every access is asynchronous, so each kind has an agent of its own in the clocks: a warp's loads, a
warp's stores, and one thread's stream of MMAs and copies. Others come to follow that work only
through `tcgen05.wait` or `tcgen05.commit`. Work that they do not follow is a race, and an error.

The manual asks for more: `tcgen05.fence::before_thread_sync` ahead of the barrier that hands the
cells over, and `::after_thread_sync` behind it. Triton emits neither, so their lack is a warning.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tiletwin.simulator.core.accesses import Site, WarpId
from tiletwin.simulator.core.clocks import NOTHING, Clock
from tiletwin.simulator.core.findings import Severity
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.machine.cta import Cluster
from tiletwin.simulator.machine.warp import Action, Warp

MMA, COPY, LOAD, STORE = "tcgen05.mma", "tcgen05.cp", "tcgen05.ld", "tcgen05.st"


@dataclass(frozen=True, slots=True)
class TensorAccess:
    """One instruction's access, with what its thread knew when it issued it."""

    site: Site
    warp: Warp
    agent: int
    tick: int
    known: Clock
    fenced: Clock  # the part of that which a fence::after_thread_sync has followed


class Fences:
    """What a warp knew at its last `fence::after_thread_sync`."""

    def __init__(self, warp: Warp) -> None:
        self.known = NOTHING


class Race(NamedTuple):
    severity: Severity
    reason: str
    fix: str


def warp_agent(cluster: Cluster, warp: WarpId, work: str) -> int:
    """The agent that stands for one kind of a warp's work."""
    return cluster.agent((work, warp.cta_serial, warp.warp))


@instruction("tcgen05.fence::before_thread_sync")
def fence_before(d: Decoder) -> Action:
    d.needs_capability(100, 110)
    d.operands(0)

    def run(warp: Warp, lanes: Lanes) -> None:
        agent = warp_agent(warp.cta.cluster, warp.id, "tcgen05.fence")
        warp.clocks.observe(lanes, agent, warp.machine.history.now())

    return run


@instruction("tcgen05.fence::after_thread_sync")
def fence_after(d: Decoder) -> Action:
    d.needs_capability(100, 110)
    d.operands(0)

    def run(warp: Warp, lanes: Lanes) -> None:
        warp.state(Fences).known = warp.clocks.known(lanes)

    return run


def judge(agent: int, tick: int, later: TensorAccess) -> Race | None:
    """Say what is missing between the access that `agent` made at `tick` and a later one."""
    cluster = later.warp.cta.cluster
    site, warp = later.warp.machine.history[tick]
    is_known = later.known.knows(cluster.serial, agent, tick)
    in_one_stream = agent == later.agent and site.name in (MMA, COPY)
    if tick == later.tick or (in_one_stream and later.site.name == MMA):
        return None  # the tensor core runs an MMA after all that its thread issued before

    if not is_known and in_one_stream:
        # DeepGEMM refills its scales like this, so the order of issue seems to hold here too.
        reason = "They come from one thread, but only an MMA is promised to keep that order."
        return Race("warning", reason, site.advice)
    if not is_known:
        # Which of the two was meant to come first is not known, so both get their advice.
        advice = sorted({site.advice, later.site.advice} - {""})
        return Race("error", "Nothing orders the two.", " ".join(advice))

    by_warp = site.name in (LOAD, STORE)
    if not site.asynchronous or (by_warp and warp == later.warp.id):
        return None
    reason = "The threads are ordered, but tcgen05's work needs a fence to follow suit."
    fence = warp_agent(cluster, warp, "tcgen05.fence")
    if by_warp and not later.known.knows(cluster.serial, fence, tick):  # a commit has this fence
        fix = f"Put tcgen05.fence::before_thread_sync between the {site.name} and the barrier."
        return Race("warning", reason, fix)
    if later.site.asynchronous and not later.fenced.knows(cluster.serial, agent, tick):
        fix = f"Put tcgen05.fence::after_thread_sync between the barrier and the {later.site.name}."
        return Race("warning", reason, fix)
    return None


def report(
    race: Race, cell: str, tick: int, wrote: bool, later: TensorAccess, writes: bool
) -> None:
    """Put the finding at the later access, and quote the earlier one."""
    machine = later.warp.machine
    site, warp = machine.history[tick]
    machine.findings.add(
        "race",
        race.severity,
        later.site.where,
        f"this {later.site.name} by {later.warp} {'writes' if writes else 'reads'} {cell}, which "
        f"the {site.name} by {warp} {'writes' if wrote else 'reads'}. {race.reason}",
        related=[(f"the {site.name}", site.where)],
        fix=race.fix,
    )
