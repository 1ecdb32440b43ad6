"""The installed headers serve any tile, from any folder."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

from tiletwin import hw, reference, simulator
from tiletwin.testing import assert_same_bits

ONE_TILE = """
#include <tiletwin/tma.cuh>
#include <tiletwin/wgmma.cuh>

extern "C" __global__ void tile(const __grid_constant__ TensorMap a,
                                const __grid_constant__ TensorMap b, float* c) {
  __shared__ alignas(1024) char a_tile[64 * DEPTH], b_tile[N * DEPTH];
  __shared__ uint64_t barrier;
  const uint32_t full = shared_address(&barrier);
  if (threadIdx.x == 0) {
    mbarrier_init(full, 1);
    fence_mbarrier_init();
    mbarrier_arrive_expect_tx(full, sizeof(a_tile) + sizeof(b_tile));
    tma_load(shared_address(a_tile), a, 0, 0, full);
    tma_load(shared_address(b_tile), b, 0, 0, full);
  }
  __syncthreads();
  mbarrier_wait(full, 0);
  float sums[N / 2] = {};
  pin(sums);
  wgmma_fence();
  for (int byte = 0; byte < DEPTH; byte += 32) {
    wgmma<Input::TYPE_NAME>(sums, wgmma_descriptor<DEPTH>(shared_address(a_tile) + byte),
                            wgmma_descriptor<DEPTH>(shared_address(b_tile) + byte));
  }
  wgmma_commit();
  wgmma_wait<0>();
  pin(sums);
  const int row = 16 * warp_index() + lane_index() / 4, column = lane_index() % 4 * 2;
  c += row * N + column;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) c[i % 4 / 2 * 8 * N + i / 4 * 8 + i % 2] = sums[i];
}
"""


@pytest.mark.parametrize("side", [simulator, pytest.param(hw, marks=pytest.mark.hopper)])
@pytest.mark.parametrize(
    ("name", "dtype", "n", "row_bytes"),
    [
        ("bf16", bfloat16, 8, 128),
        ("f16", np.float16, 72, 64),
        ("tf32", np.float32, 200, 32),
        ("e4m3", float8_e4m3fn, 256, 128),
        ("e5m2", float8_e5m2, 24, 64),
    ],
)
def test_wgmma_multiplies_a_tile_of_any_width_and_type(side, name, dtype, n, row_bytes, tmp_path):
    (tmp_path / "k.cu").write_text(ONE_TILE)
    defines = {"TYPE_NAME": name, "N": n, "DEPTH": row_bytes}
    source = hw.read_source(tmp_path / "k.cu", defines=defines)
    rng, k = np.random.default_rng(0), row_bytes // np.dtype(dtype).itemsize
    a, b = (rng.integers(-4, 5, (rows, k)).astype(dtype) for rows in (64, n))  # so sums are exact
    maps, c = [hw.TensorMap(x, x.shape, row_bytes) for x in (a, b)], np.zeros((64, n), np.float32)
    run = side.launch(source, "tile", grid=1, block=128, args=[*maps, c])
    assert side is hw or run.findings == []
    assert_same_bits(c, reference.matmul(a, b, transpose_b=True, out_dtype="float32"))


def test_sums_that_end_up_in_local_memory_get_that_diagnosis():
    defines = {"TYPE_NAME": "bf16", "N": 256, "DEPTH": 32}
    text = ONE_TILE.replace("#pragma unroll", "#pragma unroll 1").replace("pin(sums);", "")
    source = hw.read_source(text, defines=defines)
    maps = [hw.TensorMap(np.ones((rows, 16), bfloat16), (rows, 16), 32) for rows in (64, 256)]
    run = simulator.launch(source, "tile", grid=1, block=128, args=[*maps, np.zeros(2**14, "f4")])
    assert "#pragma unroll" in run.errors[0].fix
    assert run.errors[0].related[0][1].file == "kernel.cu"  # and not the header's wrapper


def test_their_names_do_not_depend_on_where_the_package_is():
    source = hw.read_source("#include <tiletwin/mma.cuh>\n")
    assert "@tiletwin/kernels/ptx.cuh" in source.files
    assert [name for name, _ in source.headers if not name.startswith("@tiletwin/")] == []


def test_a_users_own_folder_called_tiletwin_comes_first(tmp_path):
    (tmp_path / "tiletwin").mkdir()
    (tmp_path / "tiletwin" / "mma.cuh").write_text("// mine")
    source = hw.read_source("#include <tiletwin/mma.cuh>\n", include_dirs=tmp_path)
    assert [text for _, text in source.headers] == ["// mine"]
