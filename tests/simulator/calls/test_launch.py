"""`launch`: its refusals, and the ways to look inside a run."""

import json
import tracemalloc

import numpy as np
import pytest

from tests.simulator.kernels import clean, run
from tiletwin import hw, simulator
from tiletwin.reference import TiletwinError
from tiletwin.reference.layouts.shared_memory import Buffer

ADD = "k(float* x, int n) { if (tid < n) x[tid] += 1; }"
X, N = np.zeros(32, np.float32), np.int32(32)

RING = """k(MAP rows, int* out) {
  extern __shared__ __align__(128) int ring[][32];
  __shared__ uint64_t full[2];
  set_up(full[0], 1), set_up(full[1], 1);
  for (int stage = 0; stage < 2 && tid == 0; ++stage) {
    mbarrier_arrive_expect_tx(shared_address(&full[stage]), 128);
    tma_load<false>({rows, shared_address(&full[stage])}, shared_address(ring[stage]), 0, stage);
  }
  mbarrier_wait(shared_address(&full[0]), 0);
  mbarrier_wait(shared_address(&full[1]), 0);
  out[tid] = ring[0][tid % 32] + ring[1][tid % 32];
}"""
ROWS = np.arange(64, dtype=np.int32).reshape(2, 32)


def run_ring(out, **options):
    return run(RING, hw.TensorMap(ROWS, (1, 32)), out, shared_bytes=256, block=64, **options)


@pytest.mark.parametrize(
    "args, options, message",
    [
        ((X,), {}, r"args has 1 entry, but k \(k.cu:3\) takes 2: x, n"),
        ((X, np.int64(1)), {}, "n is given as int64, which takes 8 bytes, but .* takes 4"),
        ((X, 32), {}, "n has the type int, but .* numpy.int32"),
        ((X.astype(object), N), {}, "x has the type ndarray, but .* of numbers"),
        ((X, N), {"grid": 0}, "grid.x is 0"),
        ((X, N), {"grid": 2**30}, "Choose some with ctas="),
        ((X, N), {"ctas": [1]}, "outside the grid"),
        ((X, N), {"ctas": []}, "ctas is empty"),
        ((X, N), {"gpu": "h1000"}, "not a GPU that tiletwin models"),
        ((X, N), {"seed": 0.5}, "seed is 0.5"),
        ((X, N), {"max_steps": 0}, "max_steps is 0"),
        ((X, N), {"stop_at": 99}, "no instruction of the kernel comes from there"),
        ((X, N), {"uninitialized": [[1]]}, "only a numpy array"),
    ],
)
def test_a_bad_launch_is_refused_with_its_cause(args, options, message):
    with pytest.raises(TiletwinError, match=message):
        run(ADD, *args, **options)
    assert not X.any()


@pytest.mark.parametrize(
    "kernel, options, message",
    [
        ("__launch_bounds__(32) k() {}", {"block": 64}, "at most 32 threads"),
        ("__cluster_dims__(2) k() {}", {"grid": 4, "cluster": 4}, r"needs \(2, 1, 1\)"),
        ("other() {}", {}, "Its kernels are: other"),
        ('k() {\nPTX("frob.sync;" ::); }', {}, r"frob.sync \(from k.cu:4\) is not an instruction"),
        ('k() { PTX("bar.sync.twice 0;" ::); }', {}, "the modifier .twice"),
        ("k() { fence_proxy_async(); }", {"gpu": "a100"}, "does not exist on a100"),
        ("k() {\nnope(); }", {}, r"k.cu\(4\).*nope"),
    ],
)
def test_a_kernel_that_cannot_run_is_refused_before_it_starts(kernel, options, message):
    with pytest.raises(TiletwinError, match=message):
        run(kernel, **options)


def test_a_mangled_kernel_is_found_by_its_name_and_brings_its_own_cluster():
    source = """namespace space { __global__ void __cluster_dims__(2) ranks(unsigned* x) {
      asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(x[blockIdx.x]));
    } }"""
    x = np.zeros(4, np.uint32)
    simulator.launch(source, "ranks", grid=4, block=1, args=[x]).raise_on_error()
    assert x.tolist() == [0, 1, 0, 1]


def test_a_seed_fixes_the_interleaving_and_another_changes_it():
    def tickets(seed):
        x = np.zeros(9, np.int32)
        clean(
            "k(int* x) { if (tid % 32 == 0) x[1 + atomicAdd(x, 1)] = tid; }",
            x,
            block=256,
            seed=seed,
        )
        return tuple(x)

    assert tickets(1) == tickets(1)
    assert len({tickets(seed) for seed in range(4)}) > 1


