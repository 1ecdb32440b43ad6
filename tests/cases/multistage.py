"""Configs of the multistage kernel, and operands for them."""

import numpy as np
from hypothesis import strategies as st

from tiletwin.hw.lowering.matmul import lower_product
from tiletwin.hw.lowering.operands import name_arrays
from tiletwin.hw.program.launches import View
from tiletwin.reference import MatmulConfig, MatmulKernels
from tiletwin.reference.base.element_types import OPERAND_TYPES, OUTPUT_TYPES
from tiletwin.reference.calls.checking import check_matmul

PRESETS = ("ampere_128x128_4", "ampere_256x64_4", "ampere_256x128_3")

catalogues = st.builds(
    MatmulKernels,
    a_type=st.sampled_from(OPERAND_TYPES),
    c_type=st.sampled_from(OUTPUT_TYPES),
    transpose_b=st.booleans(),
)


@st.composite
def tuned_configs(draw, sizes=(16, 32, 64)):
    """Any combination of the fields, with BM and BN from `sizes`."""
    kernels = draw(catalogues)
    bm, bn = draw(st.sampled_from(sizes)), draw(st.sampled_from(sizes))
    wm, wn = (draw(st.sampled_from([min(s, 64), min(max(s // 2, 16), 64)])) for s in (bm, bn))
    steps = draw(st.sampled_from([2, 4, 8]))
    bk = steps * 32 // kernels.a_type.itemsize
    warps = bm // wm * (bn // wn)
    groups = [count for count in (1, 2, 4) if count * steps <= 8 and count * warps <= 32]
    return MatmulConfig(
        a_type=kernels.a_type,
        c_type=kernels.c_type,
        transpose_b=kernels.transpose_b,
        block_tile_shape=(bm, bn, bk),
        warp_tile_shape=(wm, wn, bk),
        num_pipeline_stages=draw(st.integers(2, 3 if steps == 8 else 5)),
        k_group_size=draw(st.sampled_from([g for g in (1, 2, 4) if 2 * g <= steps])),
        num_k_partitions=draw(st.integers(1, 3)),
        num_warp_k_partitions=draw(st.sampled_from(groups)),
        split_k_reduction_scheme=draw(st.sampled_from([1, 2])),
        use_fast_accum=draw(st.sampled_from([None, False])),
        AB_swapped=draw(st.booleans()),
        register_swiglu=draw(st.booleans()),
        pdl_level=draw(st.integers(0, 2)),
    )


def operands(config, m, n, k, seed=0):
    """Random normal a and b, with b stored as the config says."""
    rng = np.random.default_rng(seed)
    a = rng.standard_normal((m, k), np.float32).astype(config.a_type)
    b = rng.standard_normal((n, k) if config.transpose_b else (k, n), np.float32)
    return a, b.astype(config.b_type)


def program_for(config, a, b, gpu):
    """The launches of one matmul, as plain data."""
    views = {name: View.of(name, x) for name, x in name_arrays(a, b, None).items()}
    return lower_product(check_matmul(a, b, config, gpu=gpu), a, b, None, views)
