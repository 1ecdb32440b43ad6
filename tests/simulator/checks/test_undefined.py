"""Undefined bits are followed wherever they go, and are a fault only where they are used."""

import numpy as np
import pytest

from tests.simulator.kernels import quotes, run, verdicts
from tiletwin import hw, simulator

ERROR, WARNING, NOTE = ({(x, "uninitialized")} for x in ("error", "warning", "note"))


def floats(count=256):
    return np.ones(count, np.float32)


def found(kernel, *args, **options):
    return {x for x in verdicts(kernel, *args, seeds=[0], **options) if x[1] != "bank-conflict"}


@pytest.mark.parametrize(
    "use, expected",
    [
        ("fmaxf(value, 3)", ERROR),
        ("value == 12345", ERROR),
        ("__shfl_sync(~0u, __shfl_xor_sync(~0u, value, 16), 12)", ERROR),
        ("__shfl_sync(~0u, __shfl_xor_sync(~0u, value, 16), 2)", NOTE),
        ("__float_as_int(value) * (limit - 20)", NOTE),
        ("__float_as_int(value) & limit - 20", NOTE),
        ("twice(value)", ERROR),
        ("tid < limit ? twice(value) : 0", NOTE),
    ],
)
def test_no_operation_hides_an_unwritten_value(use, expected):
    kernel = f"""k(float* out, int limit) {{
      __shared__ float row[32];
      if (tid < limit) row[tid] = tid;
      __syncwarp();
      const float value = *(volatile float*)&row[tid];
      out[tid] = {use};
    }}"""
    twice = "__noinline__ __device__ float twice(float x) { return x + x; }"
    assert found(kernel, floats(), np.int32(20), before=twice) == expected


@pytest.mark.parametrize(
    "result, expected",
    [("sum - own", NOTE), ("sum", ERROR), ("sum - __shfl_xor_sync(~0u, own, 1)", ERROR)],
)
def test_an_unwritten_term_that_is_taken_away_again_does_no_harm(result, expected):
    kernel = f"""k(int* out, int last) {{
      __shared__ int row[32];
      if (tid < last) row[tid] = tid;
      __syncwarp();
      int own = *(volatile int*)&row[tid], sum = own;
      for (int step = 1; step < 32; step *= 2)  // as CUB scans
        asm volatile("{{ .reg .b32 r; .reg .pred p; shfl.sync.up.b32 r|p, %0, %1, 0, -1;"
            "@p add.s32 r, r, %0; mov.b32 %0, r; }}" : "+r"(sum) : "r"(step));
      const int result = {result};
      if (tid <= last) out[tid] = result;
    }}"""
    assert found(kernel, np.zeros(32, np.int32), np.int32(20)) == expected


@pytest.mark.parametrize("threads, expected", [(20, ERROR), (32, set())])
def test_a_sum_by_shuffles_needs_every_lane(threads, expected):
    kernel = """k(float* x) {
      float sum = x[tid];
      for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
      if (tid == 0) x[32] = sum;
    }"""
    assert found(kernel, floats(), block=threads) == expected


@pytest.mark.parametrize("start, expected", [("", ERROR), ("= {}", set())])
def test_an_accumulator_must_be_cleared(start, expected):
    kernel = f"""k(float* out, unsigned a, int depth) {{
      float d[4] {start};
      for (int i = 0; i < depth; ++i)
        PTX("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {{%0,%1,%2,%3}}, {{%4,%4,%4,%4}},"
            " {{%4,%4}}, {{%0,%1,%2,%3}};" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a));
      out[tid] = d[3];
    }}"""  # noqa: E501
    assert found(kernel, floats(), np.uint32(0), np.int32(2)) == expected


def test_the_compiler_names_a_variable_that_it_has_folded_away():
    other = "__global__ void other(int* x) { int y; *x = y; }"
    (finding,) = run(
        "k(int* x) { int sum; x[tid] += sum; }", np.ones(32, "i4"), before=other
    ).findings
    assert (finding.kind, finding.severity) == ("uninitialized", "warning")
    assert '"sum"' in finding.message
    assert quotes(finding, "+= sum")


