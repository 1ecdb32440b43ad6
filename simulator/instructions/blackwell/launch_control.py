"""Cluster launch control: a running cluster cancels one that has not started, to do its work.

The manual promises no order, and a request may fail while clusters remain. So the seed picks which
cluster is handed out, and now and then that none is. The machine runs only a few clusters at once,
which leaves the others to be taken.
"""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.kernels.blackwell.pipelines import RESPONSE_BYTES
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.accesses import cta_name
from tiletwin.simulator.core.findings import SourceLine, Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.blackwell.stream import for_each_lane
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.machine.addressing import check_alignment, find_shared
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.mbarrier import find_barrier
from tiletwin.simulator.machine.scheduler import Machine
from tiletwin.simulator.machine.warp import Action, Warp

EARLY_FAILURE_RATE = 0.1

# A response is opaque. Ours is a block index and a flag, all inverted so that no kernel gets by
# with reading it directly.
_NO_BLOCK = 0x7FFFFFFF
_FAILURE = ~np.array([_NO_BLOCK, _NO_BLOCK, _NO_BLOCK, 0], np.uint32)


class _Refusal:
    """Where a CTA saw a request fail, if it has."""

    def __init__(self, cta: Cta) -> None:
        self.seen_at: SourceLine | None = None


@instruction("clusterlaunchcontrol.try_cancel")
def try_cancel(d: Decoder) -> Action:
    d.needs_capability(100)
    d.is_solitary = False
    for modifier in ("async", "mbarrier::complete_tx::bytes", "b128"):
        d.require(modifier)
    space, is_multicast = d.take_space(), d.take("multicast::cluster::all") is not None
    response, barrier = (d.pointer(operand, space) for operand in d.operands(2))
    advice = "Wait on its mbarrier before reading the response."
    site = d.site("try_cancel", asynchronous=True, async_proxy=True, advice=advice)

    def run_one(warp: Warp, lane: Lanes) -> None:
        if seen_at := warp.cta.state(_Refusal).seen_at:
            raise Trap(
                "launch-control",
                f"{warp.cta} asks for another cluster, after it saw a request fail at {seen_at}.",
                "Stop asking at the first failure: what happens after it is undefined.",
            )
        offset, barrier_offset = (
            find_shared(warp, pointer.scalar(warp, lane) % 2**32)[1]
            for pointer in (response, barrier)
        )
        offsets, request = np.array([offset]), warp.access(site, lane)
        check_alignment(offsets, RESPONSE_BYTES, request)
        issued = warp.clocks.release(lane)

        def effect() -> None:
            answer = _take_cluster(warp.machine, warp, site.where).view(np.uint8)[None]
            for cta in warp.cta.cluster.ctas if is_multicast else [warp.cta]:
                target = find_barrier(cta, barrier_offset, request)
                access = warp.async_access(site, target.agent, issued)
                cta.shared.write(offsets, answer, access)
                target.deliver(access, issued, RESPONSE_BYTES)

        warp.machine.issue(warp, site, warp.cta.shared.stage_name(offset), effect)

    return for_each_lane(run_one)


def _take_cluster(machine: Machine, warp: Warp, where: SourceLine) -> Array:
    if not machine.waiting or machine.random.random() < EARLY_FAILURE_RATE:
        return _FAILURE
    first_block = machine.waiting.pop(machine.random.randrange(len(machine.waiting)))
    machine.timeline.instant("cancel", warp, where, cta_name(first_block))
    return ~np.array([*first_block, 1], np.uint32)


@instruction("clusterlaunchcontrol.query_cancel")
def query_cancel(d: Decoder) -> Action:
    d.needs_capability(100)
    axes = {f"get_first_ctaid::{name}": axis for axis, name in enumerate("xyz")}
    query = d.require("is_canceled", "get_first_ctaid", *axes)
    d.require("b128")
    target, source = d.operands(2)
    response = d.source(source, "b128")

    def words_of(warp: Warp) -> Array:
        """Each lane's x, y, z and flag, as [4, lanes]."""
        return ~np.frombuffer(warp.registers[response].tobytes(), np.uint32).reshape(-1, 4).T

    if query == "is_canceled":
        predicate = d.result(target, d.require("pred"))

        def is_canceled(warp: Warp, lanes: Lanes) -> None:
            succeeded = words_of(warp)[3] == 1
            if not lanes.pick(succeeded).all():
                warp.cta.state(_Refusal).seen_at = d.where
            warp.write(predicate, succeeded, lanes)

        return is_canceled

    d.require("b32")
    if query in axes:
        results = {axes[query]: d.result(target, "b32")}
    else:
        d.require("v4")
        results = {axis: d.result(item, "b32") for axis, item in enumerate(d.items(target, 4))}

    def get_first_ctaid(warp: Warp, lanes: Lanes) -> None:
        words = words_of(warp)
        if not (lanes.pick(words[3]) == 1).all():
            warp.machine.findings.add(
                "launch-control",
                "warning",
                d.where,
                f"{warp} asks which cluster was cancelled, but none was. The answer is garbage.",
                fix="Ask only where is_canceled is true.",
            )
        for axis, slot in results.items():
            unspecified = np.full(WARP_THREADS, _NO_BLOCK, np.uint32)
            warp.write(slot, words[axis].copy() if axis < 3 else unspecified, lanes)

    return get_first_ctaid
