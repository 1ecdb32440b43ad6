"""Batched and grouped calls on every kernel family, for the simulator's tests and the GPU's."""

import itertools

import numpy as np
from hypothesis import strategies as st

from tests.cases.hopper import STORAGE, Call
from tiletwin.reference import Epilogue
from tiletwin.reference.base.element_types import OUTPUT_TYPES
from tiletwin.reference.problem import ORDERS
from tiletwin.testing import strategies
from tiletwin.testing.values import names_a_format

PAIRS = {
    "16-bit": [("bfloat16", "bfloat16"), ("float16", "float16")],
    "other types": [("float32", "float32"), ("e4m3", "e5m2")],
    "blockwise": [("fp8_1x128", "fp8_128x128"), ("fp8_1x128", "fp8_1x128")],
    "4-bit weights": [("bfloat16", "mxfp4"), ("bfloat16", "nvfp4")],
    "by row": [("fp8_row", "fp8_row"), ("int8_row", "int8_row"), ("fp8_tensor", "fp8_tensor")],
    "other weights": [("float16", "int4_1x32"), ("bfloat16", "fp8_row")],
    "microscaled": [("mxfp8", "mxfp4"), ("nvfp4", "nvfp4"), ("mxfp6_e2m3", "mxfp8")],
}

# The leading axes of a and of b.
STACKS = [((2,), (2,)), ((), (3,)), ((2, 1), (2,)), ((1, 2), (2, 2)), ((2,), (1,)), ((2, 2), (2,))]

# A stack's matrices may also be transposed views, as torch's users pass them.
_STORAGE = [
    *[STORAGE["padded rows"]] * 3,
    *(STORAGE[name] for name in ("dense", "unaligned", "every other", "backwards")),
    lambda x: np.ascontiguousarray(x.mT).mT if x.ndim > 1 else x,
]


def _operand(shape, kind):
    families = ("normal",)  # a NaN would hide a row that came from the wrong group
    if names_a_format(kind):
        return strategies.quantized(shape, kind, families)
    return strategies.operands(shape, kind, families)


@st.composite
def group_calls(draw, kind, *, ragged, gpu="h100", largest=80):
    """A call with a stack of matrices, whose groups end inside tiles and between them."""
    kinds, gated = draw(st.sampled_from(PAIRS[kind])), draw(st.booleans())
    has_bias = draw(st.booleans())
    fixed = {"use_bias": has_bias} if gated and gpu == "b200" and kind != "blockwise" else {}
    config = draw(st.none() | strategies.configs(*kinds, gpu=gpu, swiglu=gated, **fixed))
    transposed = config.transpose_b if config else True
    sizes = st.sampled_from([1, 16, 17, 64, largest]) | st.integers(1, largest)
    n = draw(st.sampled_from([2, 16, 48, 70, largest // 16 * 16]))
    k = draw(st.sampled_from([32, 136, 21, 3 * largest]))

    if ragged:
        counts = draw(st.lists(st.just(0) | sizes, min_size=1, max_size=4))
        rows, stack = (sum(counts) + draw(st.sampled_from([0, 5])),), (len(counts),)
        out_rows, dtype = rows, draw(st.sampled_from([np.int32, np.int64]))
        ends = (np.array(list(itertools.accumulate(counts)), dtype),)
    else:
        (a_stack, stack), ends = draw(st.sampled_from(STACKS)), ()
        rows = (*a_stack, draw(sizes))
        out_rows = (*np.broadcast_shapes(a_stack, stack), rows[-1])
    a = draw(_operand((*rows, k), kinds[0]))
    b = draw(_operand((*stack, *((n, k) if transposed else (k, n))), kinds[1]))

    out_type = draw(st.sampled_from(OUTPUT_TYPES))
    bias_shape = draw(st.sampled_from([(*stack, n), (n,)]))
    bias = draw(_operand(bias_shape, out_type)) if has_bias else None
    keywords = {"config": config}
    if gated:
        keywords |= {"bias": bias, "order": draw(st.sampled_from(ORDERS))}
    else:
        residual = draw(st.none() | _operand((*out_rows, n), out_type))
        keywords |= {"transpose_b": transposed, "epilogue": Epilogue(bias=bias, residual=residual)}
    function = ("grouped_" if ragged else "") + ("swiglu" if gated else "matmul")
    call = Call(function, (a, b, *ends), keywords)
    return call.mapped(lambda x: draw(st.sampled_from(_STORAGE))(x))
