"""Races that hide behind another reader, a volatile or a fence, and others that do no harm."""

import numpy as np
import pytest

from tests.simulator.kernels import quotes, run, verdicts
from tiletwin import hw

ERROR, WARNING, NOTE = ({(severity, "race")} for severity in ("error", "warning", "note"))


def ints(count=256):
    return np.zeros(count, np.int32)


@pytest.mark.parametrize("space", ["__shared__ int s[64];", "int* s = x + 64;"])
@pytest.mark.parametrize("sync, expected", [("", ERROR), ("__syncwarp();", set())])
def test_a_write_follows_every_lane_that_read(space, sync, expected):
    kernel = f"""k(int* x) {{
      {space}
      s[tid] = tid, s[tid + 32] = 0;
      for (int step = 16; step; step /= 2) {{
        __syncwarp();
        const int sum = s[tid] + s[tid + step];
        {sync}
        s[tid] = sum;
      }}
      x[tid] = s[tid];
    }}"""
    assert verdicts(kernel, ints(), seeds=[0]) == expected


@pytest.mark.parametrize("seed", range(3))
def test_a_race_within_and_between_warps_gets_the_fix_for_both(seed):
    kernel = """k(int* x) {
      __shared__ int tile[8][8];
      tile[tid / 8][tid % 8] = tid;
      x[tid] = tile[tid % 8][tid / 8];
    }"""
    (error,) = run(kernel, np.zeros(64, np.int32), block=64, seed=seed).errors
    assert "__syncthreads" in error.fix


def test_a_race_that_is_worse_between_warps_is_one_finding():
    kernel = """k(int* x) {
      __shared__ volatile int tile[8][8];
      tile[tid / 8][tid % 8] = tid;
      x[tid] = tile[tid % 8][tid / 8];
    }"""
    (error,) = [f for f in run(kernel, ints(), block=64).findings if f.kind == "race"]
    assert (error.severity, "__syncthreads" in error.fix) == ("error", True)


@pytest.mark.parametrize(
    "store, expected",
    [
        ("if (tid == 0) *out = x[blockIdx.x];", WARNING),
        ("out[blockIdx.x] = x[tid];", WARNING),
        ("if (tid % 32 == 0) out[blockIdx.x] = x[tid];", WARNING),
        ("s = x[blockIdx.x]; __syncthreads(); if (tid == 0) *out = s;", WARNING),
        ("*out = x[5];", set()),
        ("if (x[blockIdx.x * 64 + tid]) *out = 1;", set()),
        ("out[blockIdx.x * 2 + tid / 32] = __shfl_sync(~0u, x[tid], 3);", set()),
        ("out[tid / 2] = x[tid / 2];", set()),
    ],
)
def test_stores_of_one_value_race_if_other_inputs_would_make_them_differ(store, expected):
    kernel = f"k(const int* x, int* out) {{ __shared__ int s; {store} }}"
    assert verdicts(kernel, ints() + 1, ints(), grid=4, block=64, seeds=[0]) == expected


def test_a_write_follows_every_cta_that_read():
    kernel = """k(int* x) {
      const int last = x[gridDim.x * 64 - 1];
      __syncthreads();
      x[blockIdx.x * 64 + tid] = last + 1;
    }"""
    assert verdicts(kernel, ints(512), grid=8, block=64, seeds=range(8)) == ERROR


TREE = """k(int* x) {{
  __shared__ volatile int s[128];
  s[tid] = x[tid];
  __syncthreads();
  for (int half = blockDim.x / 2; half; half /= 2) {{ if (tid < half) {step}; {sync} }}
  if (tid == 0) x[0] = s[0];
}}"""


@pytest.mark.parametrize(
    "step",
    [
        "s[tid] = s[tid] + s[tid + half]",
        "{ int v = s[tid + half]; if (v >= 0) s[tid] = v + 1; }",
    ],
)
def test_volatile_data_needs_its_barriers(step):
    racy = TREE.format(step=step, sync="")
    assert verdicts(racy, ints(), block=128, seeds=[0]) >= ERROR
    assert verdicts(racy, ints(), block=32, seeds=[0]) == WARNING  # one warp mostly keeps in step
    assert (
        verdicts(TREE.format(step=step, sync="__syncthreads();"), ints(), block=128, seeds=[0])
        == set()
    )


