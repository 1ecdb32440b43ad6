"""How a few traced CTAs stand for a grid, and what a profile says when they may not."""

import numpy as np
import pytest

from tiletwin import simulator
from tiletwin.simulator.timing import sampling

KERNELS = """#define KERNEL(name) extern "C" __global__ void name(int* y, int n)
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
__device__ void work(int* y, int turns) {
  float v = __int_as_float(y[THREAD]);
  #pragma unroll 1
  for (int turn = 0; turn < turns; ++turn) v = v * v + 1;
  y[THREAD] = __float_as_int(v);
}
__constant__ int table[64];
KERNEL(guarded) { if (THREAD < n) work(y, 1); }
KERNEL(strides) { for (int i = THREAD; i < n; i += gridDim.x * 32) y[i] = 1; }
KERNEL(ramp) { work(y, blockIdx.x); }
KERNEL(triangle) { if (blockIdx.x <= blockIdx.y) work(y, 8); }
KERNEL(one_long) { work(y, blockIdx.x == n ? 2000 : 1); }
KERNEL(chase) { y[THREAD] = y[y[THREAD]]; }
KERNEL(tickets) { y[1 + atomicAdd(y, 1)] = 7; }
KERNEL(histogram) { atomicAdd(y + y[THREAD], 1); }
KERNEL(queue) {
  __shared__ int next;
  for (;;) {
    if (threadIdx.x == 0)  // with a generic address, as clang gives
      asm volatile("atom.add.u32 %0, [%1], 1;" : "=r"(next) : "l"(y));
    __syncthreads();
    if (next >= n) return;
    work(y + 32, 1);
    __syncthreads();
  }
}
KERNEL(meet) {
  if (threadIdx.x == 0) {
    atomicAdd(y, 1);
    while (*(volatile int*)y < gridDim.x + n) {}
  }
  __syncthreads();
  work(y + 32, 3);
}
KERNEL(scan) {
  if (threadIdx.x == 0) {
    while (blockIdx.x && !atomicAdd(y + blockIdx.x - 1, 0)) {}
    atomicExch(y + blockIdx.x, 1);
  }
}
KERNEL(hang) { asm volatile("bar.sync 1, 512;"); }
KERNEL(prints) { if (n) printf("!"); }
KERNEL(sleeps) { __nanosleep(n); }
KERNEL(looks_up) { y[THREAD] = table[threadIdx.x]; }
KERNEL(broadcasts) { y[THREAD] = table[n]; }
KERNEL(renew) {
  free(*(void**)y);
  *(void**)y = malloc(n);
}
"""


def profile(entry, n=0, grid=1000, size=2**16):
    y = np.zeros(size, np.int32)
    found = simulator.profile(KERNELS, entry, grid=grid, block=32, args=[y, np.int32(n)])
    assert not y.any(), "no array is changed, even by a step that has to run"
    return found


@pytest.mark.parametrize(
    ("entry", "options", "expected"),
    [
        ("guarded", {"n": 32_000 - 32}, []),
        ("strides", {"n": 64_000}, []),
        ("strides", {"n": 64_000 - 32}, ["A loop's length"]),
        ("ramp", {"grid": 64}, ["CTAs differ"]),
        ("chase", {}, ["depend on the data"]),
        ("tickets", {}, ["depend on the data", "what an atomic returns"]),
        ("histogram", {}, ["depend on the data"]),
        ("prints", {"n": 0}, []),
        ("prints", {"n": 1}, ["leaves out printf"]),
        ("sleeps", {}, ["leaves out sleeping"]),
        ("looks_up", {}, ["different constants"]),
        ("broadcasts", {}, []),
        ("guarded", {"n": 32_000, "size": 1024}, ["outside its array"]),
    ],
)
def test_a_prediction_has_a_note_for_each_reason_to_doubt_it_and_no_other(entry, options, expected):
    notes = profile(entry, **options).notes
    assert len(notes) == len(expected)
    assert all(words in note for words, note in zip(expected, notes, strict=True))


def test_idle_ctas_are_found_although_the_first_samples_are_all_busy():
    found = profile("triangle", grid=(64, 64))
    assert "CTAs differ" in found.notes[0]
    busy = 64 * 65 // 2
    assert found.flops == pytest.approx(busy * 32 * 16, rel=2 / 12)  # two of the twelve samples


@pytest.mark.parametrize("enough_visits", [25_000, 1000])  # the long CTA alone may be enough
@pytest.mark.parametrize("place", [0, 999])
def test_one_long_cta_at_an_end_of_the_grid_is_counted_once(place, enough_visits, monkeypatch):
    monkeypatch.setattr(sampling, "_ENOUGH_VISITS", enough_visits)
    found, alone = profile("one_long", place), profile("one_long", 0, grid=1)
    assert found.flops == 2 * 32 * (2000 + 1000)
    assert alone.seconds <= found.seconds <= alone.seconds + profile("one_long", -1).seconds
    assert found.limit == "last wave"
    assert "CTAs differ" in found.notes[0]


def test_ctas_share_a_queue_of_work():
    found = profile("queue", 3000)
    assert found.flops == 3000 * 32 * 2
    assert "equal share" in found.notes[-1]


@pytest.mark.parametrize("grid", [8, 1000])
def test_a_barrier_of_the_whole_grid_is_passed_and_its_wait_is_owned_up_to(grid):
    found = profile("meet", grid=grid)
    assert found.flops == grid * 32 * 6
    assert "leaves out that wait" in found.notes[-1]


def test_a_scan_that_looks_back_is_traced_however_long_its_grid():
    assert "leaves out that wait" in profile("scan", grid=50_000).notes[-1]


@pytest.mark.parametrize("entry", ["hang", "meet"])
def test_a_kernel_that_hangs_has_no_time(entry):
    with pytest.raises(simulator.KernelError, match="deadlock"):
        profile(entry, 1, grid=2)


def test_a_devices_heap_is_left_as_it_was():
    device, pointer = simulator.Device(), np.zeros(1, np.uint64)
    launch = {"grid": 1, "block": 1, "args": [pointer, np.int32(64)]}
    device.launch(KERNELS, "renew", **launch)
    before = int(pointer[0]), device.space.heap_used, set(device.space.live)
    assert "free and malloc" in device.profile(KERNELS, "renew", **launch).notes[-1]
    assert (int(pointer[0]), device.space.heap_used, set(device.space.live)) == before
    assert not device.launch(KERNELS, "renew", **launch).findings  # it frees the first block
