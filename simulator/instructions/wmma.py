"""wmma: the tensor core behind `<mma.h>`, whose fragments are loaded and stored whole.

PTX does not say which lane holds which element. The simulator deals them out as mma.sync does, and
counts a fragment's wavefronts as those of an ldmatrix.
"""

from functools import partial

import numpy as np

from tiletwin.reference.arithmetic.definition import Factors
from tiletwin.reference.base.element_types import FLOAT16, FLOAT32, Array, DType
from tiletwin.reference.layouts.fragments import WARP_THREADS, Fragment, tile_cores
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.core.lanes import Lanes, lanes_of
from tiletwin.simulator.instructions.chains import Tiles, multiply_chain
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.loads import (
    from_registers,
    load,
    require_whole_warp,
    store,
    to_registers,
)
from tiletwin.simulator.instructions.tensor_core import (
    ACCUMULATORS,
    OPERANDS,
    as_registers,
    side_by_side,
    take_shape,
    take_types,
)
from tiletwin.simulator.machine.batch import joined, stacked
from tiletwin.simulator.machine.warp import Action, Warp, WarpAccess
from tiletwin.simulator.ptx.syntax import Constant, Operand

_SHAPES = [(16, 16, 16), (32, 8, 16), (8, 32, 16)]
_TF32_SHAPE = (16, 16, 8)


class _Registers:
    """The registers that hold A [m, k], B [n, k], or C or D [m, n]."""

    def __init__(
        self, d: Decoder, operand: Operand, role: str, shape: tuple[int, int, int], dtype: DType
    ) -> None:
        m, n, k = shape
        is_operand = role in "ab"
        is_tf32 = dtype == FLOAT32 and (is_operand or shape == _TF32_SHAPE)
        if shape not in ([_TF32_SHAPE] if is_tf32 else _SHAPES):
            raise d.error("has a shape that is not modelled for its type.")
        rows, columns = {"a": (m, k), "b": (n, k)}.get(role, (m, n))
        per_lane = 4 // dtype.itemsize if is_operand else 2
        self.fragment: Fragment = tile_cores(
            down=rows // 8, across=columns // (4 * per_lane), per_lane=per_lane
        )
        self.dtype = dtype
        self.distinct = rows * columns * dtype.itemsize // (4 * WARP_THREADS)
        # A float16 operand always has eight registers, and repeats itself to fill them.
        self.items = d.items(operand, 8 if is_operand and dtype == FLOAT16 else self.distinct)
        self.slots: list[int] = []

    def as_source(self, d: Decoder) -> "_Registers":
        self.slots = d.source_list(self.items, "b32")
        return self

    def as_result(self, d: Decoder) -> "_Registers":
        self.slots = [d.result(item, "b32") for item in self.items]
        return self

    def get(self, warp: Warp) -> Array:
        registers = [warp.registers[slot] for slot in self.slots[: self.distinct]]
        return self.fragment.to_matrix(side_by_side(stacked(registers), self.dtype))

    def set(self, warp: Warp, matrix: Array) -> None:
        registers = as_registers(self.fragment.to_registers(matrix))
        for index, slot in enumerate(self.slots):
            warp.registers[slot] = registers[index % self.distinct]


@instruction("wmma.load", "wmma.store", batched=True)
def move_fragment(d: Decoder) -> Action:
    name, loads = d.name, d.name == "wmma.load"
    role = d.require("a", "b", "c") if loads else d.require("d")
    d.require("sync")
    d.require("aligned")
    # B is [k, n] to the manual, so its "row" layout is the transpose of ours.
    transposed = (d.require("row", "col") == "row") == (role == "b")
    shape, space = take_shape(d), d.take_space()
    types = OPERANDS if role in "ab" else ACCUMULATORS
    dtype = types[d.require(*types)]
    first, second, *stride_operand = d.operands(2, 3)
    registers = _Registers(d, first if loads else second, role, shape, dtype)
    registers = registers.as_result(d) if loads else registers.as_source(d)
    rows, columns = registers.fragment.shape[:: -1 if transposed else 1]
    pointer = d.pointer(second if loads else first, space)
    stride = d.source(stride_operand[0] if stride_operand else Constant(columns), "u32")
    d.whole_warp()

    # The pieces go down the rows first, 32 to an access.
    size = min(CHUNK_BYTES, columns * dtype.itemsize)
    piece_column, piece_row = np.divmod(np.arange(rows * columns * dtype.itemsize // size), rows)
    movers = lanes_of(2 ** min(WARP_THREADS, len(piece_row)) - 1)
    site = d.site(name, collective=size == CHUNK_BYTES, follows_values=True)
    d.carried = [] if loads else registers.slots

    def read(parts: list[Array], access: WarpAccess) -> Array:
        return joined([load(space, addresses, size, access) for addresses in parts], -2)

    def fill(warp: Warp, data: Array) -> None:
        matrix = np.concatenate(np.split(data, len(piece_row) // rows, axis=-2), -1).view(dtype)
        registers.set(warp, matrix.swapaxes(-1, -2) if transposed else matrix)

    def pack(warp: Warp) -> Array:
        matrix = registers.get(warp)
        data = np.ascontiguousarray(matrix.swapaxes(-1, -2) if transposed else matrix).view("u1")
        return np.concatenate(np.split(data, len(piece_row) // rows, axis=-1), -2)

    def write(parts: list[Array], pieces: Array, access: WarpAccess) -> None:
        for addresses, data in zip(parts, np.split(pieces, len(parts), axis=-2), strict=True):
            store(space, addresses, data, access)

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, name)
        pitch = warp.scalar(stride, lanes) * dtype.itemsize
        addresses = pointer.of_lane(warp, lanes) + piece_row * pitch + piece_column * size
        accesses = np.split(addresses, len(piece_row) // movers.count, axis=-1)
        access = warp.access(site, movers)
        if loads:
            to_registers(
                access, registers.slots, lanes, partial(read, accesses), partial(fill, warp)
            )
        else:
            from_registers(access, registers.slots, partial(pack, warp), partial(write, accesses))

    return run


@instruction("wmma.mma", batched=True)
def multiply_fragments(d: Decoder) -> Action:
    for choices in (("sync",), ("aligned",), ("row", "col"), ("row", "col")):
        d.require(*choices)
    shape, saturate = take_shape(d), d.take("satfinite") is not None
    if len(d.modifiers) == 2:  # float16 operands go unnamed
        d.modifiers[1:1] = ["f16", "f16"]
    d_type, a_type, b_type = take_types(d, "mma")
    if ACCUMULATORS[d.require(*ACCUMULATORS)] != d_type:
        raise d.error("has different types for C and D, which is not modelled.")
    d_operand, *operands = d.operands(4)
    result = _Registers(d, d_operand, "d", shape, d_type).as_result(d)
    sources = [
        _Registers(d, operand, role, shape, dtype).as_source(d)
        for operand, role, dtype in zip(operands, "abc", (a_type, b_type, d_type), strict=True)
    ]
    d.whole_warp()
    depth = 4 if a_type == FLOAT32 else 16  # that of the instructions it becomes

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, "wmma.mma")
        a, b, c = (source.get(warp) for source in sources)
        factors, links = (Tiles.of(Factors(a)), Tiles.of(Factors(b))), shape[2] // depth
        result.set(warp, multiply_chain(warp.machine, *factors, c, links, "mma", saturate=saturate))

    return run
