"""The mbarrier instructions. The barrier itself is `machine.mbarrier`."""

from collections.abc import Iterator

import numpy as np

from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.reference.layouts.shared_memory import BARRIER_BYTES
from tiletwin.simulator.checks.stalls import explain_stall
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.clocks import CTA
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.waits import Wait, Waits
from tiletwin.simulator.instructions.control import lanes_by_value
from tiletwin.simulator.instructions.decoder import Decoder, Pointer, instruction
from tiletwin.simulator.instructions.memory_order import Ordering
from tiletwin.simulator.machine.addressing import find_shared
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.mbarrier import MBarrier, find_barrier
from tiletwin.simulator.machine.warp import Action, Warp, WarpAccess
from tiletwin.simulator.ptx.syntax import Operand, Sink

_PHASE_SHIFT = 32  # the state that an arrival returns is phase << 32 | arrivals pending
_EARLY_FAILURES = 0.125  # how often a test fails without waiting, as on the hardware it may


def barrier_place(warp: Warp, address: int) -> tuple[Cta, int]:
    """A barrier's CTA and offset. The low 32 bits of a generic address are the shared one."""
    if address % BARRIER_BYTES:
        raise Trap(
            "misaligned",
            f"the mbarrier's address is {address:#x}, but must be a multiple of {BARRIER_BYTES}.",
        )
    return find_shared(warp, address % 2**32)


def barriers_of(
    warp: Warp, lanes: Lanes, pointer: Pointer, site: Site
) -> Iterator[tuple[MBarrier, Lanes, WarpAccess]]:
    """Each barrier that `lanes` name, with the lanes that name it. They all act at one tick."""
    whole = warp.access(site, lanes)
    for base, users in lanes_by_value(warp.registers[pointer.slot], lanes):
        access = whole if users is lanes else whole.part(users, lanes.pick(users.mask))
        cta, offset = barrier_place(warp, base + pointer.offset)
        yield find_barrier(cta, offset, access), users, access


def _barrier_operand(d: Decoder, operand: Operand) -> Pointer:
    d.needs_capability(80)
    d.require("b64")
    return d.pointer(operand, d.take_space())


def _total(warp: Warp, slot: int, lanes: Lanes) -> int:
    return sum(lanes.pick(warp.registers[slot]).tolist())


@instruction("mbarrier.init")
def init(d: Decoder) -> Action:
    address, count_operand = d.operands(2)
    pointer, count = _barrier_operand(d, address), d.source(count_operand, "u32")
    site = d.site("mbarrier.init")

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.each():
            access = warp.access(site, lane)
            cta, offset = barrier_place(warp, pointer.scalar(warp, lane))
            cta.shared.clear_for_barrier(offset, access)
            cta.shared.add_barrier(MBarrier(cta, offset, warp.scalar(count, lane), access))

    return run


@instruction("mbarrier.inval")
def invalidate(d: Decoder) -> Action:
    pointer = _barrier_operand(d, d.operands(1)[0])
    site = d.site("mbarrier.inval")

    def run(warp: Warp, lanes: Lanes) -> None:
        for barrier, _, _ in barriers_of(warp, lanes, pointer, site):
            barrier.overwritten_by = site

    return run


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def change_bytes(d: Decoder) -> Action:
    d.needs_capability(90)
    Ordering.take(d, "relaxed", CTA)
    address, size_operand = d.operands(2)
    pointer, size = _barrier_operand(d, address), d.source(size_operand, "u32")
    expects = d.name == "mbarrier.expect_tx"
    site = d.site(d.name)

    def run(warp: Warp, lanes: Lanes) -> None:
        for barrier, users, access in barriers_of(warp, lanes, pointer, site):
            if expects:
                warp.machine.checks.use_barrier(barrier, access)
                barrier.expect(_total(warp, size, users), site)
            else:
                barrier.deliver(
                    access, warp.clocks.known(users).unordered(), _total(warp, size, users)
                )

    return run


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def arrive(d: Decoder) -> Action:
    expects, drops = d.take("expect_tx") is not None, d.name.endswith("drop")
    d.take("noComplete")
    ordering = Ordering.take(d, "release", CTA)
    state_operand, address, *amount_operand = d.operands(3) if expects else d.operands(2, 3)
    state, pointer = d.result(state_operand, "b64"), _barrier_operand(d, address)
    amount = d.source_list(amount_operand, "u32")  # bytes with expect_tx, and else arrivals
    site, keeps_state = d.site("arrival"), not isinstance(state_operand, Sink)

    def run(warp: Warp, lanes: Lanes) -> None:
        for barrier, users, access in barriers_of(warp, lanes, pointer, site):
            count = _total(warp, amount[0], users) if amount and not expects else users.count
            if expects:
                barrier.expect(_total(warp, amount[0], users), site)
            if keeps_state:
                before = barrier.phase.number << _PHASE_SHIFT | barrier.pending
                warp.write(state, np.full(WARP_THREADS, before, np.uint64), users)
            if drops:
                barrier.count -= count
            remote = barrier.cta is not warp.cta
            clock = warp.clocks.release(users).sent(ordering.releases, leaves_cta=remote)
            barrier.arrive(access, clock, count)

    return run


@instruction("mbarrier.test_wait", "mbarrier.try_wait")
def test(d: Decoder) -> Action:
    """A test that would fail sleeps until the barrier flips, which spares the loop around it."""
    by_parity = d.take("parity") is not None
    ordering = Ordering.take(d, "acquire", CTA)
    result_operand, address, phase_operand, *_time_limit = d.operands(3, 4)
    result, pointer = d.result(result_operand, "pred"), _barrier_operand(d, address)
    phase = d.source(phase_operand, "u32" if by_parity else "b64")
    site = d.site("wait")
    answers = {answer: np.full(WARP_THREADS, answer) for answer in (False, True)}

    def run(warp: Warp, lanes: Lanes) -> Waits:
        for barrier, users, access in barriers_of(warp, lanes, pointer, site):
            if barrier.cta is not warp.cta:
                raise Trap("mbarrier", f"{warp} waits on {barrier}, which is another CTA's.")
            warp.machine.checks.use_barrier(barrier, access)
            for value, waiters in lanes_by_value(warp.registers[phase], users):
                parity = (value if by_parity else value >> _PHASE_SHIFT) & 1
                if (
                    not barrier.has_passed(parity)
                    and warp.machine.random.random() > _EARLY_FAILURES
                ):
                    yield _sleep(barrier, warp, parity)
                if passed := barrier.has_passed(parity):
                    warp.machine.checks.pass_wait(barrier, warp.access(site, waiters))
                    warp.clocks.acquire(waiters, ordering.acquires, barrier.previous.clock)
                warp.write(result, answers[passed], waiters)

    return run


def _sleep(barrier: MBarrier, warp: Warp, parity: int) -> Wait:
    return Wait(
        barrier.flipped,
        barrier,
        lambda: explain_stall(barrier, warp, parity),
        phase=barrier.phase.number,
        is_poll=True,
    )


@instruction("mbarrier.pending_count")
def pending_count(d: Decoder) -> Action:
    d.require("b64")
    result_operand, state_operand = d.operands(2)
    result, state = d.result(result_operand, "u32"), d.source(state_operand, "b64")
    return lambda warp, lanes: warp.write(result, warp.registers[state].astype(np.uint32), lanes)
