"""The compiled path against the numpy model, on every target that this CPU can run."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.cpu import (
    BYTE_PAIRS,
    FLOAT_PAIRS,
    operands,
    random_matrix,
    seeds,
    shapes,
    untiled_matmul,
    untiled_sums,
)
from tiletwin.hw.cpu.engine import Engine
from tiletwin.hw.cpu.targets import host_targets
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT16, FLOAT32, narrow
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.base.integers import round_up
from tiletwin.reference.cpu import BTileGenerator, InnerKernelID, TiledMatmul
from tiletwin.reference.cpu.config import FLOAT_TYPES, INT8, UINT8
from tiletwin.testing import assert_same_bits

pytestmark = pytest.mark.parametrize("target", host_targets(), ids=lambda target: target.name)
every_type = pytest.mark.parametrize(
    "types", FLOAT_PAIRS + BYTE_PAIRS, ids=lambda types: f"{types[0]}-{types[1]}"
)
STORAGE = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "every other": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "part of a wider matrix": lambda x: np.pad(x, 3, constant_values=77)[3:-3, 3:-3],
}
storage = st.sampled_from(list(STORAGE)).map(STORAGE.get)


def small_tiles(target, panels=2, words=9):
    return Engine(target, (panels * target.config.kernel_cols, words), products_per_thread=1)


@every_type
@given(shapes, seeds, storage, storage, st.booleans(), st.data())
def test_any_shape_tiling_and_packing_has_the_models_bits(
    target, types, shape, seed, store_a, store_b, packed, data
):
    a, b = operands(shape, types, seed)
    engine = small_tiles(target, data.draw(st.integers(1, 3)), data.draw(st.integers(1, 40)))
    stored = engine.pack_b(store_b(b)) if packed else store_b(b)
    kernel_id = InnerKernelID.select(target.name.removesuffix("_vnni"), *types)
    model = TiledMatmul(a, b, config=target.config, kernel_id=kernel_id)
    assert_same_bits(engine.matmul(store_a(a), stored), model.run())


@examples(20)
@given(
    st.tuples(st.integers(1, 150), st.integers(1, 400), st.integers(30, 60)),
    st.sampled_from([(FLOAT32, FLOAT32), (BFLOAT16, BFLOAT16), (INT8, INT8)]),
    st.integers(2, 9),
    st.booleans(),
)
def test_no_thread_count_changes_the_bits(target, shape, types, threads, packed):
    a, b = operands(shape, types)
    engine = small_tiles(target)
    c = engine.matmul(a, engine.pack_b(b) if packed else b, threads=threads)
    assert_same_bits(c, untiled_matmul(a, b))


@every_type
@examples(10)
@given(st.integers(1, 100), st.integers(1, 100), storage, st.integers(1, 3))
def test_a_vector_on_either_side_has_the_bits_of_a_batch(target, types, size, k, store, threads):
    a, b = operands((size, size, k), types)
    engine, batch = small_tiles(target), untiled_matmul(a, b)
    assert_same_bits(engine.matmul(a[:1], store(b), threads=threads), batch[:1])
    assert_same_bits(engine.matmul(store(a), b[:, :1], threads=threads), batch[:, :1])


@pytest.mark.parametrize("types", [(FLOAT32, FLOAT32), (INT8, INT8)], ids=["float32", "int8"])
def test_the_usual_tiles_join_up(target, types):
    a, b = operands((8, 1100, 1100 * 4 // types[0].itemsize), types)
    engine, expected = Engine(target), untiled_matmul(a, b)
    assert_same_bits(engine.matmul(a, b), expected)
    assert_same_bits(engine.matmul(a, engine.pack_b(b)), expected)


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize("rows", [1, 40])
def test_nans_infinities_subnormals_and_signed_zeros_match(target, dtype, rows):
    rng = np.random.default_rng(0)
    extremes = np.float32([0, 1, 6e-8, 1e-25, 1e-39, 6e4, 3e38, np.inf, np.nan])
    with np.errstate(over="ignore"):
        values = np.concatenate([extremes, -extremes]).astype(dtype)
    a, b = rng.choice(values[:5] if rows == 1 else values, (rows, 3)), rng.choice(values, (3, 300))
    assert_same_bits(Engine(target).matmul(a, b), untiled_matmul(a, b))


def test_padding_keeps_a_sum_of_negative_zero(target):
    a, b = np.float32([[-1e-30]]), np.float32([[1e-30, 1e-30]])
    assert_same_bits(Engine(target).matmul(a, b), np.float32([[-0.0, -0.0]]))


def test_integer_sums_wrap_and_never_saturate(target):
    a, b = np.full((2, 70000), 255, UINT8), np.full((70000, 2), -128, INT8)
    assert (Engine(target).matmul(a, b) == 70000 * 255 * -128 + 2**32).all()


def test_pack_b_lays_floats_out_as_the_model_does(target):
    _, b = operands((0, 70, 50))
    packed = small_tiles(target).pack_b(b.T.copy(), transpose_b=True)
    model = BTileGenerator.prepack(b, packed.tile_n_k, config=target.config)
    assert_same_bits(packed.data, model.data)


@every_type
def test_the_model_reads_a_b_packed_here_rightly_or_not_at_all(target, types):
    a, b = operands((3, 70, 50), types)
    packed = small_tiles(target).pack_b(b)
    kernel_id = InnerKernelID.VNNI if packed.interleave == 4 else InnerKernelID.DEFAULT
    if packed.interleave == 2:  # pairs of int16, which no model has
        with pytest.raises(TiletwinError, match="was packed for"):
            TiledMatmul(a, packed, config=target.config, kernel_id=kernel_id)
    else:
        model = TiledMatmul(a, packed, config=target.config, kernel_id=kernel_id)
        assert_same_bits(model.run(), untiled_matmul(a, b))


@examples(20)
@given(
    st.sampled_from([(13, 75, 20), (1, 40, 9), (9, 1, 9), (3, 5, 0)]),
    st.sampled_from([FLOAT32, BFLOAT16, FLOAT16, INT8]),
    st.sampled_from([None, 0.3, -2e3]),
    st.sampled_from([None, *FLOAT_TYPES]),
    st.booleans(),
    st.sampled_from([None, *FLOAT_TYPES]),
    storage,
)
def test_a_fused_epilogue_has_the_bits_of_its_definition(
    target, shape, dtype, scale, bias_type, relu, residual_type, store
):
    (a, b), rng = operands(shape, (dtype, dtype)), np.random.default_rng(1)
    bias = residual = None
    if bias_type is not None:
        bias = random_matrix(rng, shape[1], bias_type)
        bias[1:2] = np.nan
    if residual_type is not None:
        residual = store(random_matrix(rng, shape[:2], residual_type))
    epilogue = Epilogue(scale=scale, bias=bias, relu=relu, residual=residual)
    finished = epilogue.apply(untiled_sums(a, b).astype(FLOAT32))
    expected = narrow(finished, FLOAT32 if dtype == INT8 else dtype)
    assert_same_bits(small_tiles(target).matmul(a, b, epilogue=epilogue), expected)


@pytest.mark.parametrize("shape", [(50, 150, 40), (1, 30, 5), (3, 3, 0)])
def test_a_callback_sees_each_element_once_finished_and_cast(target, shape):
    a, b = operands(shape, (BFLOAT16, BFLOAT16))

    def negate(offset, extent, c):
        c[offset.M : offset.M + extent.M, offset.N : offset.N + extent.N] *= -1

    c = small_tiles(target).matmul(a, b, epilogue=negate, threads=3)
    assert_same_bits(c, -untiled_matmul(a, b))


def test_a_b_packed_for_another_layout_is_refused(target):
    (a, b), engine = operands((2, 20, 3000)), Engine(target)
    config = replace(target.config, kernel_cols=target.config.simd_size)
    with pytest.raises(TiletwinError, match="was packed for"):
        engine.matmul(a, BTileGenerator.prepack(b, config=config))
    too_deep = BTileGenerator.prepack(b, (target.config.kernel_cols, 3000), config=target.config)
    with pytest.raises(TiletwinError, match="not a layout of this CPU's kernels"):
        engine.matmul(a, too_deep)


def before_a_guard_page(x):
    """Copy `x` so that its last byte is the last that can be read."""
    size = round_up(x.nbytes, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory[size:].ctypes.data)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    placed = memory[size - x.nbytes : size].view(x.dtype).reshape(x.shape)
    placed[...] = x
    return placed


@every_type
@pytest.mark.parametrize("shape", [(7, 37, 19), (1, 37, 19), (37, 1, 19)])
def test_no_load_passes_the_end_of_an_operand(target, types, shape):
    (a, b), engine = operands(shape, types), Engine(target)
    expected, a = untiled_matmul(a, b), before_a_guard_page(a)
    assert_same_bits(engine.matmul(a, before_a_guard_page(b)), expected)
    assert_same_bits(engine.matmul(a, before_a_guard_page(b.T), transpose_b=True), expected)
