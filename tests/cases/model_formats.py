"""Calls with the formats and epilogues of quantized models, on any GPU's kernel."""

from hypothesis import strategies as st

from tests.cases.hopper import STORAGE, Call, epilogues
from tiletwin.reference.arithmetic.activations import ACTIVATIONS
from tiletwin.reference.base.element_types import RESULT_TYPES
from tiletwin.reference.problem import ORDERS
from tiletwin.testing import strategies

WIDE = ("bfloat16", "float16")
FP8 = ("fp8_row", "fp8_tensor")
INT4 = ("int4_1x32", "int4_1x64", "int4_1x128")
PAIRS = {
    "fp8": [*((a, b) for a in FP8 for b in FP8), ("e5m2", "fp8_row"), ("fp8_tensor", "e4m3")],
    "int8": [("int8_row", "int8_row")],
    "8-bit weights": [*((a, b) for a in WIDE for b in (*FP8, "int8_row")), ("int8_row", "float16")],
    "int4": [*((a, b) for a in WIDE for b in INT4), ("int4_1x32", "int4_1x64")],
    "blockwise": [("fp8_1x128", "fp8_128x128"), ("fp8_128x128", "fp8_1x128")],
}
DEPTHS = (128, 384, 2176, 1, 75, 200)  # whole groups, more than a batch of scales, and ragged


@st.composite
def calls(draw, kind, gpu, largest=(70, 160)):
    """A matmul or a SwiGLU, with the default config or any other."""
    kinds, gated = draw(st.sampled_from(PAIRS[kind])), draw(st.booleans())
    m, n = (draw(strategies.extents(size // 2, 2, multiple_of=2)) for size in largest)
    m, n, k = min(m, largest[0]) - 1, min(n, largest[1]), draw(st.sampled_from(DEPTHS))
    a, b = draw(strategies.operand_pairs((m, n, k), *kinds))

    out_type = draw(st.sampled_from(RESULT_TYPES))
    keywords = {"out_dtype": out_type} | ({} if gated else {"transpose_b": True})
    bias = draw(st.none() | strategies.operands((n,), "bfloat16", ["normal"]))
    if draw(st.booleans()):
        fixed = {"c_type": out_type, "transpose_b": True}
        if gated and gpu == "b200" and kind != "blockwise":
            fixed["use_bias"] = bias is not None
        keywords["config"] = draw(strategies.configs(*kinds, gpu=gpu, swiglu=gated, **fixed))
    if gated:
        keywords["order"], keywords["bias"] = draw(st.sampled_from(ORDERS)), bias
        keywords["activation"] = draw(st.sampled_from(list(ACTIVATIONS)))
    else:
        keywords["epilogue"] = draw(st.none() | epilogues(m, n))
    storages = st.sampled_from(["padded rows"] * 3 + list(STORAGE))
    call = Call("swiglu" if gated else "matmul", (a, b), keywords)
    return call.mapped(lambda x: STORAGE[draw(storages)](x))
