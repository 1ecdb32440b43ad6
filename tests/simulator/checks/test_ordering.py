"""Races are found from what is ordered, so every seed gives the same verdict."""

import numpy as np
import pytest

from tests.simulator.kernels import quotes, run, verdicts
from tiletwin import hw

RACE, LIBERTY = {("error", "race")}, {("warning", "race")}


def ints(count=256):
    return np.zeros(count, np.int32)


@pytest.mark.parametrize(
    "between, block, expected",
    [
        ("", 64, RACE),
        ("__syncwarp();", 64, RACE),
        ("__threadfence_block();", 64, RACE),
        ("__syncthreads();", 64, set()),
        ("", 32, RACE),
        ("__shfl_sync(~0u, 1, 0);", 32, RACE),
        ("__syncwarp(tid < 16 ? 0xffff : 0xffff0000);", 32, RACE),
        ("__syncwarp();", 32, set()),
        ("if (tid % 2) { x[99] = 1; __syncwarp(); } else __syncwarp();", 32, set()),
    ],
)
def test_only_a_barrier_that_holds_both_threads_orders_them(between, block, expected):
    kernel = f"""k(int* x) {{
      __shared__ int tile[64];
      tile[tid] = tid;
      {between}
      x[tid] = tile[blockDim.x - 1 - tid];
    }}"""
    assert verdicts(kernel, ints(), block=block) == expected


def test_an_early_reader_is_not_forgotten_when_a_later_one_synchronises():
    kernel = """k(int* x) {
      __shared__ int value;
      if (tid == 0) value = 1;
      __syncthreads();
      x[tid] = value;
      if (tid < 96) PTX("bar.sync 1, 96;" ::);
      if (tid == 0) value = 2;
    }"""
    assert verdicts(kernel, ints(), block=128) == RACE
    assert verdicts(kernel, ints(), block=96) == set()


def test_neighbouring_bytes_do_not_race():
    kernel = """k(char* x) {
      __shared__ char tile[64];
      const int place = tid % 32 * 2 + tid / 32;
      tile[place] = tid;
      PTX("" ::);
      x[place] = tile[place];
    }"""
    assert verdicts(kernel, np.zeros(64, np.int8), block=64) == set()


@pytest.mark.parametrize("value, expected", [("tid", RACE), ("blockIdx.x", RACE), ("7", set())])
def test_many_threads_may_store_to_one_place_only_one_value(value, expected):
    assert verdicts(f"k(int* x) {{ *x = {value}; }}", ints(), grid=3, block=64) == expected


def test_a_race_quotes_both_parties_their_callers_and_the_element():
    helpers = "INLINE void put(int* x) { x[5] = 1; }\nINLINE int get(int* x) { return x[5]; }"
    kernel = """k(int* data, int* out) {
      if (tid == 0 && blockIdx.x == 0) put(data);
      if (blockIdx.x) out[32 * blockIdx.x + tid] = get(data);
    }"""
    (finding,) = run(kernel, ints(), ints(), before=helpers, grid=3).findings
    assert [line.line for line in finding.lines] == [2, 5, 3, 6]
    assert "data[5]" in finding.message
    assert finding.count == 2
    assert str(finding).startswith("k.cu:2: error: race: ")


FLAG = """k(int* data, int* flag) {{
  if (blockIdx.x == {writer}) {{
    *data = 5;
    {signal}
  }} else if (blockIdx.x == 0) {{
    int seen;
    do PTX("ld.{load}.s32 %0, [%1];" : "=r"(seen) : "l"(flag)); while (seen != 1);
    {after}
    data[1] = data[0];
  }}
}}"""


@pytest.mark.parametrize(
    "signal, load, after, expected",
    [
        ('PTX("st.release.gpu.s32 [%0], 1;" :: "l"(flag));', "acquire.gpu", "", set()),
        ("__threadfence(); atomicExch(flag, 1);", "relaxed.gpu", "__threadfence();", set()),
        ("__threadfence(); atomicExch(flag, 1);", "relaxed.gpu", "", LIBERTY),
        ("atomicExch(flag, 1);", "acquire.gpu", "", RACE),
        ("__threadfence_block(); atomicExch(flag, 1);", "acquire.gpu", "", RACE),
    ],
)
def test_a_flag_hands_data_over_only_with_a_release_wide_enough(signal, load, after, expected):
    """The writer is a CTA that starts only once the reader has nothing left to do but wait."""
    kernel = FLAG.format(writer=5, signal=signal, load=load, after=after)
    for seed in range(3):
        data = ints()
        findings = run(kernel, data, ints(), grid=6, block=1, seed=seed).findings
        assert {(f.severity, f.kind) for f in findings} == expected
        assert data[1] == 5