@pytest.mark.parametrize(
    "body, expected",
    [
        ("x[0] = x[0] + 1;", ERROR),
        ("x[0] = blockIdx.x;", ERROR),
        ("if (x[0]) return; if (blockIdx.x == 2) x[0] = 1;", set()),
        ("if (blockIdx.x) { while (!x[0]); __threadfence(); x[1 + blockIdx.x] = x[1]; }"
         "else { x[1] = 5; __threadfence(); x[0] = 1; }", set()),
        ("if (blockIdx.x) { while (!x[0]); x[1 + blockIdx.x] = x[1]; }"
         "else { x[1] = 5; x[0] = 1; }", ERROR),
        ("if ((int)blockIdx.x + 1 > x[0]) x[0] = blockIdx.x + 1;", ERROR),
        ("if (x[0] == 0) x[0] = blockIdx.x + 1;", ERROR),
        ("if (x[0] <= blockIdx.x) atomicMax((int*)x, blockIdx.x + 1);", set()),
        ("atomicAdd((int*)x + 1, 1); x[0] = blockIdx.x;", ERROR),
        ("x[blockIdx.x] = blockIdx.x + 1; if (x[2 - blockIdx.x]) __nanosleep(1);", ERROR),
        ("while (x[0] != blockIdx.x); x[0] = blockIdx.x + 1;", set()),
        ("while (get(x) != blockIdx.x); x[0] = blockIdx.x + 1;", set()),
        ("x[blockIdx.x] = 1; x[8 + blockIdx.x] = get(x + 2 - blockIdx.x);", ERROR),
        ("int sum = 0; x[blockIdx.x] = 1; for (int i = 0; i < gridDim.x; ++i) sum += *x;"
         "x[8 + blockIdx.x] = sum;", ERROR),
    ],
)  # fmt: skip
def test_a_volatile_flag_is_sound_and_volatile_data_is_not(body, expected):
    kernel = f"k(volatile int* x) {{ {body} }}"
    get = "__noinline__ __device__ int get(volatile int* x) { return *x; }"
    for seed in range(3):
        assert verdicts(kernel, ints(), before=get, grid=3, block=1, seeds=[seed]) == expected


LAST_BLOCK = """k({kind} int* parts, unsigned* count) {{
  __shared__ bool is_last;
  if (tid == 0) {{
    parts[blockIdx.x] = 1;
    {before}
    is_last = atomicInc(count, gridDim.x) == gridDim.x - 1;
    {after}
  }}
  __syncthreads();
  if (is_last && tid < gridDim.x) parts[32 + tid] = parts[gridDim.x - 1 - tid];
  if (is_last && tid == 0) *count = 0;
}}"""


@pytest.mark.parametrize(
    "kind, before, after, expected",
    [
        ("", "__threadfence();", "__threadfence();", set()),
        ("", "__threadfence();", "", WARNING),
        ("volatile", "__threadfence();", "", NOTE),  # as in CUDA's programming guide
        ("volatile", "", "", ERROR),
        ("", "", "__threadfence();", ERROR),
        ("", "__threadfence_block();", "__threadfence();", ERROR),
    ],
)
def test_only_the_writers_fence_releases_its_data(kind, before, after, expected):
    kernel = LAST_BLOCK.format(kind=kind, before=before, after=after)
    assert verdicts(kernel, ints(), np.zeros(1, np.uint32), grid=6, seeds=range(2)) == expected


@pytest.mark.parametrize(
    "between, lane, expected",
    [("", "tid", set()), ("", "31 - tid", ERROR), ("__syncwarp();", "31 - tid", set())],
)
def test_a_wait_covers_only_its_own_lanes_copies(between, lane, expected):
    kernel = f"""k(const int* x, int* out) {{
      __shared__ int row[32];
      cp_async<4>(shared_address(&row[tid]), x + tid, 4);
      cp_async_commit(), cp_async_wait<0>();
      {between}
      out[tid] = row[{lane}];
    }}"""
    assert verdicts(kernel, ints(), ints(), seeds=range(2)) == expected


@pytest.mark.parametrize("first, expected", [("x[tid] = 5;", ERROR), ("x[128 + tid] = 5;", set())])
def test_the_read_only_cache_may_not_read_what_the_launch_wrote(first, expected):
    kernel = f"k(int* x) {{ {first} __syncthreads(); x[64 + tid] = __ldg(x + 63 - tid); }}"
    assert verdicts(kernel, ints(), block=64, seeds=[0]) == expected


@pytest.mark.parametrize("use, expected", [(0, NOTE), (1, ERROR)])
def test_a_race_on_a_prefetch_matters_only_if_its_value_is_used(use, expected):
    kernel = """k(int* x, int use) {
      __shared__ int row[64];
      row[tid] = tid;
      __syncthreads();
      int next;
      PTX("ld.shared.b32 %0, [%1];" : "=r"(next) : "r"(shared_address(&row[63 - tid])));
      row[tid] = x[tid];
      if (use && tid == 7) x[64] = next;
    }"""
    assert verdicts(kernel, ints(), np.int32(use), block=64) == expected


@pytest.mark.parametrize("storers, expected", [(1, NOTE), (33, ERROR)])
def test_a_value_is_not_used_by_a_store_that_its_guard_skips(storers, expected):
    """Triton has every thread load a scalar, and only the first store it."""
    kernel = """k(int* x, int storers) {
      PTX("{ .reg .pred p; .reg .b32 v; ld.global.b32 v, [%0]; add.s32 v, v, 1;"
          "setp.lt.u32 p, %1, %2; @p st.global.b32 [%0], v; }"
          :: "l"(x + blockIdx.x), "r"(tid), "r"(storers));
    }"""
    assert verdicts(kernel, ints(), np.int32(storers), grid=5, block=64, seeds=range(2)) == expected


