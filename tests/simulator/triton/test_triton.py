"""Triton's kernels are code that we did not write, and that works: no error may be found in it."""

import numpy as np
import pytest

from tiletwin import hw, reference, simulator
from tiletwin.reference.base.element_types import BFLOAT16, E4M3, E5M2, FLOAT16, FLOAT32
from tiletwin.reference.base.integers import cdiv
from tiletwin.testing import assert_same_bits

pytestmark = pytest.mark.peers

CAPABILITY = {"a100": 80, "h100": 90, "b200": 100}
TRITON_NAMES = {BFLOAT16: "bf16", FLOAT16: "fp16", FLOAT32: "fp32", E4M3: "fp8e4nv", E5M2: "fp8e5"}
M, N, K = 136, 80, 272  # ragged for every tile, and deep enough to go round each ring


@pytest.fixture(scope="module")
def kernels():
    from tests.simulator.triton import kernels

    return kernels


def pointers(*arrays):
    return tuple(f"*{TRITON_NAMES[x.dtype]}" for x in arrays)


def with_pointers(kernels, gpu, a, b, c):
    types = (*pointers(a, b, c), "i32", "i32", "i32")
    depth = 64 // a.itemsize
    code = kernels.compiled(
        kernels.pointer_matmul, CAPABILITY[gpu], types, ("n", "k"), TILE=64, DEPTH=depth
    )
    return code, (cdiv(M, 64), cdiv(N, 64)), [a, b, c, *np.int32([M, N, K])]


def with_tma(kernels, gpu, a, b, c):
    """A descriptor reaches the kernel as the map, its sizes and its strides."""
    depth = 128 // a.itemsize
    boxes = [(a, depth), (b, depth), (c, 64)]
    types = (*(f"tensordesc<{TRITON_NAMES[x.dtype]}[64,{width}]>" for x, width in boxes), "i32")
    code = kernels.compiled(kernels.tma_matmul, CAPABILITY[gpu], types, TILE=64, DEPTH=depth)
    args = []
    for x, meta in zip((a, b, c), code.metadata.tensordesc_meta, strict=True):
        swizzle = [0, 32, 64, 128][meta["swizzle"]]
        args += [hw.TensorMap(x, tuple(meta["block_size"]), swizzle)]
        args += [*np.int32(x.shape), *np.int64([x.shape[1], 1])]
    return code, (cdiv(M, 64), cdiv(N, 64)), [*args, np.int32(K)]


def with_roles(kernels, gpu, a, b, c):
    types = (*pointers(a, b, c), "i32", "i32", "i32")
    code = kernels.compiled(
        kernels.specialised_matmul, CAPABILITY[gpu], types, ("n", "k"), TILE=128, DEPTH=64
    )
    assert "setmaxnreg" in code.ptx, "Triton did not specialise the warps"
    return code, (cdiv(M, 128), cdiv(N, 128)), [a, b, c, *np.int32([M, N, K])]


HOPPER_MATMULS = [
    (with_pointers, BFLOAT16, FLOAT32),
    (with_pointers, FLOAT32, FLOAT32),
    (with_pointers, E4M3, BFLOAT16),
    (with_tma, FLOAT16, FLOAT32),
    (with_tma, E4M3, BFLOAT16),
    (with_roles, FLOAT16, FLOAT16),
]
AMPERE_MATMULS = [
    (with_pointers, BFLOAT16, FLOAT32),
    (with_pointers, FLOAT32, FLOAT32),
    (with_pointers, E5M2, FLOAT16),
]


def label(value):
    return getattr(value, "__name__", str(value))


def multiply(side, kernels, gpu, prepare, dtype, out_dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((rows, K), np.float32).astype(dtype) for rows in (M, N))
    c = np.zeros((M, N), out_dtype)
    code, grid, args = prepare(kernels, gpu, a, b, c)
    options = {"gpu": gpu} if side is simulator else {}
    return a, b, c, code.launch(side, grid, args, **options)


