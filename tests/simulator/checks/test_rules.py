"""Overruns, and what the assembler, the compiler or the manual forbids."""

import numpy as np
import pytest

from tests.simulator.kernels import clean, quotes, run, verdicts
from tiletwin import hw

POKE = "__noinline__ __device__ void poke(int* array, int index) { array[index] = 9; }"
ROUTES = {
    "a choice": "(x[40] ? first : second)[index] = 9;",
    "a call": "poke(second, index);",
    "memory": "int* volatile both[] = {first, second}; both[x[40]][index] = 9;",
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("space", ["__shared__", ""])
def test_a_pointer_stays_in_its_array_wherever_it_has_been(space, route):
    kernel = f"""k(int* x, int index, int n) {{
      {space} int first[8], second[8], third[8];
      for (int i = 0; i < n; ++i) first[i] = second[i] = third[i] = i;
      {route}
      x[0] = first[x[1]] + second[x[1]] + third[x[1]];
    }}"""
    x, options = np.zeros(64, np.int32), {"before": POKE, "block": 1}
    clean(kernel, x, *np.int32([7, 8]), **options)
    for index, place in [(8, "byte 32 of"), (-1, "4 bytes before the start of")]:
        (error,) = run(kernel, x, *np.int32([index, 8]), **options).errors
        assert (error.kind, place in error.message) == ("out-of-bounds", True)


def test_an_index_may_not_run_from_dynamic_shared_memory_into_a_static_array():
    kernel = """k(int* x, int back) {
      __shared__ int fixed[32];
      extern __shared__ int dynamic[];
      fixed[tid] = dynamic[tid] = 1;
      __syncwarp();
      x[tid] = dynamic[(int)tid - back] + fixed[31 - tid];
    }"""
    clean(kernel, np.zeros(32, np.int32), np.int32(0), shared_bytes=128)
    (error,) = run(kernel, np.zeros(32, np.int32), np.int32(1), shared_bytes=128).errors
    assert "4 bytes before the start of dynamic" in error.message


@pytest.mark.parametrize(
    "gpu, body, words",
    [
        ("a100", 'asm("{.reg .b16 r; cvt.rn.satfinite.e4m3x2.f32 r, 1.0, 2.0;}");', "k.cu:3"),
        ("a100", "__shared__ volatile int s[16384]; x[0] = s[x[1]];", "shared"),
    ],
)
def test_what_the_assembler_refuses_is_refused(gpu, body, words):
    with pytest.raises(hw.CompileError, match=f"(?s)assembler refuses.*{words}"):
        run(f"k(int* x) {{ {body} }}", np.zeros(2, np.int32), gpu=gpu)


def test_a_run_says_so_if_no_assembler_could_judge_it(monkeypatch):
    def unavailable(source, arch):
        raise hw.UnavailableError("there is none.")

    monkeypatch.setattr("tiletwin.simulator.checks.compiler.assembler_errors", unavailable)
    assert verdicts("k() {}", seeds=[0]) == {("note", "unchecked")}


def test_a_serious_warning_of_the_compiler_is_a_finding():
    (finding,) = run("k() {}", before="#define TILE 8\n#define TILE 16").findings
    assert (finding.kind, finding.severity, finding.line) == ("compiler", "warning", 3)


@pytest.mark.slow  # the header takes seconds to compile
@pytest.mark.parametrize(
    "load",  # the compiler words its warnings of these two differently
    [
        "load_matrix_sync(sums, (float*)own, 16, mem_row_major);",
        "load_matrix_sync(a, own, 16); load_matrix_sync(b, own, 16); mma_sync(sums, a, b, sums);",
    ],
)
def test_wmma_on_a_threads_own_array_says_why_it_traps(load):
    kernel = f"""k(float* out) {{
      using namespace nvcuda::wmma;
      alignas(32) half own[512] = {{}};
      fragment<matrix_a, 16, 16, 16, half, row_major> a;
      fragment<matrix_b, 16, 16, 16, half, col_major> b;
      fragment<accumulator, 16, 16, 16, float> sums = {{}};
      {load}
      store_matrix_sync(out, sums, 16, mem_row_major);
    }}"""
    (error,) = run(kernel, np.zeros(256, np.float32), before="#include <mma.h>").errors
    assert "local memory" in error.message


@pytest.mark.parametrize(
    "body, words",
    [
        ('PTX("setmaxnreg.inc.sync.aligned.u32 40;" ::);', "has 168 registers"),
        (
            'if (tid < 32) PTX("setmaxnreg.dec.sync.aligned.u32 40;" ::);',
            "warps 1-3 of CTA 0 did not",
        ),
    ],
)
def test_setmaxnreg_goes_one_way_for_a_whole_warpgroup(body, words):
    (error,) = run(f"__launch_bounds__(384, 1) k() {{ {body} }}", block=384).errors
    assert (error.kind, words in error.message) == ("registers", True)


def test_ldmatrix_reads_only_shared_memory():
    kernel = """k(int* x) {
      PTX("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];" : "=r"(x[64 + tid]) : "l"(x + tid % 8 * 4));
    }"""  # noqa: E501
    (error,) = run(kernel, np.zeros(128, np.int32)).errors
    assert "not in shared memory" in error.message


@pytest.mark.parametrize(
    "declaration, is_lucky",
    [
        ("__shared__ alignas(128) char tile[1024];", True),
        ("__shared__ alignas(1024) char tile[1024];", False),
        ("__shared__ alignas(128) char room[2048];"
         "char* tile = room + -shared_address(room) % 1024;", False),
    ],
)  # fmt: skip
def test_a_swizzled_tile_must_be_aligned_by_design(declaration, is_lucky):
    kernel = f"""k(MAP out) {{
      {declaration}
      ((int4*)tile)[tid] = {{}};
      fence_proxy_async(), __syncthreads();
      if (tid == 0) tma_store(out, shared_address(tile), 0, 0), tma_store_commit();
      tma_store_wait_read<0>();
    }}"""
    out = hw.TensorMap(np.zeros((8, 32), np.float32), (8, 32), 128)
    findings = run(kernel, out, block=64).findings
    assert [(f.kind, "by luck" in f.message) for f in findings] == [("layout", True)] * is_lucky
    assert all(quotes(finding, "tma_store") for finding in findings)


@pytest.mark.parametrize(
    "odd, even, expected",
    [
        ("__shfl_sync(~0u, tid + 100, 0)", "__shfl_sync(~0u, 3 * tid + 7, 1)", [101, 7]),
        ("__ballot_sync(~0u, tid < 4)", "__ballot_sync(~0u, tid > 29)", [2**30 + 10] * 2),
        ("__reduce_add_sync(~0u, 1u)", "__reduce_add_sync(~0u, tid)", [256] * 2),
    ],
)
def test_lanes_in_two_arms_of_a_branch_exchange_values(odd, even, expected):
    kernel = f"""k(int* x) {{
      if (tid % 2) x[tid] = {odd};
      else {{ x[32 + tid] = 1; x[tid] = {even}; x[64 + tid] = 1; }}
    }}"""
    x = np.zeros(96, np.int32)
    clean(kernel, x)
    assert x[:2].tolist() == expected


@pytest.mark.parametrize("reads, severity", [(1, "warning"), (0, "note")])
def test_a_tile_off_its_period_matters_only_to_threads_that_read_it(reads, severity):
    kernel = """k(MAP rows, int* out, int reads) {
      __shared__ alignas(1024) int room[9 * 32];
      __shared__ uint64_t barrier;
      const uint32_t full = set_up(barrier, 1), tile = shared_address(room + 32);
      if (tid == 0) {
        mbarrier_arrive_expect_tx(full, 1024);
        PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1, {0, 0}], [%2];" :: "r"(tile), "l"(&rows), "r"(full));
      }
      mbarrier_wait(full, 0);
      if (reads) out[tid] = room[32 + tid];
    }"""
    rows = hw.TensorMap(np.zeros((8, 32), np.int32), (8, 32), 128)
    (finding,) = run(kernel, rows, np.zeros(32, np.int32), np.int32(reads)).findings
    assert (finding.kind, finding.severity) == ("layout", severity)