@pytest.mark.parametrize(
    "use, expected",
    [
        ("out[tid] = value;", NOTE),
        ("if (value == 9) __nanosleep(1);", NOTE),
        ("sum += value;", ERROR),  # the assembler may move the addition below the barrier
    ],
)
def test_a_refill_cannot_overtake_a_load_that_was_stored_or_branched_on(use, expected):
    kernel = f"""k(MAP rows, int* out, int steps) {{
      __shared__ alignas(128) int row[32];
      __shared__ uint64_t barrier;
      const uint32_t full = set_up(barrier, 1);
      int sum = 0;
      for (int step = 0; step < steps; ++step) {{
        if (tid == 0) {{
          mbarrier_arrive_expect_tx(full, 128);
          PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
              " [%0], [%1, {{0, 0}}], [%2];" :: "r"(shared_address(row)), "l"(&rows), "r"(full));
        }}
        mbarrier_wait(full, step % 2);
        const int value = row[tid];
        {use}
        __syncthreads();
      }}
      out[32 + tid] = sum;
    }}"""
    rows = hw.TensorMap(np.zeros((1, 32), np.int32), (1, 32))
    assert verdicts(kernel, rows, ints(), np.int32(3), seeds=range(2)) == expected


BULK = """k(const int* x, int* out, int expected, int size) {
  __shared__ alignas(16) int tile[64];
  __shared__ uint64_t barrier;
  const uint32_t full = set_up(barrier, 1);
  if (tid == 0) {
    mbarrier_arrive_expect_tx(full, expected);
    for (int i = 0; i < 2; ++i)
      PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
          :: "r"(shared_address(tile + 32 * i)), "l"(x + 32 * i), "r"(size), "r"(full));
  }
  mbarrier_wait(full, 0);
  if (size) out[tid] = tile[tid];
}"""


def test_a_short_expect_tx_is_named_as_the_cause():
    for seed in range(6):
        first, *_ = run(BULK, ints(), ints(), *np.int32([128, 128]), block=64, seed=seed).errors
        assert "expects 128 bytes" in first.message
        assert quotes(first, "expect_tx")


@pytest.mark.parametrize("size", [0, 128])
def test_a_bulk_copy_may_have_no_bytes(size):
    assert verdicts(BULK, ints(), ints(), *np.int32([2 * size, size]), block=64) == set()


def test_all_lanes_may_issue_the_same_tma_store_and_leave_it_running():
    kernel = """k(MAP out) {
      __shared__ alignas(128) int row[32];
      row[tid] = tid + 1;
      fence_proxy_async(), __syncwarp();
      tma_store(out, shared_address(row), 0, 0);
    }"""
    out = hw.TensorMap(ints(32)[None], (1, 32))
    assert verdicts(kernel, out) == {("note", "race"), ("note", "lifetime")}


PUBLISH = (
    'PTX("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned'
    ' [%0], [%1], 128;" :: "l"(live), "r"(shared_address(&draft)));'
)
ACQUIRE = 'PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" :: "l"(live));'
COPY = "if (tid == 0) *live = first;"
RELEASE = 'PTX("fence.proxy.tensormap::generic.release.gpu;" ::);'
DRAIN = 'PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::); __syncwarp();'


@pytest.mark.parametrize(
    "before, after, expected",
    [
        (PUBLISH + ACQUIRE, "", set()),
        (COPY + RELEASE + ACQUIRE, "", set()),
        (PUBLISH + "__syncwarp();", "", {("error", "tma")}),
        (COPY + ACQUIRE, "", {("error", "tma")}),
        (COPY + RELEASE + ACQUIRE, "__syncwarp();" + PUBLISH, ERROR),
        (COPY + RELEASE + ACQUIRE, "mbarrier_wait(full, 0);" + PUBLISH, set()),
        (COPY + RELEASE + ACQUIRE, DRAIN + PUBLISH, set()),
        (COPY + RELEASE + ACQUIRE, "if (tid == 0) " + DRAIN.partition(" __")[0] + PUBLISH, set()),
    ],
    ids=[
        *("published", "fenced", "no acquire", "no release", "in flight", "awaited", "drained"),
        "drained by one lane",
    ],
)
def test_a_tensor_map_changes_only_between_copies_and_behind_its_fences(before, after, expected):
    kernel = f"""k(MAP first, TensorMap* live) {{
      __shared__ alignas(128) TensorMap draft;
      __shared__ alignas(128) int row[32];
      __shared__ uint64_t barrier;
      if (tid == 0) draft = first;
      const uint32_t full = set_up(barrier, 1);
      {before}
      if (tid == 0) {{
        mbarrier_arrive_expect_tx(full, 128);
        PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1, {{0, 0}}], [%2];" :: "r"(shared_address(row)), "l"(live), "r"(full));
      }}
      {after}
      mbarrier_wait(full, 0);
    }}"""
    room = np.zeros(256, np.uint8)
    live, first = room[-room.ctypes.data % 128 :][:128], hw.TensorMap(ints(32)[None], (1, 32))
    assert verdicts(kernel, first, live, seeds=range(2)) == expected
