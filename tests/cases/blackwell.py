"""Seeded calls of `matmul` and `swiglu` that suit a Blackwell config, and named variants of it."""

from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

from tests.cases.blackwell_configs import matmul_configs, swiglu_configs
from tiletwin.hw.lowering.matmul import lower_product
from tiletwin.hw.lowering.operands import name_arrays
from tiletwin.hw.program.launches import Scalar, View
from tiletwin.reference import tile_scales
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.element_types import E4M3, E8M0, OUTPUT_TYPES
from tiletwin.reference.base.gpus import GPUS
from tiletwin.reference.calls.checking import check_matmul, check_swiglu
from tiletwin.reference.kernels.blackwell import BlockScaledMatmulConfig as Matmul
from tiletwin.reference.kernels.blackwell import FusedSwiGLUMatmulConfig as SwiGLU
from tiletwin.reference.layouts import Layout
from tiletwin.reference.problem import ORDERS
from tiletwin.reference.scaling.quantized import FORMATS, Quantized
from tiletwin.simulator.calls import binding

B200 = GPUS["b200"]
LONE = {"cta_group": 1, "cluster_shape": (1, 1, 1)}

# Between them, these take every branch of the kernel's source.
VARIANTS = {
    "dense pair": Matmul(mma_shape=(256, 256)),
    "dense folded pair": Matmul(mma_shape=(128, 96), a_type="f16", raster_order="along_n"),
    "dense half lanes": Matmul(mma_shape=(64, 24), a_type="tf32", **LONE),
    "dense swapped FP8": Matmul(mma_shape=(128, 64), a_type="e4m3", AB_swapped=True, c_type="f32"),
    "mxfp8 wide": Matmul(scaling_kind="mxfp8", mma_shape=(256, 256), num_accum_pipeline_stages=1),
    "mxfp4 swapped cluster": Matmul(
        scaling_kind="mxfp4", AB_swapped=True, cluster_shape=(4, 2, 1), block_swizzle_size=2
    ),
    "nvfp4 grouped": Matmul(
        scaling_kind="nvfp4", mma_shape=(128, 128), cta_group=1, k_group_size=2
    ),
    "mixed, no scheduler": Matmul(
        scaling_kind="mxfp6_e3m2",
        b_type="e2m1",
        mma_shape=(128, 40),
        num_clc_pipeline_stages=0,
        **LONE,
    ),
    "swiglu registers": SwiGLU(mma_shape=(256, 256), register_swiglu=True),
    "swiglu staged": SwiGLU(mma_shape=(256, 128), use_bias=True),
    "swiglu staged swapped": SwiGLU(mma_shape=(128, 64), use_bias=True, AB_swapped=True),
    "swiglu decode": SwiGLU(
        mma_shape=(64, 8), AB_swapped=True, register_swiglu=True, k_group_size=4, **LONE
    ),
    "swiglu nvfp4": SwiGLU(scaling_kind="nvfp4", use_bias=True, cluster_shape=(2, 2, 1)),
}


@dataclass(frozen=True)
class Case:
    """One call. With an `order` it is a SwiGLU, whose bias is the epilogue's."""

    config: object
    a: object
    b: object
    epilogue: Epilogue | None = None
    order: str | None = None

    def run(self, side, **keywords):
        if self.order is None:
            return side.matmul(self.a, self.b, self.config, epilogue=self.epilogue, **keywords)
        bias = self.epilogue and self.epilogue.bias
        return side.swiglu(self.a, self.b, bias, self.config, order=self.order, **keywords)

    @property
    def named(self):
        return name_arrays(self.a, self.b, self.epilogue)

    def lower(self, gpu=B200, views=None):
        """Return the program, by default for the arrays as they are."""
        if self.order is None:
            product = check_matmul(self.a, self.b, self.config, gpu=gpu, epilogue=self.epilogue)
        else:
            bias = self.epilogue and self.epilogue.bias
            product = check_swiglu(self.a, self.b, bias, self.config, gpu=gpu, order=self.order)
        views = views or {
            name: Scalar(name) if isinstance(x, float) else View.of(name, x)
            for name, x in self.named.items()
        }
        return lower_product(product, self.a, self.b, self.epilogue, views)