def test_atomics_of_block_scope_race_across_blocks():
    kernel = "k(int* x) {{ atomicAdd{}(x, 1); }}"
    assert verdicts(kernel.format("_block"), ints(), grid=2) == RACE
    assert verdicts(kernel.format(""), ints(), grid=2) == set()


@pytest.mark.parametrize("sync, expected", [("", LIBERTY), ("__syncwarp();", set())])
def test_one_lane_that_signals_for_its_warp_needs_syncwarp(sync, expected):
    kernel = f"""k(int* x) {{
      __shared__ int row[32];
      __shared__ uint64_t barrier;
      const uint32_t full = set_up(barrier, 1);
      if (tid < 32) {{
        row[tid] = tid;
        {sync}
        if (tid == 0) mbarrier_arrive(full);
      }} else {{
        mbarrier_wait(full, 0);
        x[tid] = row[tid - 32];
      }}
    }}"""
    assert verdicts(kernel, ints(), block=64) == expected


@pytest.mark.parametrize("pending, expected", [(0, set()), (1, RACE)])
def test_wait_group_leaves_the_newest_copies_pending(pending, expected):
    kernel = f"""k(const int* x, int* out) {{
      __shared__ int rows[2][32];
      for (int i = 0; i < 2; ++i) {{
        cp_async<4>(shared_address(&rows[i][tid]), x + tid, 4);
        cp_async_commit();
      }}
      cp_async_wait<{pending}>();
      out[tid] = rows[0][tid] + rows[1][tid];
      cp_async_wait<0>();
    }}"""
    assert verdicts(kernel, ints(), ints()) == expected


def test_a_proxy_fence_orders_only_the_writes_that_came_before_it():
    kernel = """k(MAP out) {{
      __shared__ alignas(128) int row[64];
      row[tid] = tid;
      {};
      if (tid == 0) tma_store(out, shared_address(row), 0, 0), tma_store_commit();
      tma_store_wait_read<0>();
    }}"""
    out = hw.TensorMap(np.zeros((1, 64), np.int32), (1, 64))
    for order, expected in [
        ("fence_proxy_async(); __syncthreads()", set()),
        ("__syncthreads(); if (tid == 0) fence_proxy_async()", set()),
        ("if (tid == 0) fence_proxy_async(); __syncthreads()", RACE),
        ('PTX("fence.proxy.async.global;" ::); __syncthreads()', RACE),
    ]:
        assert verdicts(kernel.format(order), out, block=64) == expected


def test_a_peers_memory_is_out_of_reach_before_it_starts_and_after_it_ends():
    kernel = """k() {{
      __shared__ int box;
      {}
      PTX("st.shared::cluster.u32 [%0], 1;" :: "r"(address_in(1 - cluster_rank(), &box)));
      {}
    }}"""
    sync, options = "cluster_sync();", {"grid": 2, "cluster": 2, "block": 1}
    assert verdicts(kernel.format(sync, sync), **options) == set()
    assert verdicts(kernel.format("", sync), **options) == {("error", "lifetime")}
    assert verdicts(kernel.format(sync, ""), **options) == {("error", "lifetime")}


def test_a_count_that_is_too_low_is_found_even_where_the_run_is_lucky():
    kernel = """k(int* x) {
      __shared__ uint64_t barrier;
      const uint32_t full = set_up(barrier, 1);
      if (tid == 0 || tid == 32) mbarrier_arrive(full);
      __syncthreads();
    }"""
    assert verdicts(kernel, ints(), block=64) == {("error", "phase")}


def test_a_dependent_launch_must_wait_for_the_previous_kernel():
    kernel = "k(int* x) {{ {} x[tid] = 1; }}"
    assert verdicts(kernel.format(""), ints(), overlaps_previous=True) == LIBERTY
    assert (
        verdicts(kernel.format("griddepcontrol_wait();"), ints(), overlaps_previous=True) == set()
    )


WGMMA = """k(float* out) {{
  __shared__ alignas(128) int tile[512];
  for (int i = tid; i < 512; i += 128) tile[i] = 0;
  fence_proxy_async();
  __syncthreads();
  const uint64_t both = shared_address(tile) / 16 | 8ull << 16 | 16ull << 32;
  float d[4] = {{}};
  PTX("{fence}" ::);
  if (tid < {threads})
    PTX("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {{%0,%1,%2,%3}}, %4, %4, 1, 1, 1, 0, 0;"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(both));
  PTX("{commit} wgmma.wait_group.sync.aligned 0;" : "+f"(d[0]) :);
  out[tid] = d[0];
}}"""  # noqa: E501
RIGHT = {
    "fence": "wgmma.fence.sync.aligned;",
    "commit": "wgmma.commit_group.sync.aligned;",
    "threads": 128,
}


