"""Synchronising through memory: a strong write carries its thread's past to whoever reads it."""

from dataclasses import dataclass

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.checks.endless import only_its_value_ends_the_loop
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.clocks import CTA, GPU, NOTHING, RELAXED, Clock, Scope
from tiletwin.simulator.core.lanes import Lanes, lanes_of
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
    acquires: bool
    releases: bool

    @classmethod
    def take(cls, d: Decoder, default: str, default_scope: Scope = GPU) -> "Ordering":
        order = d.take("weak", "volatile", "relaxed", "acquire", "release", "acq_rel") or default
        scope = 0 if order == "weak" else d.take_scope(default_scope)
        return cls(scope, order in ("acquire", "acq_rel"), order in ("release", "acq_rel"))

    @property
    def acquire_scope(self) -> Scope:
        return self.scope if self.acquires else CTA

    @property
    def release_scope(self) -> Scope:
        return self.scope if self.releases else RELAXED


def hand_over(
    memory: Memory, offsets: Array, access: WarpAccess, ordering: Ordering, *, replaces: bool
) -> None:
    """Attach the writer's past to the flags that it wrote. An atomic adds to what was there."""
    clocks, flags = access.warp.clocks, memory.releases
    assert access.lanes is not None
    clock = NOTHING
    if ordering.releases or clocks.has_fenced:
        leaves_cta = memory is not access.warp.cta.shared
        clock = clocks.release(access.lanes, ordering.release_scope, leaves_cta=leaves_cta)
    if clock is not NOTHING or (flags and replaces):
        for offset in set(offsets.tolist()):
            flags[offset] = clock if replaces else flags.get(offset, NOTHING).join(clock)


def take_over(memory: Memory, offsets: Array, access: WarpAccess, ordering: Ordering) -> None:
    """Give each lane the past that came with the flag that it read."""
    if not memory.releases:
        return
    assert access.lanes is not None
    readers: dict[Clock, int] = {}
    for lane, offset in zip(access.lanes.index.tolist(), offsets.tolist(), strict=True):
        if clock := memory.releases.get(offset):
            readers[clock] = readers.get(clock, 0) | 1 << lane
    for clock, bits in readers.items():
        access.warp.clocks.acquire(lanes_of(bits), clock, ordering.acquire_scope)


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