def simulate(case, seed=0):
    """Return the `Run` of a case's last kernel."""
    runs = []
    binding.run(case.named, case.lower, B200, seed, runs=runs)
    return runs[-1]


def make_case(config, m, n, k, *, seed=0, order="interleaved", fused=False, hostile=False):
    """For a SwiGLU `n` is H. `fused` gives a matmul every step of the epilogue."""
    rng = np.random.default_rng(seed)
    gated = isinstance(config, SwiGLU)
    rows = 2 * n if gated else n
    a = make_operand(rng, config.scaling_kind, config.a_type, (m, k), hostile)
    b = make_operand(rng, config.scaling_kind, config.b_type, (rows, k), hostile)
    bias = rng.standard_normal(rows).astype(OUTPUT_TYPES[rng.integers(3)])
    if gated:
        return Case(config, a, b, Epilogue(bias=bias) if config.use_bias else None, order)
    residual = rng.standard_normal((m, n)).astype(config.c_type)
    epilogue = Epilogue(scale=0.3, bias=bias, relu=True, residual=residual)
    return Case(config, a, b, epilogue if fused else None)


def make_operand(rng, scaling_kind, element, shape, hostile=False):
    """Hostile operands have a few bytes of any value: NaNs, infinities and extreme scales."""

    def spoil(array):
        codes = array.view(np.uint8)
        if hostile:
            codes.flat[rng.integers(codes.size, size=4)] = rng.choice([0, 0x7F, 0x80, 0xFF], 4)
        return array

    if scaling_kind is None:
        return spoil((rng.standard_normal(shape) / 2).astype(element))
    scale = FORMATS[scaling_kind].scale
    format = next(f for f in FORMATS.values() if (f.element, f.scale) == (element, scale))
    if element.name.startswith("float8"):
        data = rng.standard_normal(shape).astype(element)
    else:  # every code is finite, and the bits that no element uses must be ignored
        data = rng.integers(256, size=format.data_shape(shape), dtype=np.uint8)
    scales = np.exp2(rng.uniform(-4, 0, format.scales_shape(shape))).astype(scale)
    quantized = Quantized(format=format.name, data=spoil(data), scales=spoil(scales), shape=shape)
    if scale == E8M0:
        return quantized
    assert scale == E4M3
    return replace(quantized, tensor_scale=1.3, tensor_scale_divides=bool(rng.integers(2)))


@st.composite
def cases(draw, configs=None):
    """A ragged product of a few clusters, with K on either side of the ring's depth."""
    config = draw(matmul_configs() | swiglu_configs() if configs is None else configs)
    cluster_m, cluster_n, _ = config.cluster_shape
    down, across = draw(st.sampled_from([(3, 1), (1, 3), (2, 2), (1, 1)]))
    if cluster_m * cluster_n > 2:
        down, across = min(down, 2), 1 if down > 1 else min(across, 2)

    def extent(whole, cluster):
        size = whole * cluster - draw(st.integers(0, cluster - 1))
        return max(size // 16 * 16, 16) if draw(st.booleans()) else size

    m = extent(down, config.block_tile_shape[0] * cluster_m)
    n = extent(across, config.mma_shape[1] * cluster_n)
    if config.AB_swapped:
        m, n = n, m
    return make_case(
        config,
        m,
        (n + 1) // 2 if isinstance(config, SwiGLU) else n,
        extent(draw(st.integers(1, config.num_pipeline_stages + 1)), config.k_tile_elements),
        seed=draw(st.integers(0, 2**16)),
        order=draw(st.sampled_from(ORDERS)),
        fused=draw(st.booleans()),
        hostile=draw(st.booleans()),
    )


def fill_stage(plan, stage, a, b, *scales):
    """Write a K tile into a stage as TMA does, given plain tiles and plain rows of scales."""
    layouts = [Layout.row_major(*x.shape, itemsize=x.itemsize, swizzle=128) for x in (a, b)]
    contents = [layout.to_bytes(x) for layout, x in zip(layouts, (a, b), strict=True)]
    contents += [tile_scales(x.view(np.uint8)).ravel() for x in scales]
    for name, data in zip(("a", "b", "sfa", "sfb"), contents, strict=False):
        buffer = plan.core[name]
        plan.memory[buffer.stage_offset(stage) :][: buffer.stage_bytes] = data
