"""An instruction's memory order, and the loops that spin on a flag."""

from dataclasses import dataclass

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.checks.endless import only_its_value_ends_the_loop
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.clocks import GPU, RELAXED, Scope
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.waits import Obstacle, Wait, Waits
from tiletwin.simulator.instructions.decoder import Decoder
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.global_memory import Allocation
from tiletwin.simulator.machine.memory import Memory
from tiletwin.simulator.machine.warp import Warp, WarpAccess

_PATIENT_POLLS = 4096


@dataclass(frozen=True)
class Ordering:
    """An instruction's memory order. A weak access has the scope 0."""

    scope: Scope
    acquires: Scope = RELAXED
    releases: Scope = RELAXED
    is_volatile: bool = False

    @classmethod
    def take(cls, d: Decoder, default: str, default_scope: Scope = GPU) -> "Ordering":
        order = d.take("weak", "volatile", "relaxed", "acquire", "release", "acq_rel") or default
        scope = 0 if order == "weak" else d.take_scope(default_scope)
        acquires, releases = (order in (half, "acq_rel") for half in ("acquire", "release"))
        return cls(scope, scope * acquires, scope * releases, order == "volatile")


class _LastPolls:
    """What each strong read of a warp saw last time, and how often it has seen that again."""

    def __init__(self, warp: Warp) -> None:
        self.seen: dict[tuple[Site, Lanes], tuple[bytes, int]] = {}


def sleep_if_spinning(
    memory: Memory, offsets: Array, values: Array, access: WarpAccess
) -> Waits | None:
    """A read that finds the same value again is in a spin loop, so let it sleep until a write."""
    assert access.lanes is not None
    warp, key = access.warp, (access.site, access.lanes)
    seen, now = warp.state(_LastPolls).seen, offsets.tobytes() + values.tobytes()
    before, repeats = seen.get(key, (b"", 0))
    repeats = repeats + 1 if before == now else 0
    seen[key] = now, repeats
    if not repeats:
        return None
    # A loop that counts its turns looks busy, but is stuck all the same if nobody sets the flag.
    is_stuck = repeats % _PATIENT_POLLS == 0 and only_its_value_ends_the_loop(warp, access.lanes)
    flag, value = memory.describe(int(offsets[0])), int.from_bytes(values[0].tobytes(), "little")
    is_global = isinstance(memory, Allocation)

    def explain() -> Obstacle:
        why = f"It holds {value}, and no running thread will write it."
        if is_global and warp.machine.waiting:
            why += " The GPU is full, so the CTAs that have not started never will."
        return Obstacle(
            f"{flag} to change",
            why,
            "Check who sets the flag, and that it can be running at the same time.",
        )

    def sleep() -> Waits:
        wait = Wait(
            memory.changed, flag, explain, is_poll=not is_stuck, on_other_clusters=is_global
        )
        yield wait
        while is_stuck and np.array_equal(
            leading(memory.peek(offsets, values.shape[1]), 2), values
        ):
            yield wait

    return sleep()
