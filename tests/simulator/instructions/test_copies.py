"""The asynchronous copies. Each test also runs on a GPU, which shows its expectation is right."""

import numpy as np
import pytest

from tests.simulator.kernels import clean, run
from tiletwin import hw, simulator
from tiletwin.reference.layouts.tiles import cut_tile

both_sides = pytest.mark.parametrize(
    "side", [pytest.param(simulator, id="simulator"), pytest.param(hw, marks=pytest.mark.hopper)]
)


def counting(*shape, dtype=np.int32):
    return (np.arange(np.prod(shape)) + 1).astype(dtype).reshape(shape)


@both_sides
@pytest.mark.parametrize("rank", [1, 3, 5])
def test_a_box_of_any_rank_is_filled_with_zeros_and_clipped(side, rank):
    shape, box = (3, 2, 3, 3, 12)[-rank:], (2, 2, 2, 2, 8)[-rank:]
    loaded, stored = (-1, 1, 2, 0, -4)[-rank:], (2, 0, 1, 2, 8)[-rank:]
    source, target = counting(*shape), np.zeros(shape, np.int32)
    kernel = f"""k(MAP source, MAP target) {{
      __shared__ alignas(128) int tile[{np.prod(box)}];
      __shared__ uint64_t barrier;
      const uint32_t full = set_up(barrier, 1), at = shared_address(tile);
      mbarrier_arrive_expect_tx(full, sizeof(tile));
      PTX("cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {{{", ".join(map(str, loaded[::-1]))}}}], [%2];"
          :: "r"(at), "l"(&source), "r"(full));
      mbarrier_wait(full, 0);
      PTX("cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group"
          " [%1, {{{", ".join(map(str, stored[::-1]))}}}], [%0];" :: "r"(at), "l"(&target));
      tma_store_commit();
      tma_store_wait_read<0>();
    }}"""
    clean(kernel, hw.TensorMap(source, box), hw.TensorMap(target, box), block=1, side=side)
    tile = cut_tile(source, loaded, box)
    assert np.array_equal(target, cut_tile(tile, tuple(-x for x in stored), shape))


@both_sides
def test_a_multicast_lands_and_signals_in_each_cta_of_its_mask(side):
    x, out = counting(2, 36)[:, :30], np.zeros((4, 32), np.int32)
    kernel = """k(MAP x, int (*out)[32]) {
      __shared__ alignas(128) int row[32];
      __shared__ uint64_t barrier;
      const uint32_t full = set_up(barrier, 1);
      cluster_sync();
      if (blockIdx.x == 0 && tid == 0) tma_load<true>({x, full, 0b1010}, shared_address(row), 0, 1);
      if (blockIdx.x % 2) {
        if (tid == 0) mbarrier_arrive_expect_tx(full, sizeof(row));
        mbarrier_wait(full, 0);
        out[blockIdx.x][tid] = row[tid];
      }
      cluster_sync();
    }"""
    clean(kernel, hw.TensorMap(x, (1, 32)), out, grid=4, cluster=4, side=side)
    assert np.array_equal(out, np.outer([0, 1, 0, 1], [*x[1], 0, 0]))


@both_sides
def test_bulk_copies_go_in_across_and_out_with_a_reduction(side):
    x, total = counting(2, 32), np.full(32, 100, np.int32)
    kernel = """k(const int (*x)[32], int* total) {
      __shared__ alignas(16) int own[32], peers[32];
      __shared__ uint64_t first, second;
      const uint32_t loaded = set_up(first, 1), passed = set_up(second, 1);
      const int peer = 1 - cluster_rank();
      cluster_sync();
      mbarrier_arrive_expect_tx(loaded, 128);
      mbarrier_arrive_expect_tx(passed, 128);
      PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 128, [%2];"
          :: "r"(shared_address(own)), "l"(x[blockIdx.x]), "r"(loaded));
      mbarrier_wait(loaded, 0);
      PTX("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
          " [%0], [%1], 128, [%2];"
          :: "r"(address_in(peer, peers)), "r"(shared_address(own)), "r"(address_in(peer, &second)));
      mbarrier_wait(passed, 0);
      PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.s32 [%0], [%1], 128;"
          :: "l"(total), "r"(shared_address(peers)));
      tma_store_commit();
      tma_store_wait_read<0>();
      cluster_sync();
    }"""  # noqa: E501
    clean(kernel, x, total, grid=2, cluster=2, block=1, side=side)
    assert np.array_equal(total, 100 + x.sum(axis=0))


