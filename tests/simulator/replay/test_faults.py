"""A fault that only a follower has is found, just as the plain path finds it."""

import numpy as np
import pytest

from tests.simulator.kernels import run
from tests.simulator.replay.twins import both_ways, kinds

# `odd` is 1 in the sixth CTA alone. It comes from memory, so no branch gives it away.
PROLOGUE = "int i = blockIdx.x * 64 + tid, odd = flags[blockIdx.x]; __shared__ int s[64];"
RACE, STRAY = ("error", "race"), ("error", "out-of-bounds")
ENDLESS = ("error", "endless-loop")
CLEARED = "s[tid] = 0; __syncthreads();"
FAULTS = {
    "writes a neighbour's": ("y[i - odd * 64] = i;", RACE),
    "reads a neighbour's": ("y[i] = y[i + odd * 64] + 1;", RACE),
    "reads the leader's": ("y[i] = y[i - odd * 320] + 1;", RACE),
    "shares one byte": ("((char*)y)[i - odd] = i;", RACE),
    "reads another warp's": ("y[i] = y[i ^ odd * 32] + 1;", RACE),
    "reads where another warp writes": ("y[2 * i] = y[2 * (i ^ 32) + 1 - odd] + 1;", RACE),
    "collides in one store": ("y[i & ~odd] = tid;", RACE),
    "collides with other values": ("y[i & ~1] = odd * tid;", RACE),
    "overwrites with other values": ("y[i & ~32] = odd * tid;", RACE),
    "overwrites shared memory": ("s[tid % 32] = odd * tid; __syncthreads(); y[i] = s[0];", RACE),
    "races in shared memory": ("s[tid] = i; __syncwarp(); y[i] = s[tid ^ (1 + 31 * odd)];", RACE),
    "reads a sum too soon": ("atomicAdd(y + 1000, 1); y[i] = y[1001 - odd];", RACE),
    "strays past the end": ("y[i + odd * 1000] = 1;", STRAY),
    "strays in an atomic": ("atomicAdd(y - odd, 1);", STRAY),
    "strays in shared memory": ("s[tid + odd] = 1; __syncthreads(); y[i] = s[1];", STRAY),
    "strays in a loop": (
        "int v = 0; for (int j = 9 * odd; j; --j) v += flags[j]; y[i] = v;",
        STRAY,
    ),
    "counts past its bins": (f"{CLEARED} atomicAdd(s + tid + odd, 1);", STRAY),
    "counts in a bin in use": (f"{CLEARED} atomicAdd(s + odd, 1); y[i] = s[1];", RACE),
    "counts in a bin just read": (f"{CLEARED} y[i] = s[1]; atomicAdd(s + odd, 1);", RACE),
    "is misaligned": ("*(int*)((char*)(y + i) + odd) = 1;", ("error", "misaligned")),
    "asserts": ("y[i] = 1; if (odd) __trap();", ("error", "trap")),
    "never ends": (
        "int n = 9 + tid; while (n > 5) n = n * odd + tid % 3 * !odd; y[i] = n;",
        ENDLESS,
    ),
    "hangs": ('PTX("bar.sync 1, %0;" :: "r"(64 + 32 * odd));', ("error", "deadlock")),
}


@pytest.mark.parametrize(("body", "finding"), FAULTS.values(), ids=FAULTS)
def test_a_fault_in_one_follower_is_found(body, finding, monkeypatch):
    monkeypatch.setattr("tiletwin.simulator.machine.detours._LONGEST", 200)
    kernel = f"k(const int* flags, int* y) {{ {PROLOGUE} {body} }}"
    flags = np.zeros(8, np.int32)
    sound = both_ways(kernel, flags, np.zeros(1024, np.int32), grid=8, block=64)
    assert (sound.errors, sound.followers) == ([], 7)
    flags[5] = 1
    assert finding in kinds(both_ways(kernel, flags, np.zeros(1024, np.int32), grid=8, block=64))


def test_a_follower_that_reads_unwritten_global_memory_is_found():
    kernel = f"""k(const int* flags, int* y, int* z) {{ {PROLOGUE}
      y[2 * i] = 1; __syncthreads(); z[i] = y[2 * i + odd];
    }}"""
    arrays = np.int32([0, 0, 0, 1, 0]), np.zeros(640, np.int32), np.zeros(320, np.int32)
    finished = both_ways(kernel, *arrays, grid=5, block=64, blanks=[1])
    assert (kinds(finished), finished.followers) == ({("error", "uninitialized")}, 3)


def test_a_follower_that_selects_an_unwritten_value_is_found():
    kernel = f"""k(const int* flags, int* y) {{ {PROLOGUE}
      s[tid / 2] = 0; __syncthreads();
      asm("{{ .reg .pred p; setp.ne.s32 p, %2, 0; selp.b32 %0, %1, 7, p; }}"
          : "=r"(y[i]) : "r"(s[tid]), "r"(odd));
    }}"""
    finished = both_ways(kernel, np.int32([0, 0, 0, 1, 0]), np.zeros(320, "i4"), grid=5, block=64)
    assert ("error", "uninitialized") in kinds(finished)


def test_after_a_race_between_clusters_the_launch_starts_again_from_the_first_contents():
    kernel = "k(int* x, int* y) { x[blockIdx.x] += 1; if (blockIdx.x >= 298) *y = blockIdx.x; }"
    x = np.zeros(300, np.int32)
    assert kinds(both_ways(kernel, x, np.int32([0]), grid=300, block=1)) == {RACE}
    assert (x == 1).all()


@pytest.mark.parametrize("user", [0, 5])
def test_a_racing_load_that_only_one_clusters_arithmetic_uses_is_an_error(user):
    kernel = f"""k(const int* flags, int* y) {{ {PROLOGUE}
      s[tid] = i;
      asm volatile("{{ .reg .pred p; .reg .b32 v; ld.shared.b32 v, [%1]; mov.b32 %0, 0;"
          "setp.eq.s32 p, %2, 0; @p bra SKIP; add.s32 %0, v, 1; SKIP: }}"
          : "=r"(y[i]) : "r"(shared_address(s + (tid ^ 32))), "r"(odd) : "memory");
    }}"""
    flags = (np.arange(8) == user).astype(np.int32)
    assert RACE in kinds(run(kernel, flags, np.zeros(512, np.int32), grid=8, block=64))


@pytest.mark.parametrize("cells", ["s", "(y + 64 * blockIdx.x)"])
def test_a_race_of_stores_that_depend_on_data_is_found_only_if_they_meet(cells):
    kernel = f"""k(const int* chosen, int* y) {{
      __shared__ int s[64]; s[tid] = 0; __syncthreads();
      if (chosen[blockIdx.x * 64 + tid]) {cells}[tid % 32] = tid;
      __syncthreads(); y[512 + blockIdx.x * 64 + tid] = s[tid];
    }}"""
    chosen = np.random.default_rng(0).integers(0, 2, (8, 1, 32)) == np.arange(2)[:, None]
    assert not both_ways(kernel, np.int32(chosen), np.zeros(1024, "i4"), grid=8, block=64).findings
    chosen[5, :, 7] = True
    assert RACE in kinds(
        both_ways(kernel, np.int32(chosen), np.zeros(1024, "i4"), grid=8, block=64)
    )
