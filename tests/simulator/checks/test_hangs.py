"""A kernel that would hang ends in a report, and one that only waits does not."""

from dataclasses import replace

import numpy as np
import pytest

from tests.simulator.kernels import clean, quotes, run, verdicts
from tiletwin.reference.base.gpus import GPUS

GRID_BARRIER = """k(int* count) {
  if (tid == 0) {
    atomicAdd(count, 1);
    while (*(volatile int*)count < gridDim.x) {}
  }
}"""


def test_the_polls_of_a_grid_barrier_do_not_grow_with_the_square_of_the_grid():
    few, many = (run(GRID_BARRIER, np.zeros(1, np.int32), grid=ctas).steps for ctas in (16, 64))
    assert many < 8 * few


def test_a_grid_barrier_hangs_only_if_the_grid_does_not_fit():
    options = {"block": 1024, "gpu": replace(GPUS["h100"], sm_count=2)}
    clean(GRID_BARRIER, np.zeros(1, np.int32), grid=4, **options)
    (error,) = run(GRID_BARRIER, np.zeros(1, np.int32), grid=5, **options).errors
    assert error.kind == "deadlock"
    assert "count[0]" in error.message
    assert "The GPU is full" in error.message


def test_a_loop_that_polls_two_barriers_sees_whichever_completes():
    kernel = """k(int* x) {
      __shared__ uint64_t never, soon;
      const uint32_t barriers[] = {set_up(never, 1), set_up(soon, 1)};
      if (tid == 32) mbarrier_arrive(barriers[1]);
      if (tid == 0)
        for (int turn = 0, passed = 0; !passed; *x = turn++ % 2)
          PTX("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
              : "=r"(passed) : "r"(barriers[turn % 2]));
    }"""  # noqa: E501
    for seed in range(4):
        x = np.zeros(1, np.int32)
        clean(kernel, x, block=64, seed=seed)
        assert x[0] == 1


def test_a_named_barrier_says_how_many_came_and_where_the_rest_went():
    kernel = """k() {
      if (tid < 64) PTX("bar.sync 3, 96;" ::);
    }"""
    (error,) = run(kernel, block=96).errors
    assert "Warps 0-1 of CTA 0 wait here forever for barrier 3" in error.message
    assert "64 of 96" in error.message
    assert "warp 2 of CTA 0, exited" in str(error)


def test_a_shuffle_waits_for_every_lane_in_its_mask():
    kernel = """k(int* x) {
      if (tid < 8) x[tid] = __shfl_sync(~0u, tid, 0);
      __syncthreads();
    }"""
    errors = run(kernel, np.zeros(32, np.int32)).errors
    assert {error.kind for error in errors} == {"deadlock"}
    assert any(quotes(error, "__shfl_sync") and "lanes 8-31" in error.message for error in errors)


def test_warps_that_exit_before_syncthreads_are_only_a_warning():
    kernel = "k(int* x) { if (tid >= 32) return; __syncthreads(); x[tid] = 1; }"
    assert verdicts(kernel, np.zeros(32, np.int32), block=64) == {("warning", "barrier")}


@pytest.mark.parametrize("more, expected", [(232, set()), (248, {("error", "deadlock")})])
def test_setmaxnreg_waits_for_registers_that_another_warpgroup_releases(more, expected):
    kernel = f"""__launch_bounds__(384) k() {{
      if (tid < 128) PTX("setmaxnreg.dec.sync.aligned.u32 40;" ::);
      else PTX("setmaxnreg.inc.sync.aligned.u32 {more};" ::);
    }}"""
    assert verdicts(kernel, block=384) == expected


@pytest.mark.parametrize("body", ["", "x[tid] = i;", "__syncthreads();"])
def test_an_endless_loop_ends_at_its_line(body):
    kernel = f"""k(volatile int* x, unsigned limit) {{
      unsigned i = tid * 2;
      for (; i != limit; i = i * 3 + 2) {{ {body} }}
      x[tid] = i;
    }}"""
    result = run(kernel, np.zeros(64, np.int32), np.uint32(1), block=64, max_steps=4000)
    assert [(error.kind, error.line) for error in result.errors] == [("endless-loop", 5)]
    assert result.steps < 10_000