@pytest.mark.parametrize(
    ("gpu", "prepare", "dtype", "out_dtype"),
    [(gpu, *case) for gpu in ("h100", "b200") for case in HOPPER_MATMULS]
    + [("a100", *case) for case in AMPERE_MATMULS],
    ids=label,
)
def test_a_matmul_has_no_error_and_gives_the_references_bits(
    kernels, gpu, prepare, dtype, out_dtype
):
    a, b, c, run = multiply(simulator, kernels, gpu, prepare, dtype, out_dtype)
    assert [
        str(x) for x in run.findings if x.severity != "note" and x.kind != "bank-conflict"
    ] == []
    if gpu == "a100" and dtype == E5M2:  # Ampere has no FP8 instruction, so Triton widens
        a, b = a.astype(FLOAT16), b.astype(FLOAT16)
    fast = {"use_fast_accum": True} if a.itemsize == 1 and gpu == "h100" else {}
    expected = reference.matmul(a, b, transpose_b=True, out_dtype=out_dtype, gpu=gpu, **fast)
    assert_same_bits(c, expected)


@pytest.mark.hopper
@pytest.mark.parametrize("case", HOPPER_MATMULS, ids=lambda case: "-".join(map(label, case)))
def test_a_matmul_gives_the_simulators_bits_on_a_gpu(kernels, case):
    on_gpu, simulated = (multiply(side, kernels, "h100", *case)[2] for side in (hw, simulator))
    assert_same_bits(on_gpu, simulated)


@pytest.mark.parametrize("gpu", CAPABILITY)
def test_a_softmax_is_right_and_clean(kernels, gpu):
    x = np.random.default_rng(0).standard_normal((3, 500), np.float32)
    y = np.zeros_like(x)
    code = kernels.compiled(kernels.softmax, CAPABILITY[gpu], (*pointers(x, y), "i32"), WIDTH=512)
    run = code.launch(simulator, (3,), [x, y, np.int32(500)], gpu=gpu)
    assert run.findings == []
    weights = np.exp(x.astype(float))
    # Scaling an argument of up to 8 by log2(e) costs 8 ulps; ex2, the sum and div a few more.
    np.testing.assert_allclose(y, weights / weights.sum(1, keepdims=True), rtol=32 * 2.0**-24)


@pytest.mark.parametrize("gpu", CAPABILITY)
def test_a_scan_and_an_atomic_sum_are_exact(kernels, gpu):
    x = np.random.default_rng(0).integers(-99, 99, (3, 512), np.int32)
    y, total = np.zeros_like(x), np.zeros(1, np.int32)
    code = kernels.compiled(kernels.running_sum, CAPABILITY[gpu], ("*i32",) * 3, WIDTH=512)
    code.launch(simulator, (3,), [x, y, total], gpu=gpu).raise_on_error()
    assert (y.tolist(), total[0]) == (x.cumsum(1).tolist(), x.sum())


@pytest.mark.parametrize("gpu", CAPABILITY)
def test_attention_is_right_and_has_no_error(kernels, gpu):
    rng = np.random.default_rng(0)
    q, k, v = (rng.uniform(-1, 1, (rows, 64)).astype(FLOAT16) for rows in (64, 256, 256))
    out = np.zeros((64, 64), np.float32)
    types = (*pointers(q, k, v, out), "i32")
    code = kernels.compiled(kernels.attention, CAPABILITY[gpu], types, TILE=64, HEAD=64)
    code.launch(simulator, (1,), [q, k, v, out, np.int32(256)], gpu=gpu).raise_on_error()
    weights = np.exp2(q.astype(float) @ k.astype(float).T)
    # Each weight is rounded to float16, which moves a mean of values up to 1 by 2⁻¹¹ at most.
    np.testing.assert_allclose(out, weights @ v / weights.sum(1, keepdims=True), atol=2.0**-11)