@both_sides
def test_st_async_credits_a_peers_barrier(side):
    out = np.zeros((2, 32), np.int32)
    kernel = """k(int (*out)[32]) {
      __shared__ int row[32];
      __shared__ uint64_t barrier;
      const uint32_t full = set_up(barrier, 1), peer = 1 - cluster_rank();
      cluster_sync();
      if (tid == 0) mbarrier_arrive_expect_tx(full, sizeof(row));
      PTX("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];"
          :: "r"(address_in(peer, &row[31 - tid])), "r"(100 * blockIdx.x + tid),
             "r"(address_in(peer, &barrier)));
      mbarrier_wait(full, 0);
      out[blockIdx.x][tid] = row[tid];
    }"""
    clean(kernel, out, grid=2, cluster=2, side=side)
    assert np.array_equal(out, np.add.outer([100, 0], np.arange(32)[::-1]))


@both_sides
@pytest.mark.parametrize("form, count", [(".noinc", 32), ("", 1)])
def test_cp_async_fills_with_zeros_and_arrives_when_it_has_landed(side, form, count):
    x, out = counting(32, 16, dtype=np.uint8), np.ones((32, 16), np.uint8)
    kernel = f"""k(const int4* x, int4* out) {{
      __shared__ int4 rows[32];
      __shared__ uint64_t barrier;
      const uint32_t full = set_up(barrier, {count});
      cp_async<16>(shared_address(&rows[tid]), x + tid, tid % 17);
      PTX("cp.async.mbarrier.arrive{form}.shared.b64 [%0];" :: "r"(full));
      __syncwarp();
      if ({count} == 1 && tid == 0) mbarrier_arrive(full);
      mbarrier_wait(full, 0);
      out[31 - tid] = rows[31 - tid];
    }}"""
    clean(kernel, x, out, side=side)
    assert np.array_equal(out, x * (np.arange(16) < np.arange(32)[:, None] % 17))


@both_sides
def test_a_wait_by_state_passes_once_that_phase_ends(side):
    out = np.zeros(64, np.int32)
    kernel = """k(int* out) {
      __shared__ int row[64];
      __shared__ uint64_t barrier;
      const uint32_t all = set_up(barrier, 64);
      for (int step = 0; step < 5; ++step) {
        if (step % 2) out[tid] += row[63 - tid];
        else row[tid] = step + tid;
        uint64_t state;
        PTX("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(state) : "r"(all));
        PTX("{ .reg .pred p; again: mbarrier.test_wait.shared.b64 p, [%0], %1; @!p bra again; }"
            :: "r"(all), "l"(state));
      }
    }"""
    clean(kernel, out, block=64, side=side)
    assert np.array_equal(out, 2 + 2 * np.arange(64)[::-1])


def test_padded_fp4_takes_sixteen_bytes_for_eight_but_is_credited_with_eight():
    x, out = counting(2, 128, dtype=np.uint8), np.zeros((2, 8, 16), np.uint8)
    kernel = """k(MAP x, int2 (*out)[2]) {
      __shared__ alignas(128) int2 tile[16][2];
      __shared__ uint64_t barrier;
      const uint32_t full = set_up(barrier, 1);
      if (tid == 0) {
        mbarrier_arrive_expect_tx(full, sizeof(tile) / 2);
        tma_load<false>({x, full}, shared_address(tile), 128, 0);
      }
      mbarrier_wait(full, 0);
      out[tid][0] = tile[tid][0];
    }"""
    clean(kernel, hw.TensorMap(x, (2, 64), fp4_padded=True), out, block=16, gpu="b200")
    assert np.array_equal(out[..., :8].reshape(2, 64), x[:, 64:])


def test_a_tensor_map_that_was_copied_to_the_stack_is_refused():
    kernel = """k(const TensorMap x) {
      __shared__ alignas(128) int row[32];
      tma_store(x, shared_address(row), 0, 0);
    }"""
    (error,) = run(kernel, hw.TensorMap(counting(1, 32), (1, 32)), block=1).errors
    assert "__grid_constant__" in error.fix
