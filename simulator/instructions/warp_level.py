"""Lanes that exchange registers. None of these orders memory: only bar.warp.sync does."""

from functools import lru_cache

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import LANE_IDS, Lanes, lanes_of, lanes_where
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.ptx.syntax import Operand, Pair, Sink

_EVERYONE = b"\xff" * 4 * WARP_THREADS


def check_members(warp: Warp, lanes: Lanes, masks: Array) -> None:
    """Trap unless every lane that runs an instruction is in its own member mask."""
    if masks.tobytes() == _EVERYONE:
        return
    outsiders = lanes_where(masks >> LANE_IDS & 1 == 0).bits & lanes.bits
    if outsiders:
        raise Trap(
            "divergence",
            f"{lanes_of(outsiders)} of {warp} run this instruction, but the mask "
            f"{int(masks[lanes_of(outsiders).first]):#010x} leaves them out.",
            "Name every lane that runs it in the mask.",
        )


def value_and_predicate(d: Decoder, operand: Operand) -> tuple[int, int]:
    value, flag = (
        (operand.first, operand.second) if isinstance(operand, Pair) else (operand, Sink())
    )
    return d.result(value, "b32"), d.result(flag, "pred")


@instruction("shfl.sync", batched=True)
def shuffle(d: Decoder) -> Action:
    mode = d.require("up", "down", "bfly", "idx")
    d.require("b32")
    destination, *inputs, mask_operand = d.operands(5)
    result, in_range = value_and_predicate(d, destination)
    value, distance, control = d.source_list(inputs, "b32")
    mask = d.member_mask(mask_operand)
    d.carried = [value, result]

    def run(warp: Warp, lanes: Lanes) -> None:
        registers = warp.registers
        check_members(warp, lanes, warp.uniform(mask))
        source, valid = _route(
            mode, *(warp.uniform(slot).tobytes() for slot in (distance, control))
        )
        if warp.doubts or lanes.count < WARP_THREADS:
            warp.machine.checks.shuffle(warp, lanes, value, source, result)
        warp.write(result, registers[value].take(source, axis=-1), lanes)
        warp.write(in_range, valid, lanes)

    return run


@lru_cache(maxsize=256)
def _route(mode: str, distances: bytes, controls: bytes) -> tuple[Array, Array]:
    """The lane that each lane reads, and whether that is in range. If not, it reads itself."""
    step = np.frombuffer(distances, np.int32) & 31
    control = np.frombuffer(controls, np.int32)
    segment_bits = control >> 8 & 31
    segment = LANE_IDS & segment_bits
    limit = segment | control & 31 & ~segment_bits
    source = {
        "up": LANE_IDS - step,
        "down": LANE_IDS + step,
        "bfly": LANE_IDS ^ step,
        "idx": segment | step & ~segment_bits,
    }[mode]
    valid = source >= limit if mode == "up" else source <= limit
    return np.where(valid, source, LANE_IDS), valid


@instruction("vote.sync", batched=True)
def vote(d: Decoder) -> Action:
    mode = d.require("all", "any", "uni", "ballot")
    result_operand, ballot_operand, mask_operand = d.operands(3)
    result = d.result(result_operand, d.require("b32" if mode == "ballot" else "pred"))
    ballot, mask = d.predicate(ballot_operand), d.member_mask(mask_operand)

    def run(warp: Warp, lanes: Lanes) -> None:
        check_members(warp, lanes, warp.uniform(mask))
        voters = warp.registers[mask] & np.uint32(lanes.bits)
        ayes = voters & np.packbits(ballot(warp), axis=-1, bitorder="little").view(np.uint32)
        outcomes = {
            "ballot": ayes,
            "all": ayes == voters,
            "any": ayes != 0,
            "uni": (ayes == voters) | (ayes == 0),
        }
        warp.write(result, outcomes[mode], lanes)

    return run


@instruction("elect.sync")
def elect(d: Decoder) -> Action:
    """The manual promises only that the same mask elects the same lane. This takes the lowest."""
    d.needs_capability(90)
    destination, mask_operand = d.operands(2)
    leader, is_leader = value_and_predicate(d, destination)
    mask = d.member_mask(mask_operand)

    def run(warp: Warp, lanes: Lanes) -> None:
        check_members(warp, lanes, warp.registers[mask])
        members = warp.registers[mask] & np.uint32(lanes.bits)
        lowest = np.bitwise_count((members & -members) - 1).astype(np.uint32)
        warp.write(leader, lowest, lanes)
        warp.write(is_leader, lowest == LANE_IDS, lanes)

    return run


@instruction("activemask")
def active_mask(d: Decoder) -> Action:
    result = d.result(d.operands(1)[0], d.require("b32"))
    return lambda warp, lanes: warp.write(result, np.full(WARP_THREADS, lanes.bits, "u4"), lanes)
