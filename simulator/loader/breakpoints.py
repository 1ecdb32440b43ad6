"""Make a kernel pause at a source line."""

from dataclasses import replace

from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.simulator.alu import OPCODES
from tiletwin.simulator.core.kernel import Kernel, Step
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.waits import Obstacle, Wait, Waits
from tiletwin.simulator.machine.warp import Action, Warp

_PURE = OPCODES | {"cvta", "mapa", "bra"}
_BARRIERS = (
    "bar.sync",
    "bar.red",
    "bar.cta",
    "barrier.",
    "mbarrier.try_wait",
    "mbarrier.test_wait",
)


def with_breakpoint(kernel: Kernel, stop_at: int | str, main_file: str) -> Kernel:
    """`stop_at` is a line of the main file, "file:line", or "barrier" for every one of those."""
    if stop_at == "barrier":
        chosen = [
            pc for pc, s in enumerate(kernel.steps) if s.instruction.name.startswith(_BARRIERS)
        ]
    else:
        place = f"{main_file}:{stop_at}" if str(stop_at).isdigit() else stop_at
        chosen = _starts_of_line(kernel.steps, str(place))
    if not chosen:
        raise InvalidValueError(
            f"stop_at is {stop_at!r}, but no instruction of the kernel comes from there. Give the "
            'number of a line that does something, "file:line", or "barrier".'
        )
    steps = [replace(step, stretch=None) for step in kernel.steps]  # one would run past the stop
    for pc in chosen:
        steps[pc] = replace(steps[pc], run=_pausing(steps[pc].run))
    return replace(kernel, steps=steps)


def _starts_of_line(steps: list[Step], place: str) -> list[int]:
    """One step of the line for each basic block that has some.

    The compiler hoists a line's arithmetic far above it, so where the line touches memory or
    synchronises, only those instructions count.
    """
    found = [
        pc
        for pc, step in enumerate(steps)
        if place in map(str, [*step.where.chain(), step.where.ptx])
    ]
    effects = [pc for pc in found if steps[pc].instruction.opcode not in _PURE]
    firsts = {steps[pc].block_end: pc for pc in reversed(effects or found)}
    return list(firsts.values())


def _pausing(run: Action) -> Action:
    def pause_then_run(warp: Warp, lanes: Lanes) -> Waits:
        warp.machine.paused = warp
        yield Wait(warp.machine.resumed, "the breakpoint", lambda: Obstacle("the breakpoint"))
        yield from run(warp, lanes) or ()

    return pause_then_run
