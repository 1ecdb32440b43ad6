"""What a profile counts, what it blames, and what it leaves alone. Accuracy is test_corpus.py."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from tests.simulator.kernels import source_of
from tiletwin import reference, simulator
from tiletwin.reference import InvalidValueError
from tiletwin.simulator.timing.hardware import hardware_of

N = 2**22
KERNELS = """#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
KERNEL copy(const float4* x, float4* y, int) { y[THREAD] = x[THREAD]; }
KERNEL strided(const float* x, float* y, int n) {
  float value = x[THREAD * n];
  y[THREAD] = value;
}
KERNEL banks(const float* x, float* y, int n) {
  __shared__ float tile[1024];
  for (int i = threadIdx.x; i < 1024; i += 256) tile[i] = x[i];
  __syncthreads();
  float sum = 0;
  for (int turn = 0; turn < 64; ++turn)
    sum += tile[(threadIdx.x * n + turn) % 1024];
  y[THREAD] = sum;
}
KERNEL fmas(const float* x, float* y, int n) {
  float v = x[THREAD], a = 0, b = 1, c = 2, d = 3;
  for (int turn = 0; turn < n; ++turn) a = a * v + v, b = b * v + v, c = c * v + v, d = d * v + v;
  y[THREAD] = a + b + c + d;
}
KERNEL doubles(const float* x, float* y, int n) {
  double v = x[THREAD];
  for (int turn = 0; turn < n; ++turn) v = v * v + 0.5;
  y[THREAD] = v;
}
KERNEL sines(const float* x, float* y, int n) {
  float v = x[THREAD];
  for (int turn = 0; turn < n; ++turn) v = __sinf(v);
  y[THREAD] = v;
}
KERNEL one_sum(const float* x, float* y, int) { atomicAdd(y, x[THREAD]); }
"""


def profile(entry, n=0, grid=4096, block=256, size=N, **options):
    args = [np.zeros(size, np.float32), np.zeros(N, np.float32), np.int32(n)]
    return simulator.profile(KERNELS, entry, grid=grid, block=block, args=args, **options)


@pytest.mark.parametrize(
    ("limit", "entry", "options"),
    [
        ("DRAM", "copy", {}),
        ("shared memory", "banks", {"n": 32}),
        ("FMA pipe", "fmas", {"n": 256}),
        ("FP64 pipe", "doubles", {"n": 256}),
        ("special functions", "sines", {"n": 256}),
        ("atomics", "one_sum", {}),
        ("latency", "doubles", {"n": 4096, "grid": 132, "block": 32}),
        ("last wave", "fmas", {"n": 1024, "grid": 20}),
        ("CTA launches", "strided", {"n": 1, "grid": 65536, "block": 32}),
        ("launch overhead", "copy", {"grid": 1}),
    ],
)
def test_it_names_the_limit(limit, entry, options):
    assert profile(entry, **options).limit == limit


def test_it_counts_the_whole_grids_flops_and_bytes():
    assert profile("fmas", 64).flops == 4096 * 256 * (4 * 2 * 64 + 3)
    assert profile("copy").dram_bytes == pytest.approx(2 * 4 * N)  # summed as floats


def test_uncoalesced_access_is_slower_and_blamed_on_its_line():
    near, far = (profile("strided", n, size=8 * N) for n in (1, 16))
    assert far.seconds > 3 * near.seconds
    assert far.lines[0].where.text.strip() == "float value = x[THREAD * n];"
    assert "4 of each sector's 32 bytes" in " ".join(far.lines[0].causes)
    assert "Uncoalesced" not in near.report(10)


def test_bank_conflicts_are_slower_and_blamed_on_their_line():
    spread, piled = profile("banks", 1), profile("banks", 32)
    assert piled.seconds > 10 * spread.seconds
    assert piled.lines[0].where.text.strip().startswith("sum += tile[")
    assert "32.0 times the wavefronts" in " ".join(piled.lines[0].causes)
    assert "Bank conflicts" not in spread.report(10)


def test_occupancy_names_what_caps_it():
    room = profile("copy", shared_bytes=100_000).residency
    assert (room.ctas, room.warps, room.occupancy, room.limit) == (2, 16, 0.25, "shared memory")


def test_more_warps_are_advised_only_where_there_is_room_for_them():
    thin = profile("doubles", 4096, grid=132, block=32)
    assert "more warps" in str(thin)
    full = replace(thin, residency=replace(thin.residency, occupancy=1, waves=4))
    assert "more warps" not in str(full)


def test_another_gpu_takes_its_own_bandwidth_and_says_that_it_is_not_calibrated():
    h100, ada = profile("copy"), profile("copy", gpu="rtx4090")
    assert "not calibrated" in str(ada)
    assert "not calibrated" not in str(h100)
    assert 2.5 < ada.seconds / h100.seconds < 3.5  # 3.35 TB/s against 1.0


def test_a_calibration_file_replaces_the_table(tmp_path):
    table = replace(hardware_of(reference.find_gpu("h100")), card="Mine")
    table = replace(table, dram_bytes_per_second=table.dram_bytes_per_second / 10)
    path = tmp_path / "mine.json"
    path.write_text(json.dumps({"version": 1, **asdict(table)}))
    found = profile("copy", calibration=path)
    assert (found.card, round(found.seconds / profile("copy").seconds / 10)) == ("Mine", 1)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"version": 2}, "version is not 1"),
        ({"clock_hz": 0}, "clock_hz is 0"),
        ({"cta_cycles": float("nan")}, "cta_cycles is nan"),
        ({"l2_bytes": "50M"}, "l2_bytes is '50M'"),
        ({"rates": {}}, "fma32 is None"),
    ],
)
def test_a_faulty_calibration_is_refused_by_name(change, problem, tmp_path):
    path, table = tmp_path / "mine.json", asdict(hardware_of(reference.find_gpu("h100")))
    path.write_text(json.dumps({"version": 1, **table, **change}))
    with pytest.raises(InvalidValueError, match=rf"mine\.json: its {problem}"):
        profile("copy", calibration=path)


@pytest.mark.parametrize(
    ("gpu", "model"), [("orin", "rtx3090"), ("b300", "b200"), ("thor", "b200"), ("gb10", "rtx5090")]
)
def test_an_architecture_with_no_figures_says_whose_it_takes(gpu, model):
    assert f"with the {model}'s clock" in hardware_of(reference.find_gpu(gpu)).card


@pytest.mark.parametrize("gpu", ["a100", "h100", "b200"])
def test_each_tensor_core_does_a_matmuls_flops_and_stays_under_its_peak(gpu):
    x = np.zeros((512, 512), "bfloat16")
    found = simulator.profile_matmul(x, x, transpose_b=True, gpu=gpu)[-1]
    assert 1 <= found.flops / (2 * 512**3) < 1.01  # the epilogue adds a few
    assert 0 < found.flops / found.seconds < found.peak_flops_per_second
    assert {"tensor cores"} <= found.utilization.keys()


def test_one_thread_may_speak_for_its_warpgroup_once_its_wgmma_has_ended():
    kernel = """k(float* y, int turns) {
      __shared__ alignas(1024) int4 tile[256];
      __shared__ uint64_t barrier;
      tile[tid] = tile[tid + 128] = {};
      fence_proxy_async();
      const uint32_t next = set_up(barrier, 1);
      uint64_t descriptor = shared_address(tile) >> 4 | 8 << 16 | 16ull << 32;
      uint32_t sums[2] = {};
      for (int turn = 0; turn < turns; ++turn) {
        PTX("wgmma.fence.sync.aligned;"
            "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%0, %1}, %2, %2, 1, 1, 1, 0, 0;"
            "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
            : "+r"(sums[0]), "+r"(sums[1]) : "l"(descriptor));
        if (tid == 0) mbarrier_arrive(next);
        mbarrier_wait(next, turn % 2);
      }
      y[tid] = sums[0] + sums[1];
    }"""
    args = [np.zeros(128, np.float32), np.int32(16)]
    assert simulator.profile(source_of(kernel), "k", grid=1, block=128, args=args).seconds > 0


def test_an_array_that_is_indexed_by_a_variable_is_slow_and_blamed_on_local_memory():
    def profile(index):
        source = f"""extern "C" __global__ void k(unsigned* x) {{
          unsigned counts[32] = {{}}, state = blockIdx.x * 256 + threadIdx.x;
          #pragma unroll
          for (int i = 0; i < 32; ++i) state = state * 1664525 + ++counts[{index}];
          x[blockIdx.x * 256 + threadIdx.x] = state;
        }}"""
        return simulator.profile(source, "k", grid=2048, block=256, args=[np.zeros(2**19, "u4")])

    constant, variable = profile("i"), profile("state >> 27")
    assert variable.seconds > 10 * constant.seconds
    assert "Local memory" in variable.lines[0].causes[1]
    assert "Local memory" not in str(constant)