def test_a_far_cta_of_a_huge_launch_costs_little_memory():
    x = np.zeros(2**30, np.uint8)  # the system gives it pages only as they are touched
    kernel = "k(char* x) { x[blockIdx.x * 32ll + tid] = 1; }"
    clean(kernel, x[:32])
    tracemalloc.start()
    clean(kernel, x, grid=2**25, ctas=[2**25 - 1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x[-33:].tolist() == [0] + [1] * 32
    assert peak < x.nbytes // 100


def test_progress_counts_clusters_and_can_stop_the_run():
    x, calls = np.zeros(10, np.int32), []

    def progress(fraction):
        calls.append(fraction)
        if len(calls) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("k(int* x) { x[blockIdx.x] = 1; }", x, grid=10, progress=progress, replay=False)
    assert calls == [0.1, 0.2, 0.3]
    assert not x[4:].any()


def test_a_stop_shows_shared_memory_barriers_and_registers_and_then_resumes():
    out, plan = np.zeros(64, np.int32), [Buffer(name="tiles", stage_bytes=128, stages=2)]
    result = run_ring(out, stop_at=13, buffers=plan)
    stop = result.stop
    assert stop.where.text.startswith("out[tid] =")
    assert not out.any()
    assert np.array_equal(stop.shared["tiles"].view(np.int32), ROWS.ravel())
    assert stop.barriers["full[1]"] == simulator.BarrierState(1, 1, 1, 0)
    threads = 32 * stop.warp + np.arange(32)
    assert any(np.array_equal(value, threads) for value in stop.registers.values())
    assert result.resume().stop.warp == 1 - stop.warp
    assert result.resume().stop is None
    assert np.array_equal(out, np.tile(ROWS.sum(axis=0), 2))
    with pytest.raises(TiletwinError, match="has ended"):
        result.resume()


def test_a_run_can_stop_at_every_barrier():
    result, stops = run("k() { __syncthreads(); }", block=96, stop_at="barrier"), []
    while result.stop:
        stops.append(result.stop.warp)
        result.resume()
    assert sorted(stops) == [0, 1, 2]


def test_events_put_each_copy_before_the_phase_that_it_ends(tmp_path):
    result = run_ring(np.zeros(64, np.int32))
    loads = [event for event in result.events if event.kind == "TMA load"]
    phases = {event.name: event for event in result.events if event.kind == "phase"}
    assert [load.name for load in loads] == ["rows stage 0", "rows stage 1"]
    for stage, load in enumerate(loads):
        assert load.start < phases[f"mbarrier full[{stage}]"].start < load.end

    result.save_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert sum(record["ph"] == "X" for record in trace["traceEvents"]) == len(result.events)
    assert "not cycles" in trace["otherData"]["axis"]


@pytest.mark.parametrize(
    "statement",
    [
        "atomicAdd(x, 1.0f);",
        "x[tid] = clock();",
    ],
)
def test_bits_that_ptx_leaves_open_get_a_note(statement):
    (note,) = run(f"k(float* x) {{ {statement} }}", np.ones(32, np.float32)).findings
    assert (note.severity, note.kind) == ("note", "unspecified")


def test_an_error_can_be_raised():
    with pytest.raises(simulator.KernelError, match="null pointer") as caught:
        run(ADD, None, N).raise_on_error()
    assert caught.value.findings[0].line == 3


def test_an_unrolled_call_quotes_every_caller_that_it_may_have_had():
    helpers = """INLINE void put(int* x) { PTX("st.global.u32 [%0], 1;" :: "l"(x)); }
    INLINE void set(int* x) { put(x); }"""
    kernel = """k(int* short_one, int* long_one) {
      for (int i = 0; i < 4; ++i) {
        set(short_one + i);
        set(long_one + i);
      }
    }"""
    (error,) = run(kernel, np.zeros(2, np.int32), np.zeros(4, np.int32), before=helpers).errors
    assert "set(short_one + i)" in str(error)


@pytest.mark.parametrize(
    "x, scale, name",
    [
        (np.ones(32), np.float32(2), "x"),
        (np.ones(64, np.float16), np.float32(2), "x"),
        (np.ones(32, np.float32), np.int32(2), "scale"),
        (np.ones(128, np.uint8), np.float32(2), None),
    ],
)
def test_an_argument_of_another_type_than_its_parameter_gets_a_warning(x, scale, name):
    findings = run(
        "k(float* __restrict__ x, float scale = 1) { x[tid] *= scale; }", x, scale
    ).findings
    found = [(f.kind, f.severity, f"parameter {name} " in f.message) for f in findings]
    assert found == ([("argument", "warning", True)] if name else [])


@pytest.mark.parametrize(
    "source, entry, advice",
    [
        ("__global__ void k() {}\nint main() { cudaFree(0); }", "k", "Only device code"),
        ("template <int N> __global__ void k() {}", "k<4>", "Instantiate a template"),
    ],
)
def test_host_code_and_a_bare_template_are_refused_with_advice(source, entry, advice):
    with pytest.raises(TiletwinError, match=advice):
        simulator.launch(source, entry, grid=1, block=1, args=[])


def test_a_kernel_that_spins_on_the_clock_ends():
    spin = "k() { for (long long start = clock64(); clock64() - start < 20000000;) {} }"
    assert not run(spin).errors


def test_a_ballot_may_be_spelled_as_cub_does():
    x = np.zeros(1, np.uint32)
    ballot = """k(unsigned* x) {
      asm("{ .reg .pred p; setp.lt.u32 p, %1, 3; vote.ballot.sync.b32 %0, p, -1; }"
          : "=r"(*x) : "r"(tid));
    }"""
    run(ballot, x, block=32)
    assert x[0] == 0b111
