"""The fences that tie tcgen05's work to the barriers between threads. See `checks.tensor_races`."""

from tiletwin.simulator.core.clocks import NOTHING
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.tensor_accesses import warp_agent
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.machine.warp import Action, Warp


class Fences:
    """What a warp knew at its last `fence::after_thread_sync`."""

    def __init__(self, warp: Warp) -> None:
        self.known = NOTHING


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
