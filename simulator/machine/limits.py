"""When to give a CTA up as endless."""

from typing import Literal, TypeAlias

from tiletwin.simulator.checks.endless import find_endless_loop
from tiletwin.simulator.checks.headway import Headway
from tiletwin.simulator.checks.repeats import Rut
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.shadow import TICK_BITS
from tiletwin.simulator.machine.warp import Warp

# With "auto" a CTA gets `AUTO_STEPS`, and as many again whenever it has made headway.
MaxSteps: TypeAlias = int | Literal["auto"] | None
AUTO_STEPS = 1_000_000
_AUTO_REPEATS = 10_000  # stores in a row that bring nothing new

_RAISE_IT = "Check the loop's exit condition. If the work is real, raise max_steps."


def idle_limit(max_steps: int | Literal["auto"]) -> int:
    """The instructions that one warp may run with no store or barrier."""
    return (AUTO_STEPS if max_steps == "auto" else max_steps) // 4


def check_limits(warp: Warp) -> None:
    """End the run if a warp that has just had its turn is in an endless loop, or seems to be."""
    machine, cta = warp.machine, warp.cta
    max_steps = machine.max_steps
    if cta.steps > cta.next_loop_check and not machine.failed:
        cta.next_loop_check = 2 * cta.steps
        if endless := find_endless_loop(cta, is_patient=max_steps != "auto"):
            machine.fail(*endless)
        elif max_steps == "auto" and cta.steps < idle_limit(max_steps) // 2:
            cta.state(Headway).is_made()  # for the first comparison
    if machine.history.now() > 2**TICK_BITS - 2**24:
        problem = f"the launch has made {machine.history.now()} accesses, which is the limit."
        trap = Trap("limit", problem, "Run fewer CTAs, by choosing some with ctas=.")
        machine.fail(trap, warp.step_of(warp.path).where)
    if max_steps is None:
        return
    limit = AUTO_STEPS if max_steps == "auto" else max_steps
    if warp.idle_steps > limit // 4:
        problem = f"{warp} has run {warp.idle_steps} instructions with no store or barrier"
    elif cta.steps - cta.steps_granted > limit:
        problem = f"the warps of {cta} have run over {cta.steps_granted + limit} instructions"
    elif max_steps == "auto" and (rut := cta.states.get(Rut)) and rut.repeats > _AUTO_REPEATS:
        problem = f"the last {rut.repeats} stores of {cta} have only repeated earlier ones"
        rut.repeats = 0
    else:
        return
    if max_steps == "auto" and cta.state(Headway).is_made():
        cta.steps_granted = cta.steps
        for other in cta.warps:
            other.idle_steps = 0
        return
    where = warp.step_of(warp.path).where if warp.path.suspended else machine.kernel.loop_at(warp)
    machine.fail(Trap("endless-loop", f"{problem}, and this loop has not ended.", _RAISE_IT), where)
