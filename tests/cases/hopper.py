"""Calls of matmul and swiglu on the wgmma kernel, for the simulator's tests and the GPU's alike."""

from dataclasses import dataclass, field, replace

import numpy as np
from hypothesis import strategies as st

from tiletwin.reference import Epilogue, Quantized
from tiletwin.reference.base.element_types import OUTPUT_TYPES
from tiletwin.reference.problem import ORDERS
from tiletwin.testing import strategies

PAIRS = {
    "16-bit": [("bfloat16", "bfloat16"), ("float16", "float16")],
    "tf32": [("float32", "float32")],
    "fp8": [("e4m3", "e4m3"), ("e5m2", "e5m2"), ("e4m3", "e5m2")],
    "blockwise": [("fp8_1x128", "fp8_128x128"), ("fp8_1x128", "fp8_1x128")],
    "microscaled": [
        ("mxfp8", "mxfp8_e5m2"),
        ("mxfp6_e2m3", "mxfp6_e3m2"),
        ("mxfp4", "mxfp4"),
        ("nvfp4", "nvfp4"),
    ],
    "weights": [("bfloat16", name) for name in ("mxfp4", "nvfp4", "mxfp8", "mxfp8_e5m2")],
}


@dataclass
class Call:
    function: str
    args: tuple
    keywords: dict = field(default_factory=dict)

    def on(self, side, **more):
        return getattr(side, self.function)(*self.args, **self.keywords, **more)

    def mapped(self, convert):
        """The same call, with every array converted."""

        def each(x):
            if isinstance(x, Quantized | Epilogue):
                return replace(x, **{name: convert(array) for name, array in x.arrays.items()})
            return convert(x) if isinstance(x, np.ndarray) else x

        keywords = {name: each(x) for name, x in self.keywords.items()}
        return Call(self.function, tuple(map(each, self.args)), keywords)


def _inside(x, before, after):
    larger = np.zeros((*x.shape[:-1], before + x.shape[-1] + after), x.dtype)
    view = larger[..., before : before + x.shape[-1]]
    view[...] = x
    return view


# The same values, in other bytes. Padded rows are what lets a ragged matrix skip the copy.
STORAGE = {
    "dense": np.ascontiguousarray,
    "padded rows": lambda x: _inside(x, 0, -x.shape[-1] % 16),
    "padded columns": lambda x: _inside(x.T, 0, -x.shape[0] % 16).T,
    "unaligned": lambda x: _inside(x, 1, 2),
    "every other": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
}


@st.composite
def epilogues(draw, m, n):
    def array(shape):
        return st.none() | st.sampled_from(OUTPUT_TYPES).flatmap(
            lambda dtype: strategies.operands(shape, dtype)
        )

    return Epilogue(
        scale=draw(
            st.floats(width=32) | st.sampled_from([(1,), (n,), (m, 1), (m, n)]).flatmap(array)
        ),
        bias=draw(array((n,))),
        relu=draw(st.booleans()),
        residual=draw(array((m, n))),
    )


@st.composite
def calls(draw, kind, function="matmul", *, largest=(300, 300), default_config=False):
    """A call whose sizes lie at the edges of its config's tiles, and of its ring."""
    kinds, gated = draw(st.sampled_from(PAIRS[kind])), function == "swiglu"
    fixed = {"pdl_level": draw(st.integers(0, 2)), "register_swiglu": draw(st.booleans())}
    if kind == "weights":  # as it must be for them to stay packed
        groups = [1, 2] if "fp8" in kinds[1] else [1, 2, 4]
        fixed |= {"AB_swapped": True}
        fixed |= {"k_group_size": draw(st.sampled_from(groups))}
    config = draw(strategies.configs(*kinds, swiglu=gated, **fixed))

    bm, bn, bk = config.block_tile_shape
    tile = (*((bn, bm) if config.AB_swapped else (bm, bn)), bk * config.k_group_size)
    whole_vectors = draw(st.sampled_from([1, 16]))  # else the staged route would be rare
    m, n, k = draw(
        strategies.shapes(tile, config.num_pipeline_stages, multiple_of=(1, whole_vectors, 1))
    )
    m, n = min(m, largest[0]), min(n + n % 2 * gated, largest[1] // 16 * 16)
    a, b = draw(strategies.operand_pairs((m, n, k), *kinds, transpose_b=config.transpose_b))

    keywords = {"config": config}
    if default_config:
        keywords = {"out_dtype": config.c_type, "use_fast_accum": config.use_fast_accum}
        keywords |= {} if gated else {"transpose_b": config.transpose_b}
    if gated:
        keywords["order"] = draw(st.sampled_from(ORDERS))
        keywords["bias"] = draw(st.none() | strategies.operands((n,), config.c_type))
    else:
        keywords["epilogue"] = draw(st.none() | epilogues(m, n))
    storages = st.sampled_from(["padded rows"] * 3 + list(STORAGE))
    return Call(function, (a, b), keywords).mapped(lambda x: STORAGE[draw(storages)](x))