@pytest.mark.parametrize(
    "loop",
    [
        "for (unsigned i = n; i >= 0; --i) { x[tid] += 1; __syncthreads(); }",
        "for (int i = 0; i < n; i += step) x[tid] += 1;",
        "for (int i = 0; i < n; i += tid == 40 ? step : 1) x[tid] += 1;",
    ],
)
def test_a_loop_whose_exit_cannot_open_is_reported_long_before_the_step_limit(loop, monkeypatch):
    monkeypatch.setattr("tiletwin.simulator.machine.cta._FIRST_LOOP_CHECK", 200)
    kernel = f"k(volatile int* x, int n, int step) {{\n{loop}\n}}"
    result = run(kernel, np.zeros(64, np.int32), np.int32(5), np.int32(0), block=64, max_steps=None)
    assert [(error.kind, error.line) for error in result.errors] == [("endless-loop", 4)]
    assert result.steps < 3000


@pytest.mark.parametrize(
    "loop",
    [
        "for (unsigned i = 1; i != n; i += n / 32) x[tid] += i;",
        "for (int i = 0; i < n; --i) x[tid] += i;",
        "for (long long i = 0; i < n; i -= n) { x[tid] += i; __syncthreads(); }",
    ],
)
def test_a_counter_that_misses_its_bound_is_reported_at_once(loop, monkeypatch):
    monkeypatch.setattr("tiletwin.simulator.machine.cta._FIRST_LOOP_CHECK", 200)
    result = run(f"k(volatile int* x, int n) {{\n{loop}\n}}", np.zeros(32, np.int32), np.int32(64))
    assert [(error.kind, error.line) for error in result.errors] == [("endless-loop", 4)]
    assert result.steps < 3000


@pytest.mark.parametrize(
    "loop",
    [
        "for (int i = 0; i < n; ++i) x[tid] += 1;",
        "for (unsigned i = -n; i > n; ++i) x[tid] += 1;",
        "for (unsigned i = -2 * n; i != n; i += 3) x[tid] += 1;",
        "for (int i = 0, v = -n; i < n; i += v++) x[tid] += 1;",
        "for (int i = 0; i < n; i += x[tid] > 99) x[tid] += 1;",
        "for (int i = 0, j = 0; i < 2; i += ++j / n) x[tid] += 1;",
        "for (unsigned start = clock(); clock() - start < 9u * n;) x[tid] += 1;",
    ],
)
def test_a_loop_that_is_only_slow_is_not_called_endless(loop, monkeypatch):
    monkeypatch.setattr("tiletwin.simulator.machine.cta._FIRST_LOOP_CHECK", 0)
    clean(f"k(volatile int* x, int n) {{ {loop} }}", np.zeros(32, np.int32), np.int32(100))


@pytest.mark.parametrize(
    "loop, expected",
    [
        ("do { x[tid] ^= 1; __syncthreads(); } while (x[tid] < n);", ["endless-loop"]),
        ("do { x[tid] += 1; __syncthreads(); } while (x[tid] < n);", []),
        ("for (int i = 0; i < n; ++i) { x[tid] ^= 1; __syncthreads(); }", []),
    ],
)
def test_a_loop_that_only_repeats_its_stores_is_given_up_early(loop, expected, monkeypatch):
    monkeypatch.setattr("tiletwin.simulator.machine.cta._FIRST_LOOP_CHECK", 0)
    monkeypatch.setattr("tiletwin.simulator.checks.repeats._SETTLED_STEPS", 0)
    monkeypatch.setattr("tiletwin.simulator.machine.limits._AUTO_REPEATS", 200)
    kernel = f"k(int* x, int n) {{ {loop} }}"
    result = run(kernel, np.zeros(64, np.int32), np.int32(400), block=64)
    assert [error.kind for error in result.errors] == expected
    assert result.steps < 20_000


@pytest.mark.parametrize(
    "condition, setter, expected",
    [("", 0, ["deadlock"]), ("", 1, []), ("&& x[1] < 40", 0, [])],
)
def test_a_spin_that_counts_its_turns_hangs_only_if_nothing_else_ends_it(
    condition, setter, expected, monkeypatch
):
    monkeypatch.setattr("tiletwin.simulator.instructions.memory_order._PATIENT_POLLS", 8)
    kernel = f"""k(volatile int* x, int setter) {{
      if (tid == 0) while (x[0] == 0 {condition}) x[1] = x[1] + 1;
      if (tid == 32 && setter) {{
        for (int i = 0; i < 200; ++i) x[2] = i;
        x[0] = 1;
      }}
    }}"""
    result = run(kernel, np.zeros(3, np.int32), np.int32(setter), block=64, max_steps=5000)
    assert [error.kind for error in result.errors] == expected
