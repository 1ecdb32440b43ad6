"""When two accesses to tensor memory are ordered.

Threads come to follow tcgen05's work only through `tcgen05.wait` or `tcgen05.commit`. Work that
they do not follow is a race, and an error, unless it is a load whose value they had consumed.

The manual asks for more: `tcgen05.fence::before_thread_sync` ahead of the barrier that hands the
cells over, and `::after_thread_sync` behind it. Triton emits neither, so their lack is a note.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.kernels.blackwell.tensor_memory import COLUMNS, LANES
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.clocks import HAPPENED
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.findings import Severity
from tiletwin.simulator.core.lanes import ALL_LANES
from tiletwin.simulator.core.tensor_accesses import (
    BAND_LANES,
    COPY,
    LOAD,
    MMA,
    STORE,
    Region,
    TensorAccess,
    warp_agent,
)
from tiletwin.simulator.core.trails import why_harmless
from tiletwin.simulator.core.views import CtaView

_BANDS = LANES // BAND_LANES


class _Race(NamedTuple):
    severity: Severity
    reason: str
    fix: str


class _Ticks:
    """An agent works in order, so only its latest read and its latest write of a cell matter."""

    def __init__(self, cta: CtaView) -> None:
        self.latest: dict[tuple[int, bool], Array] = {}  # by (agent, whether it wrote)


class TensorRaces(Check):
    def touch_tensor_memory(
        self, cta: CtaView, region: Region, access: TensorAccess, writes: bool
    ) -> None:
        latest = cta.state(_Ticks).latest
        for (agent, wrote), ticks in latest.items():
            tick = int(ticks[region].max()) if wrote or writes else 0
            if tick and (race := _judge(agent, tick, access)):
                band, column = np.argwhere(ticks[region] == tick)[0]
                lane = BAND_LANES * range(_BANDS)[region.bands][band]
                cell = f"lane {lane}, column {region.columns.start + column} of tensor memory"
                self._report(race, cell + cta.shared.owner, tick, wrote, access, writes)
        if (access.agent, writes) not in latest:
            latest[access.agent, writes] = np.zeros((_BANDS, COLUMNS), np.int32)
        latest[access.agent, writes][region] = access.tick

    def _report(
        self, race: _Race, cell: str, tick: int, wrote: bool, later: TensorAccess, writes: bool
    ) -> None:
        """Put the finding at the later access, and quote the earlier one."""
        site, warp = self.machine.history[tick]
        load, deadline = later.tick if later.site.name == LOAD else 0, 0
        if site.name == LOAD:
            threads = later.known.table(warp.first_agent + WARP_THREADS)[HAPPENED]
            load, deadline = tick, int(threads[warp.first_agent :][:WARP_THREADS].max())
            if warp is later.warp.id and later.site.name not in (MMA, COPY):
                deadline = later.warp.clocks.mark(ALL_LANES)
        self.machine.findings.add(
            "race",
            race.severity,
            later.site.where,
            f"this {later.site.name} by {later.warp} {'writes' if writes else 'reads'} {cell}, "
            f"which the {site.name} by {warp} {'writes' if wrote else 'reads'}. {race.reason}",
            related=[(f"the {site.name}", site.where)],
            fix=race.fix,
            excuse=partial(why_harmless, self.machine, load, ALL_LANES.bits, deadline)
            if load
            else None,
            explains=["uninitialized"],
        )


def _judge(agent: int, tick: int, later: TensorAccess) -> _Race | None:
    """Say what is missing between the access that `agent` made at `tick` and a later one."""
    cluster = later.warp.cta.cluster
    site, warp = later.warp.machine.history[tick]
    is_known = later.known.knows(agent, tick)
    in_one_stream = agent == later.agent and site.name in (MMA, COPY)
    if tick == later.tick or (in_one_stream and later.site.name == MMA):
        return None  # the tensor core runs an MMA after all that its thread issued before

    if not is_known and in_one_stream:
        # DeepGEMM refills its scales like this, so the order of issue seems to hold here too.
        reason = "They come from one thread, but only an MMA is promised to keep that order."
        return _Race("note", reason, site.advice)
    if not is_known:
        # Which of the two was meant to come first is not known, so both get their advice.
        advice = sorted({site.advice, later.site.advice} - {""})
        return _Race("error", "Nothing orders the two.", " ".join(advice))

    by_warp = site.name in (LOAD, STORE)
    if not site.asynchronous or (by_warp and warp == later.warp.id):
        return None
    reason = "The threads are ordered, but tcgen05's work needs a fence to follow suit."
    fence = warp_agent(cluster, warp, "tcgen05.fence")
    if by_warp and not later.known.knows(fence, tick):  # a commit has this fence
        fix = f"Put tcgen05.fence::before_thread_sync between the {site.name} and the barrier."
        return _Race("note", reason, fix)
    if later.site.asynchronous and not later.fenced.knows(agent, tick):
        fix = f"Put tcgen05.fence::after_thread_sync between the barrier and the {later.site.name}."
        return _Race("note", reason, fix)
    return None
