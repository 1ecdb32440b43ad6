"""Convert addresses between state spaces and between the CTAs of a cluster; and cache hints."""

import numpy as np

from tiletwin.simulator.alu import storage
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.shared_layout import RANK_SHIFT
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.machine.addressing import WINDOWS
from tiletwin.simulator.machine.regions import (
    LOCAL_REGION,
    PARAMETER_REGION,
    REGION_BITS,
    SHARED_REGION,
)
from tiletwin.simulator.machine.warp import Action, Warp

_RANK_MASK = 0xFF << RANK_SHIFT


@instruction("cvta", batched=True)
def convert_address(d: Decoder) -> Action:
    to_space, window, type = d.take("to"), WINDOWS[d.take_space()], d.require("u32", "u64")
    result_operand, address_operand = d.operands(2)
    result, address = d.result(result_operand, type), d.source(address_operand, type)
    shift = np.array((-window if to_space else window) % 2**64, np.uint64).astype(storage(type))
    d.arithmetic_on = (address,)
    if not window:
        return lambda warp, lanes: warp.write(result, warp.registers[address], lanes)
    return lambda warp, lanes: warp.write(result, warp.registers[address] + shift, lanes)


@instruction("mapa")
def map_to_rank(d: Decoder) -> Action:
    d.needs_capability(90)
    d.take("shared::cluster")
    type = d.require("u32", "u64")
    result_operand, address_operand, rank_operand = d.operands(3)
    result, address = d.result(result_operand, type), d.source(address_operand, type)
    rank = d.source(rank_operand, "u32")
    rank_mask = storage(type).type(_RANK_MASK)

    def run(warp: Warp, lanes: Lanes) -> None:
        # A rank beyond the cluster does no harm until the address is used.
        ranks = warp.registers[rank].astype(rank_mask.dtype) << RANK_SHIFT
        warp.write(result, warp.registers[address] & ~rank_mask | ranks, lanes)

    return run


@instruction("getctarank")
def rank_of_address(d: Decoder) -> Action:
    d.needs_capability(90)
    d.take("shared::cluster")
    result_operand, address_operand = d.operands(2)
    result = d.result(result_operand, "u32")
    address = d.source(address_operand, d.require("u32", "u64"))
    return lambda warp, lanes: warp.write(
        result, warp.registers[address].astype(np.uint32) >> RANK_SHIFT, lanes
    )


@instruction("isspacep", batched=True)
def is_in_space(d: Decoder) -> Action:
    whole_cluster = "shared::cluster" in d.modifiers
    space = d.take_space()
    if space == "generic":
        raise d.error("needs a state space.")
    result_operand, address_operand = d.operands(2)
    result, address = d.result(result_operand, "pred"), d.source(address_operand, "u64")
    own_region = {"shared": SHARED_REGION, "local": LOCAL_REGION, "param": PARAMETER_REGION}

    def run(warp: Warp, lanes: Lanes) -> None:
        addresses = warp.registers[address]
        regions = addresses >> REGION_BITS
        variables = warp.machine.kernel.global_variables.values()
        constant = np.isin(regions, [each.region for each in variables if each.is_constant])
        if space in own_region:
            inside = regions == own_region[space]
        elif space == "const":
            inside = constant
        else:
            inside = ~constant & (regions != SHARED_REGION) & (regions != LOCAL_REGION)
        if space == "shared" and not whole_cluster:
            inside &= (addresses & _RANK_MASK) >> RANK_SHIFT == warp.cta.rank
        warp.write(result, inside, lanes)

    return run


@instruction("prefetch", "prefetchu", "applypriority", "cp.async.bulk.prefetch", "createpolicy")
def cache_hint(d: Decoder) -> Action:
    """The simulator has no caches, so these do nothing, and a policy is any value."""
    d.ignore("L1", "L2", "global", "local", "const", "param", "tensor", "tile")
    d.ignore("fractional", "range", "cvt", "b64", *(f"{rank}d" for rank in range(1, 6)))
    return lambda warp, lanes: None
