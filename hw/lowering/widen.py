"""Lower the widening of a quantized operand to 16 bits."""

import numpy as np

from tiletwin.hw.lowering.copy import all_rows, restacked
from tiletwin.hw.lowering.operands import OperandViews
from tiletwin.hw.lowering.output import Defines, matrix_argument, type_of
from tiletwin.hw.program.launches import Launch, Program, View
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.element_types import E8M0, DType, ptx_name
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.scaling.formats import BlockFormat

THREADS = 256
RUN = 8  # values that a thread makes in a row: one 16-byte store
ROWS = 4  # rows a thread, so that enough loads are in flight to fill the memory pipeline


def widening_defines(format: BlockFormat, scales: View | None, dtype: DType) -> Defines:
    """Name the types of an element, of its block's scale and of the result."""
    one_byte = "ue8m0" if format.scale == E8M0 else "ue4m3"
    return {
        "Element": ptx_name(format.element).upper(),
        "Scale": one_byte if format.is_microscaled else type_of(scales),
        "Wide": ptx_name(dtype),
    }


def lower_widen(
    program: Program, format: BlockFormat, views: OperandViews, k: int, dtype: DType
) -> View:
    """Add a launch that makes the bits of `reference.scaling.quantized.widen`, and return them.

    The views are matrices, or stacks of them, with any strides.
    """
    stack, data = views.data, all_rows(program, views.data)
    per_block = [x and all_rows(program, x) for x in (views.scales, views.zero_points)]
    rows = data.shape[0]
    wide = program.scratch(f"{format.name} widened", dtype, (rows, k))
    if rows == 0 or k == 0:
        return restacked(wide, stack)
    run_bytes = RUN // format.per_byte
    is_aligned = data.strides[1] == 1 and all(
        value % run_bytes == 0 for value in (data.misalignment + data.offset, data.strides[0])
    )
    defines = widening_defines(format, views.scales, dtype) | {
        "BLOCK": format.block or RUN,
        "THREADS": THREADS,
        "RUN": RUN,
        "ROWS": ROWS,
    }
    program.launches.append(
        Launch(
            source=our_source("passes/widen.cu", defines),
            entry="widen",
            grid=(cdiv(cdiv(rows, ROWS) * cdiv(k, RUN), THREADS), 1, 1),
            block=(THREADS, 1, 1),
            args=(
                *(wide.with_padding(), np.int64(wide.strides[0])),
                *(data, data.stride(0), data.stride(1)),
                *map(matrix_argument, per_block),
                *map(np.int32, (rows, k, is_aligned)),
            ),
        )
    )
    return restacked(wide, stack)
