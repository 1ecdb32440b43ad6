"""Instructions that combine or compare one register across the lanes of a member mask."""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.alu import lanewise
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.control import lanes_by_value
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.warp_level import check_members, value_and_predicate
from tiletwin.simulator.machine.warp import Action, Warp


@instruction("redux.sync", batched=True)
def reduce_lanes(d: Decoder) -> Action:
    operation = d.require("add", "min", "max", "and", "or", "xor")
    types = {"add": ("u32", "s32"), "min": ("u32", "s32", "f32"), "max": ("u32", "s32", "f32")}
    type = d.require(*types.get(operation, ("b32",)))
    flags = []
    if type == "f32":
        d.needs_capability(100, 103)
        flags = ["NaN"] if d.take("NaN") else []
    kept_bits = 0x7FFFFFFF if type == "f32" and d.take("abs") else 0xFFFFFFFF
    combine = lanewise(".".join([operation, *flags, type]))
    result_operand, value_operand, mask_operand = d.operands(3)
    result, value = d.result(result_operand, type), d.source(value_operand, type)
    mask = d.member_mask(mask_operand)

    def run(warp: Warp, lanes: Lanes) -> None:
        check_members(warp, lanes, warp.uniform(mask))
        for _, members in lanes_by_value(warp.registers[mask], lanes):
            values = members.pick(warp.registers[value]).T & kept_bits
            while len(values) > 1:  # the order cannot matter, so combine halves
                half = len(values) // 2
                pairs = combine(values[:half].ravel(), values[-half:].ravel())
                values = np.concatenate([pairs.reshape(values[:half].shape), values[half:-half]])
            warp.write(result, values.T.repeat(WARP_THREADS, axis=-1), members)

    return run


@instruction("match")
def match(d: Decoder) -> Action:
    """`.any` tells each lane which members hold its value. `.all` asks whether all of them do."""
    mode = d.require("any", "all")
    d.require("sync")
    destination, value_operand, mask_operand = d.operands(3)
    result, all_agree = value_and_predicate(d, destination)
    value, mask = d.source(value_operand, d.require("b32", "b64")), d.member_mask(mask_operand)

    def run(warp: Warp, lanes: Lanes) -> None:
        check_members(warp, lanes, warp.registers[mask])
        members = warp.registers[mask] & np.uint32(lanes.bits)
        values = warp.registers[value]
        same: Array = np.packbits(values[:, None] == values, axis=1, bitorder="little")
        matching = same.view(np.uint32)[:, 0] & members
        agree = matching == members
        warp.write(result, matching if mode == "any" else members * agree, lanes)
        warp.write(all_agree, agree, lanes)

    return run
