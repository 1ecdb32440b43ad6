"""Fences. The simulator's memory is always up to date, so they act on clocks alone."""

from tiletwin.simulator.core.clocks import (
    CLUSTER,
    CTA,
    FENCED,
    GPU,
    HAPPENED,
    OFFERED,
    ORDERED,
    PROXY_GLOBAL,
    PROXY_SHARED,
    SHARED_ONLY,
)
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.warp import Action, Warp


@instruction("fence", "membar")
def memory_fence(d: Decoder) -> Action:
    d.operands(0)
    is_restricted = any(modifier.startswith("sync_restrict") for modifier in d.modifiers)
    d.ignore("sync_restrict")
    order = d.take("sc", "acq_rel", "acquire", "release")
    scope = GPU if d.take("gl") else d.take_scope(0)
    if not scope:
        raise d.error("needs a scope, such as .gpu.")
    acquires, releases = order != "release", order != "acquire"

    def run_for_shared_memory(warp: Warp, lanes: Lanes) -> None:
        warp.clocks.fence(lanes, ORDERED if releases else OFFERED + CLUSTER, [SHARED_ONLY])

    def run(warp: Warp, lanes: Lanes) -> None:
        if acquires:
            warp.clocks.acquire(lanes, scope)
        if releases:
            warp.clocks.fence(lanes, ORDERED, range(FENCED + CTA, FENCED + scope + 1))

    return run_for_shared_memory if is_restricted else run


@instruction("fence.proxy.async", "fence.proxy.async::generic")
def proxy_fence(d: Decoder) -> Action:
    d.needs_capability(90)
    d.operands(0)
    space = "shared" if any(m.startswith("sync_restrict") for m in d.modifiers) else d.take_space()
    d.ignore("sync_restrict", "acquire", "release", "cluster")
    rows = {"shared": [PROXY_SHARED], "global": [PROXY_GLOBAL]}.get(
        space, [PROXY_SHARED, PROXY_GLOBAL]
    )
    return lambda warp, lanes: warp.clocks.fence(lanes, HAPPENED, rows)


@instruction("fence.mbarrier_init")
def mbarrier_init_fence(d: Decoder) -> Action:
    d.needs_capability(90)
    d.require("release")
    d.require("cluster")

    def run(warp: Warp, lanes: Lanes) -> None:
        known = warp.clocks.release(lanes)
        for barrier in warp.cta.shared.barriers.values():
            init = barrier.init
            first_agent = init.warp.id.first_agent
            if known.knows_any(first_agent, len(warp.agents), init.tick):
                barrier.init_is_fenced = True

    return run


@instruction("fence.proxy.tensormap::generic")
def tensor_map_fence(d: Decoder) -> Action:
    acquires = d.require("acquire", "release") == "acquire"
    d.take_scope(GPU)
    pointer = d.pointer(d.operands(2)[0], "generic") if acquires else None
    d.is_batched = True  # a follower's own map lies elsewhere

    def run(warp: Warp, lanes: Lanes) -> None:
        for address in set(leading(pointer.addresses(warp, lanes)).tolist()) if pointer else [None]:
            warp.machine.checks.fence_tensor_map(warp, lanes, address)

    return run


@instruction("fence.proxy.alias", "membar.proxy.alias")
def alias_fence(d: Decoder) -> Action:
    """No address has an alias here."""
    return lambda warp, lanes: None
