"""Tensor maps that a kernel builds for itself, as Triton's `make_tensor_descriptor` does."""

from dataclasses import replace
from typing import Any

import numpy as np

from tiletwin.hw.program.tensor_map import MAX_RANK, TENSOR_MAP_BYTES
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes, lanes_of
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.loads import load, require_whole_warp, store
from tiletwin.simulator.machine.tensor_map import ELEMENT_TYPES, TmaMap
from tiletwin.simulator.machine.warp import Action, Warp

# PTX's name for a field that has an entry for each axis, and ours.
_AXIS_FIELDS = {"box_dim": "box", "global_dim": "sizes", "global_stride": "strides"}
# The values that the simulator models. It keeps no field for those that have only one.
_MODELLED = {
    "box_dim": range(1, 257),
    "rank": range(MAX_RANK),
    "elemtype": range(len(ELEMENT_TYPES)),
    "swizzle_mode": range(4),
    "element_stride": range(1, 2),
    **dict.fromkeys(("interleave_layout", "swizzle_atomicity", "fill_mode"), range(1)),
}


@instruction("tensormap.replace")
def replace_field(d: Decoder) -> Action:
    d.needs_capability(90)
    d.require("tile")
    d.require("b1024")
    field = d.require(*dict.fromkeys(["global_address", *_AXIS_FIELDS, *_MODELLED]))
    space, has_axis = d.take_space(), field in (*_AXIS_FIELDS, "element_stride")
    operands = d.operands(3 if has_axis else 2)
    axis = d.integer(operands[1]) if has_axis else 0
    if axis not in range(MAX_RANK - (field == "global_stride")):
        raise d.error(f"names axis {axis}, which no tensor map has.")
    pointer, source = d.pointer(operands[0], space), d.source(operands[-1], d.require("b32", "b64"))
    site = d.site("tensormap.replace")

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.each():
            start = pointer.addresses(warp, lane)
            chunks = [start + offset for offset in range(0, TENSOR_MAP_BYTES, CHUNK_BYTES)]
            old = [load(space, chunk, CHUNK_BYTES, warp.access(site, lane)) for chunk in chunks]
            map = _edited(
                TmaMap.decode(np.hstack(old).tobytes()), field, axis, warp.scalar(source, lane)
            )
            new = np.frombuffer(map.encode(), np.uint8).reshape(-1, 1, CHUNK_BYTES)
            for chunk, data in zip(chunks, new, strict=True):
                store(space, chunk, data, warp.access(site, lane))

    return run


def _edited(map: TmaMap, field: str, axis: int, value: int) -> TmaMap:
    if field in _MODELLED and value not in _MODELLED[field]:
        raise Trap("tma", f"the simulator does not model tensor maps whose {field} is {value}.")
    changes: dict[str, Any] = {}
    if field in _AXIS_FIELDS:
        entries = list(getattr(map, _AXIS_FIELDS[field]))
        entries[axis] = value
        changes = {_AXIS_FIELDS[field]: tuple(entries)}
    elif field == "global_address":
        changes = {"address": value}
    elif field == "rank":
        changes = {"rank": value + 1}
    elif field == "elemtype":
        changes = {"element": ELEMENT_TYPES[value]}
    elif field == "swizzle_mode":
        changes = {"swizzle": (0, 32, 64, 128)[value]}
    return replace(map, **changes)


@instruction("tensormap.cp_fenceproxy", batched=True)
def publish(d: Decoder) -> Action:
    """A warp copies a finished map from shared to global memory, where TMA can read it."""
    d.needs_capability(90)
    for modifier in ("global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"):
        d.require(modifier)
    d.require("cta", "cluster", "gpu", "sys")
    to, source, size = d.operands(3)
    if d.integer(size) != TENSOR_MAP_BYTES:
        raise d.error(f"must copy {TENSOR_MAP_BYTES} bytes.")
    in_global, in_shared = d.pointer(to, "global"), d.pointer(source, "shared")
    site = d.site("tensor map copy", collective=True)
    d.whole_warp()
    movers = lanes_of(2 ** (TENSOR_MAP_BYTES // CHUNK_BYTES) - 1)
    offsets = movers.index * CHUNK_BYTES

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, d.name)
        sources, targets = (x.of_lane(warp, lanes) + offsets for x in (in_shared, in_global))
        data = load("shared", sources, CHUNK_BYTES, warp.access(site, movers))
        store("global", targets, data, warp.access(site, movers))

    return run
