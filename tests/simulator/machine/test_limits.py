"""By default a long loop goes on while it makes headway, and an endless one is given up."""

import numpy as np
import pytest

from tests.simulator.kernels import run

BEFORE = """__noinline__ __device__ unsigned churn(unsigned v, int n) {
  for (int j = 0; j < n; ++j) v = v * v + j;
  return v;
}"""
HONEST = {
    "one thread's sum": "for (int i = 0; i < n; ++i) v += ((unsigned*)x)[i % 64];",
    "a store on each turn": "for (int i = n; i > 0; --i) x[tid] = i;",
    "barriers": "for (int i = 0; i < n; ++i) { v = v * v + 1; __syncthreads(); }",
    "a long inner loop": "for (int i = 0; i < n / 700; ++i) v = churn(v, n) + i;",
    "a long outer loop": "for (int i = 0; i < n / 9; ++i) v = churn(v, n / 200);",
    "an early exit": "for (int i = 0; i < n && v != 77; ++i) v = v * v + 2;",
    "its end above its start": """asm volatile("{ .reg .pred p; .reg .s32 i; mov.s32 i, 0;"
        "bra GO; END: add.s32 i, i, 1; GO: setp.lt.s32 p, i, %0; @p bra END; }" :: "r"(n));""",
}
ENDLESS = {
    "it has stepped over its bound": "for (int i = 0; i != n / 40; i += n / 99) x[tid] = i;",
    "it runs the wrong way": "for (unsigned i = 1 << 30; i > n; i += n / 999) x[tid] = i;",
    "its inner loop counts": "while (v != 77) v = churn(v, n / 99) * 2;",
    "it wanders": "while (v != 77) v = v * 6 + 2 + 2 * (v >> 9);",
}


def launch(body, monkeypatch, **options):
    monkeypatch.setattr("tiletwin.simulator.machine.limits.AUTO_STEPS", 3000)
    monkeypatch.setattr("tiletwin.simulator.machine.cta._FIRST_LOOP_CHECK", 10)
    monkeypatch.setattr("tiletwin.simulator.checks.headway.FARTHEST", 10**6)
    kernel = f"k(volatile unsigned* x, int n) {{ unsigned v = 2 * tid; {body} x[tid + 64] = v; }}"
    return run(kernel, np.ones(128, np.uint32), np.int32(1500), block=64, before=BEFORE, **options)


@pytest.mark.parametrize("body", HONEST.values(), ids=HONEST)
def test_a_counted_loop_runs_to_its_end(body, monkeypatch):
    finished = launch(body, monkeypatch)
    assert (finished.errors, finished.steps > 4000) == ([], True)


@pytest.mark.parametrize("body", ENDLESS.values(), ids=ENDLESS)
def test_a_loop_that_makes_no_headway_is_given_up(body, monkeypatch):
    finished = launch(body, monkeypatch)
    assert [error.kind for error in finished.errors] == ["endless-loop"]
    assert finished.steps < 20_000


def test_a_number_is_a_plain_limit(monkeypatch):
    finished = launch(HONEST["barriers"], monkeypatch, max_steps=2000)
    assert [error.kind for error in finished.errors] == ["endless-loop"]


def test_progress_is_reported_within_long_clusters(monkeypatch):
    monkeypatch.setattr("tiletwin.simulator.machine.scheduler._STEPS_PER_REPORT", 100)
    monkeypatch.setattr("tiletwin.simulator.machine.scheduler._UNMEASURED_STEPS", 1000)
    kernel = "k(unsigned* x, int n) { x[blockIdx.x] = churn(blockIdx.x, n); }"
    arrays, calls = (np.zeros(20, np.uint32), np.int32(2000)), []
    finished = run(kernel, *arrays, grid=20, block=1, before=BEFORE, progress=calls.append)
    assert (finished.followers, calls[-1]) == (18, 1)
    assert calls == sorted(calls) and np.diff(calls).max() < 0.5
