"""Tensor maps that a kernel builds for itself, as Triton's `make_tensor_descriptor` does."""

import numpy as np

from tiletwin.hw.program.tensor_map import (
    AXIS_FIELDS,
    ELEMENTS,
    MAX_RANK,
    TENSOR_MAP_BYTES,
    replace_field,
)
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes, lanes_of
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.loads import load, require_whole_warp, store
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.ptx.syntax import Constant

# The values that each field takes. The others take whatever fits their bits.
_VALUES = {
    "box_dim": range(1, 257),
    "element_stride": range(1, 9),
    "rank": range(MAX_RANK),
    "elemtype": range(len(ELEMENTS)),
    "interleave_layout": range(3),
    "swizzle_mode": range(4),
    "swizzle_atomicity": range(4),
    "fill_mode": range(2),
}


@instruction("tensormap.replace")
def replace(d: Decoder) -> Action:
    d.needs_capability(90)
    d.require("tile")
    d.require("b1024")
    field = d.require("global_address", "global_dim", "global_stride", *_VALUES)
    space, has_axis = d.take_space(), field in (*AXIS_FIELDS, "global_stride")
    operands = d.operands(3 if has_axis else 2)
    axis = d.integer(operands[1]) if has_axis else 0
    if axis not in range(MAX_RANK - (field == "global_stride")):
        raise d.error(f"names axis {axis}, which no tensor map has.")
    if field == "swizzle_mode" and operands[1] == Constant(4):
        raise d.error("asks for sm_103's 96-byte swizzle, which the simulator does not model.")
    pointer, source = d.pointer(operands[0], space), d.source(operands[-1], d.require("b32", "b64"))
    site = d.site("tensormap.replace")

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.each():
            start, value = pointer.addresses(warp, lane), warp.scalar(source, lane)
            if value not in _VALUES.get(field, [value]):
                legal = f"{_VALUES[field].start} to {_VALUES[field][-1]}"
                raise Trap("tma", f"a tensor map's {field} is set to {value}, but takes {legal}.")
            chunks = [start + offset for offset in range(0, TENSOR_MAP_BYTES, CHUNK_BYTES)]
            old = [load(space, chunk, CHUNK_BYTES, warp.access(site, lane)) for chunk in chunks]
            word = int.from_bytes(np.hstack(old).tobytes(), "little")
            edited = replace_field(word, field, value, axis).to_bytes(TENSOR_MAP_BYTES, "little")
            new = np.frombuffer(edited, np.uint8).reshape(-1, 1, CHUNK_BYTES)
            for chunk, data in zip(chunks, new, strict=True):
                store(space, chunk, data, warp.access(site, lane))

    return run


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
        # It is one operation of the warp's, after all that its lanes did and before all they do.
        warp.clocks.synchronize(lanes, warp.clocks.release(lanes))
        sources, targets = (x.of_lane(warp, lanes) + offsets for x in (in_shared, in_global))
        data = load("shared", sources, CHUNK_BYTES, warp.access(site, movers))
        store("global", targets, data, warp.access(site, movers))
        warp.machine.checks.fence_tensor_map(warp, lanes, None)
        warp.clocks.synchronize(lanes, warp.clocks.release(lanes))

    return run
