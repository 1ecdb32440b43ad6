"""Each keyword and argument of `launch` means the same on a GPU as in the simulator."""

import numpy as np
import pytest

from tests.cases.foreign import ArrayMethod, DLPack
from tiletwin import hw, simulator
from tiletwin.hw.program.launches import View
from tiletwin.hw.program.symbols import cooperative_kernels
from tiletwin.hw.runtime.bound_launch import needs_bit_85_cleared
from tiletwin.reference import InvalidTypeError, InvalidValueError, TiletwinError, find_gpu

both = pytest.mark.parametrize(
    "side", [pytest.param(simulator, id="simulator"), pytest.param(hw, marks=pytest.mark.hopper)]
)


def launch(side, source, *args, entry="k", grid=1, block=1, **options):
    if run := side.launch(source, entry, grid=grid, block=block, args=args, **options):
        run.raise_on_error()


GRID = """#include <cooperative_groups.h>
__noinline__ __device__ void meet() { cooperative_groups::this_grid().sync(); }
__global__ void k(int* x) {
  x[blockIdx.x] = blockIdx.x;
  meet();
  x[gridDim.x + blockIdx.x] = x[gridDim.x - 1 - blockIdx.x];
}
__global__ void alone(int* x) { x[cooperative_groups::this_grid().thread_rank()] = 1; }"""


@both
def test_a_grid_can_meet(side):
    x = np.zeros(8, np.int32)
    launch(side, GRID, x, grid=4)
    assert x.tolist() == [0, 1, 2, 3, 3, 2, 1, 0]


def test_only_a_kernel_that_reaches_the_grids_barrier_is_cooperative():
    ptx = hw.compile_ptx(hw.read_source(GRID), "sm_90a")
    assert cooperative_kernels(ptx) == {"_Z1kPi": True, "_Z5alonePi": False}


@pytest.mark.hopper
def test_a_grid_too_large_to_meet_is_refused():
    x = np.zeros(200_000, np.int32)
    with pytest.raises(InvalidValueError, match="holds at once"):
        launch(hw, GRID, x, grid=100_000)
    launch(hw, GRID, x, entry="alone", grid=100_000)
    assert x.sum() == 100_000


@both
def test_scalars_and_structs_are_laid_out_as_in_c(side):
    source = """struct Record { short s; float v[3]; };
    struct Empty {};
    struct All { char c; float2 z; bool b; Record r; int* null; struct { short h; double d; } in; };
    __global__ void k(double* y, Empty, All a, unsigned char u) {
      double all[] = {1. * a.c, a.z.y, 1. * a.b, 1. * a.r.s, a.r.v[2], 1. * !a.null, a.in.d, 0};
      for (int i = 0; i < 8; ++i) y[i] = i < 7 ? all[i] : u;
    }"""
    record = np.array((4, [0, 0, 5]), np.dtype("int16, 3float32", align=True))[()]
    inner = (np.int16(0), np.float64(7))
    y = np.zeros(8)
    fields = (np.int8(1), np.complex64(2j), np.True_, record, None, inner)
    launch(side, source, y, (), fields, np.uint8(8))
    assert y.tolist() == [1, 2, 1, 4, 5, 1, 7, 8]
    launch(side, source, y, (), fields, b"\x09")
    assert y[7] == 9


@both
@pytest.mark.parametrize("wrap", [lambda x: x, DLPack, ArrayMethod])
def test_views_keep_their_strides_and_their_overlap(side, wrap):
    source = "__global__ void k(int* up, int* down) { up[2] = 7; down[-1] += down[-5]; }"
    x = np.arange(8, dtype=np.int32)
    launch(side, source, wrap(x[::2]), wrap(x[::-1]))
    assert x.tolist() == [0, 1, 7, 3, 4, 5, 13, 7]


@both
def test_names_headers_and_ready_ptx(side, tmp_path):
    (tmp_path / "v.h").write_text("#define V 5")
    source = "#include <v.h>\nnamespace ns { __global__ void k(int* x) { *x += V; } }"
    x = np.zeros(1, np.int32)
    launch(side, source, x, include_dirs=[tmp_path])
    launch(side, hw.compile_ptx(hw.read_source(source, include_dirs=tmp_path), "sm_90a"), x)
    assert x[0] == 10


@both
def test_clusters_shared_memory_and_overlap(side):
    source = """__global__ void %s k(unsigned* x) {
      asm volatile("griddepcontrol.wait;" ::: "memory");
      if (blockIdx.x) return;
      asm("mov.u32 %%0, %%%%cluster_nctarank;" : "=r"(x[0]));
      asm("mov.u32 %%0, %%%%dynamic_smem_size;" : "=r"(x[1]));
    }"""
    x = np.zeros(2, np.uint32)
    launch(side, source % "", x, grid=4, cluster=2, shared_bytes=100_000, overlaps_previous=True)
    assert x.tolist() == [2, 100_000]
    launch(side, source % "__cluster_dims__(16)", x, grid=16)
    assert x.tolist() == [16, 0]


BOUNDED = """__global__ void __launch_bounds__(64) __cluster_dims__(2) k(int* x) {
  __shared__ volatile int tile[1024];
  tile[0] = 1;
  if (!blockIdx.x) *x = tile[0];
}"""


@both
@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"block": 128}, InvalidValueError, "at most 64 threads"),
        ({"grid": 3}, InvalidValueError, "not a multiple of the cluster"),
        ({"grid": 4, "cluster": 4}, InvalidValueError, r"needs \(2, 1, 1\)"),
        ({"shared_bytes": 227 * 1024}, InvalidValueError, "of them dynamic"),
        ({"entry": "other"}, InvalidValueError, "Its kernels are: k"),
        ({"entry": None}, InvalidTypeError, "the kernel's name"),
        ({"args": np.zeros(1)}, InvalidTypeError, "list or tuple"),
        ({"args": [3]}, InvalidTypeError, "numpy.int32"),
        ({"args": []}, InvalidValueError, "args ha"),
        ({"args": [np.int32(3)]}, InvalidValueError, "bytes"),
        ({"args": [np.broadcast_to(np.int32(0), 1)]}, TiletwinError, "read-only"),
    ],
)
def test_both_refuse_the_same_launches(side, change, error, text):
    options = {"entry": "k", "grid": 2, "block": 1, "args": [np.zeros(1, np.int32)]} | change
    with pytest.raises(error, match=text):
        side.launch(BOUNDED, **options).raise_on_error()


@pytest.mark.gpu
def test_the_compilers_warnings_are_shown():
    with pytest.warns(hw.CompilerWarning, match="redefinition of macro"):
        launch(hw, "#define A 1\n#define A 2\n__global__ void k() {}")


def test_bit_85_is_cleared_for_small_tensors_on_blackwell_with_a_driver_that_needs_it():
    small, large = (View("x", np.dtype("u2"), (rows, 8), (1024, 2)) for rows in (128, 129))
    b200 = find_gpu("b200")
    assert needs_bit_85_cleared(b200, 13000, small)
    assert needs_bit_85_cleared(find_gpu("rtx5090"), 13030, small)
    assert not needs_bit_85_cleared(b200, 13000, large)
    assert not needs_bit_85_cleared(b200, 13040, small)
    assert not needs_bit_85_cleared(find_gpu("h100"), 13000, small)
