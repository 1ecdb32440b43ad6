"""Registers that belong to a pending wgmma, from its issue until a wait retires it."""

from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.views import WarpView

_WAIT_FIRST = (
    "Commit the wgmma, and retire it with wgmma.wait_group first. In C++, also tie the registers "
    'to the wait with an empty asm volatile("" : "+f"(x)), or the compiler may move their use '
    "above it."
)
_KEEP_IN_REGISTERS = (
    "The compiler keeps the accumulators in local memory, and saves them before the wait. Put "
    "#pragma unroll on every loop that indexes them, so that they stay in registers."
)


def touch_in_flight(warp: WarpView, step: Step, lanes: Lanes) -> None:
    """An instruction is about to use such a register. It sees the old value, as on a GPU it may."""
    in_flight = warp.in_flight
    # Compilers copy accumulators where loops and branches join, and ptxas removes the copies.
    is_copy = step.instruction.opcode == "mov" and len(step.registers) == 2
    awaited = [
        in_flight[slot] for slot in step.sources if in_flight.get(slot, (None, None))[1] is not None
    ]
    if awaited and is_copy:
        in_flight[step.results[0]] = awaited[0]
        return
    if awaited:
        report_early_use(warp, step, awaited[0][0].form.site, "reads an accumulator")
    for slot in step.results:
        if slot in in_flight:
            wgmma, index = in_flight.pop(slot)
            if index is None:
                report_early_use(warp, step, wgmma.form.site, "overwrites the A operand")
            elif slot in wgmma.form.accumulators:
                report_early_use(warp, step, wgmma.form.site, "overwrites an accumulator")


def report_early_use(warp: WarpView, step: Step, wgmma: Site, action: str) -> None:
    warp.machine.findings.add(
        "race",
        # A PTX register is virtual, so ptxas can give a new value another place.
        "error" if action.startswith("reads") else "warning",
        step.where,
        f"{warp} {action} of a wgmma that may still be running.",
        related=[("the wgmma", wgmma.where)],
        fix=_KEEP_IN_REGISTERS if step.instruction.name.startswith("st.local") else _WAIT_FIRST,
    )
