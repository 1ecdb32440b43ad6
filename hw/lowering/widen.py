"""Lower the widening of an MX or NVFP4 operand to bfloat16."""

import numpy as np

from tiletwin.hw.lowering.copy import all_rows, restacked
from tiletwin.hw.program.launches import Launch, Program, View
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.element_types import BFLOAT16, E8M0, PTX_NAMES
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.scaling.formats import BlockFormat, find_format

THREADS = 256
RUN = 8  # values that a thread makes in a row: one 16-byte store
ROWS = 4  # rows a thread, so that enough loads are in flight to fill the memory pipeline


def lower_widen(
    program: Program,
    format: str | BlockFormat,
    data: View,
    scales: View,
    k: int,
) -> View:
    """Add a launch that makes the bits of `reference.quantized.widen`, and return its output.

    `data` and `scales` are matrices, or stacks of them, with any strides.
    """
    format = find_format(format)
    stack, data, scales = data, all_rows(program, data), all_rows(program, scales)
    rows = data.shape[0]
    wide = program.scratch(f"{format.name} widened", BFLOAT16, (rows, k))
    if rows == 0 or k == 0:
        return restacked(wide, stack)
    run_bytes = RUN // format.per_byte
    is_aligned = data.strides[1] == 1 and all(
        value % run_bytes == 0 for value in (data.misalignment + data.offset, data.strides[0])
    )
    defines: dict[str, int | str] = {
        "Element": PTX_NAMES[format.element].upper(),
        "SCALE_IS_E8M0": format.scale == E8M0,
        "BLOCK": format.block,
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
                *(scales, scales.stride(0), scales.stride(1)),
                *map(np.int32, (rows, k, is_aligned)),
            ),
        )
    )
    return restacked(wide, stack)