@pytest.mark.parametrize("operator", "/%")
@pytest.mark.parametrize("kept, expected", [(0, ERROR), (1, set())])
def test_a_quotient_by_zero_is_undefined(operator, kept, expected):
    kernel = f"""k(int* x, int kept) {{
      const int quotient = __shfl_sync(~0u, 100 {operator} x[tid], kept);
      if (tid == 0) x[32] = quotient;
    }}"""
    assert found(kernel, np.arange(64, dtype=np.int32), np.int32(kept)) == expected


@pytest.mark.parametrize(
    "declaration, fill, expected",
    [
        ("struct Item { double a; int b; };", "s[tid].a = 1, s[tid].b = 2;", NOTE),
        (
            "struct alignas(16) Item { float a, b, c; };",
            "s[tid].a = s[tid].b = s[tid].c = 1;",
            NOTE,
        ),
        ("struct alignas(16) Item { float a, b, c; };", "if (tid) s[tid] = {};", ERROR),
        ("#define Item float4", "", ERROR),
    ],
)
def test_a_structs_padding_may_be_copied(declaration, fill, expected):
    kernel = f"""k(Item* out) {{
      __shared__ Item s[32];
      {fill or "s[tid].x = s[tid].y = s[tid].z = 1;"}
      __syncwarp();
      out[tid] = s[31 - tid];
    }}"""
    kernel = kernel.replace("Item*", "float4*") if not fill else kernel
    assert found(kernel, floats(), before=declaration) == expected


FETCHES = {
    "cp.async": "cp_async<16>(shared_address(tile + 4 * tid), x + 4 * tid, 16);"
    "cp_async_commit(), cp_async_wait<0>(), __syncwarp();",
    "TMA": "if (tid == 0) { mbarrier_arrive_expect_tx(full, 512);"
    'PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes'
    ' [%0], [%1, {0, 0}], [%2];" :: "r"(shared_address(tile)), "l"(&map), "r"(full)); }'
    "mbarrier_wait(full, 0);",
}


@pytest.mark.parametrize("fetch", FETCHES.values(), ids=FETCHES)
@pytest.mark.parametrize("row, expected", [(0, NOTE), (1, ERROR), (3, NOTE)])
def test_a_copy_may_fetch_rows_that_nothing_wrote(fetch, row, expected):
    kernel = f"""k(MAP map, float* x, float* out, int row) {{
      if (row < 0) {{ x[tid] = x[96 + tid] = 1; return; }}
      __shared__ alignas(128) float tile[128];
      __shared__ uint64_t barrier;
      const uint32_t full = set_up(barrier, 1);
      {fetch}
      out[tid] = tile[32 * row + tid];
    }}"""
    x = floats(128).reshape(4, 32)
    args, blank = (hw.TensorMap(x, (4, 32)), x, floats()), simulator.Uninitialized(x)
    assert found(kernel, *args, np.int32(-1), uninitialized=[blank]) == set()
    assert found(kernel, *args, np.int32(row), uninitialized=[blank]) == expected


@pytest.mark.parametrize("warp, expected", [(1, NOTE), (3, ERROR)])
def test_unwritten_rows_of_a_wgmma_spoil_only_their_own_sums(warp, expected):
    kernel = """k(float* out, int warp) {
      __shared__ alignas(128) int tile[512];
      for (int i = tid; i < 384; i += 128) tile[i] = 0;  // 48 of A's 64 rows
      fence_proxy_async();
      __syncthreads();
      const uint64_t both = (shared_address(tile) & 0x3FFFF) / 16 | 8ull << 16 | 16ull << 32;
      float sum;
      PTX("{ .reg .f32 d<4>; wgmma.fence.sync.aligned;"
          "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {d0,d1,d2,d3}, %1, %1, 0, 1, 1, 0, 0;"
          "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; mov.f32 %0, d0; }"
          : "=f"(sum) : "l"(both));
      if (tid / 32 == warp) out[tid] = sum;
    }"""
    assert found(kernel, floats(), np.int32(warp), block=128) == expected