@pytest.mark.parametrize(
    "change, kind, quoted",
    [
        ({"fence": ""}, "fence", "mma_async"),
        ({"commit": ""}, "race", "out[tid] = d[0]"),
        ({"threads": 96}, "deadlock", "wait_group"),
    ],
)
def test_wgmma_needs_its_fence_its_commit_and_all_four_warps(change, kind, quoted):
    out = np.zeros(128, np.float32)
    assert run(WGMMA.format(**RIGHT), out, block=128).findings == []
    (error,) = run(WGMMA.format(**RIGHT | change), out, block=128).errors
    assert error.kind == kind
    assert quotes(error, quoted)


@pytest.mark.parametrize("width, expected", [(128, set()), (0, {("warning", "layout")})])
def test_a_descriptor_is_checked_against_cp_async_too(width, expected):
    kernel = f"""k(const int4* x, float* out) {{
      __shared__ alignas(1024) int4 tile[512];
      for (int i = tid; i < 512; i += 128)
        cp_async<16>(swizzle<{width}>(shared_address(&tile[i])), x + i, 16);
      PTX("cp.async.wait_all; fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;" ::);
      const uint64_t both = shared_address(tile) / 16 | 64ull << 32 | 1ull << 62;
      PTX("{{ .reg .f32 d<4>; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
          "  {{d0, d1, d2, d3}}, %1, %1, 0, 1, 1, 0, 0;"
          "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; mov.f32 %0, d0; }}"
          : "=f"(out[tid]) : "l"(both));
    }}"""
    assert verdicts(kernel, ints(2048), ints(), block=128) == expected


@pytest.mark.parametrize("rows, expected", [(8, set()), (64, {("error", "layout")})])
def test_a_stride_of_zero_may_repeat_only_a_box_of_eight_rows(rows, expected):
    kernel = f"""k(MAP map, float* out) {{
      __shared__ alignas(1024) uint64_t tile[1025];
      const uint32_t full = set_up(tile[1024], 1);
      if (tid == 0) {{
        mbarrier_arrive_expect_tx(full, {rows} * 128);
        tma_load<false>({{map, full}}, shared_address(tile), 0, 0);
      }}
      mbarrier_wait(full, 0);
      const uint64_t both = shared_address(tile) / 16 | 1ull << 62;
      PTX("{{ .reg .f32 d<4>; wgmma.fence.sync.aligned;"
          "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
          "  {{d0, d1, d2, d3}}, %1, %1, 0, 1, 1, 0, 0;"
          "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; mov.f32 %0, d0; }}"
          : "=f"(out[tid]) : "l"(both));
    }}"""
    tile = hw.TensorMap(np.zeros((rows, 64), np.float16), (rows, 64), 128)
    assert verdicts(kernel, tile, ints(128), block=128, seeds=range(1)) == expected


@pytest.mark.parametrize("after, expected", [("", set()), ("x[tid] = *top;", {("error", "race")})])
def test_a_compare_and_swap_loop_may_begin_with_a_plain_load(after, expected):
    kernel = f"""k(int* top, int* x) {{
      int old = *top, guess;
      do old = atomicCAS(top, guess = old, max(old, int(tid))); while (old != guess);
      {after}
    }}"""
    assert verdicts(kernel, ints(1), ints(64), block=64) == expected


@pytest.mark.parametrize("value, expected", [("tid", RACE), ("7", set())])
@pytest.mark.parametrize("place", ["x[0]", "box[0]"])
def test_the_lanes_of_one_store_may_not_write_different_values_to_one_place(place, value, expected):
    kernel = f"""k(int* x) {{
      __shared__ int box[1];
      {place} = {value};
      __syncwarp();
      x[1 + tid] = {place};
    }}"""
    assert verdicts(kernel, ints(), seeds=[0]) == expected


@pytest.mark.parametrize("warps, expected", [(4, set()), (1, RACE)])
def test_a_wgmma_follows_only_what_all_four_of_its_warps_follow(warps, expected):
    kernel = f"""k(float* out) {{
      __shared__ alignas(128) int tile[512];
      if (tid >= 128) for (int i = tid - 128; i < 512; i += 32) tile[i] = 0;
      fence_proxy_async();
      if (tid >= 128 || tid < 32 * {warps}) PTX("bar.sync 1, {32 * warps + 32};" ::);
      if (tid >= 128) return;
      const uint64_t both = shared_address(tile) / 16 | 8ull << 16 | 16ull << 32;
      PTX("{{ .reg .f32 d<4>; wgmma.fence.sync.aligned;"
          "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{d0,d1,d2,d3}}, %1, %1, 0, 1, 1, 0, 0;"
          "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; mov.f32 %0, d0; }}"
          : "=f"(out[tid]) : "l"(both));
    }}"""  # noqa: E501
    assert verdicts(kernel, ints(), block=160) == expected
