"""On generated programs, sound or not, replay gives the plain path's bits and findings."""

import numpy as np
from hypothesis import event, given
from hypothesis import strategies as st

from tests.budget import examples
from tests.simulator.kernels import run
from tests.simulator.replay.twins import assert_same_verdict

THREADS, CTAS = 64, 6
# `v` is a thread's running value, and so is data. `odd` is 1 in some CTAs, as only memory tells.
OWN = ["tid", "tid", "tid ^ 1", "63 - tid", "tid ^ 32 * odd", "tid & ~odd", "v % 64"]
GLOBAL = [f"base + ({index})" for index in OWN] + ["base + tid + 64 * odd", "tid"]
IN_A_LOOP = [
    *(
        "v = v * 3 + n",
        "v += table[(v + n) % 64]",
        "v += table[60 + n * odd]",
        "v += x[base + tid]",
    ),
    *("mine[(tid + n) % 4] += v, v ^= mine[1]", "v += 99 / (n + tid)", "v += s[tid]"),
]
CONDITIONS = ["odd", "v & 1", "v % 7 == 0", "tid < 40", "base + tid < 300", "blockIdx.x % 2"]


def _filled(template, *choices):
    return st.tuples(*map(st.sampled_from, choices)).map(lambda x: template.format(*x))


simple = st.one_of(
    _filled("v += x[{}];", GLOBAL),
    _filled("x[{}] = {};", GLOBAL, ["v", "7"]),
    _filled("v += table[{}];", ["tid", "v % 64", "blockIdx.x"]),
    _filled("v += s[{}];", OWN),
    _filled("s[{}] = {};", OWN, ["v", "7"]),
    _filled("atomic{}(sums + {}, v);", ["Add"], ["0", "v % 8"]),
    _filled("atomicAdd(&s[{}], v);", OWN),
    _filled("mine[{}] += v; v ^= mine[2];", ["tid % 4", "v % 4"]),
    _filled("v = {};", ["v * 5 + 1", "twisted(v)", "v % 3 ? v / 3 : v * v"]),
    _filled("for (unsigned n = v % 5; n; --n) {};", IN_A_LOOP),
)
statements = st.one_of(
    simple,
    simple.map(lambda text: f"__syncthreads(); {text} __syncthreads();"),
    st.builds("if ({}) {{ {} }}".format, st.sampled_from(CONDITIONS), simple),
    _filled("v += __shfl_xor_sync(~0u, v, {});", ["1", "odd"]),
)


@examples(15)
@given(
    st.lists(statements, min_size=1, max_size=6),
    st.lists(st.sampled_from([0, 0, 0, 1]), min_size=CTAS, max_size=CTAS),
    st.integers(0, 99),
)
def test_no_program_tells_the_paths_apart(body, odd, seed):
    kernel = f"""k(const unsigned* odds, const unsigned* table, unsigned* x, unsigned* sums,
                   unsigned* out) {{
      __shared__ unsigned s[64];
      unsigned base = 64 * blockIdx.x, odd = odds[blockIdx.x], v = out[base + tid], mine[4] = {{}};
      s[tid] = v; __syncthreads();
      {chr(10).join(body)}
      out[base + tid] = v;
    }}"""
    before = "__noinline__ __device__ unsigned twisted(unsigned v) { return v ^ v >> 3; }"
    outcomes = []
    for replay in (True, False):
        rng = np.random.default_rng(seed)
        sizes = THREADS, THREADS * (CTAS + 1), 8, THREADS * CTAS
        arrays = [rng.integers(0, 2**32, size, np.uint32) for size in sizes]
        options = {"grid": CTAS, "block": THREADS, "seed": seed, "replay": replay}
        outcomes.append((run(kernel, np.uint32(odd), *arrays, before=before, **options), arrays))
    (replayed, ours), (plain, theirs) = outcomes
    event(f"followers: {replayed.followers}, errors: {bool(plain.errors)}")
    # After a race or a trap, the values depend on the order of the warps and of the CTAs.
    assert {f.kind for f in replayed.errors} == {f.kind for f in plain.errors}
    if not any(finding.kind in ("race", "out-of-bounds") for finding in plain.findings):
        assert_same_verdict(replayed, plain)
        assert [x.tolist() for x in ours] == [x.tolist() for x in theirs]
