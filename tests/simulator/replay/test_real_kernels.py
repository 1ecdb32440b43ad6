"""Our own kernels, the fault examples and Triton's kernels follow, and change in nothing."""

import copy
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.hopper import PAIRS, calls
from tests.simulator.replay.twins import assert_same_verdict, both_ways
from tests.simulator.sides import normal
from tests.tiletwin.cli.checking import run_check
from tiletwin import reference, simulator
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT16
from tiletwin.simulator.calls import binding
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized

FAULTS = Path(__file__).parents[3] / "examples" / "faults"
# The arguments of the other two are a strided view and an array of many gigabytes.
COPYABLE = sorted(path for path in FAULTS.glob("*.cu") if path.name[:2] not in ("19", "20"))


def compared(call):
    """Make a call on both paths, and return its result and how many clusters followed."""
    outcomes = []
    for replay in (False, True):
        runs = []

        def launch(*args, replay=replay, runs=runs, **options):
            runs.append(simulator.launch(*args, **options | {"replay": replay}))
            return runs[-1]

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(binding, "launch", launch)
            outcomes.append((call(), runs))
    (plain, plain_runs), (replayed, replayed_runs) = outcomes
    assert_same_bits(replayed, plain)
    for pair in zip(replayed_runs, plain_runs, strict=True):
        assert_same_verdict(*pair)
    return replayed, sum(run.followers for run in replayed_runs)


@pytest.mark.parametrize(
    ("gpu", "kind"),
    [("a100", "bfloat16"), ("h100", "bfloat16"), ("b200", "bfloat16"), ("b200", "nvfp4")],
)
def test_each_family_follows_through_ragged_edges(gpu, kind):
    make = hostile_quantized if kind == "nvfp4" else hostile
    a, b = (
        make((1100 if gpu == "h100" else 650, 64), kind, "normal"),
        make((24, 64), kind, "normal", 1),
    )
    options = {"transpose_b": True, "gpu": gpu}
    result, followers = compared(lambda: simulator.matmul(a, b, **options))
    assert_same_bits(result, reference.matmul(a, b, **options))
    assert followers >= 3


def test_clusters_with_a_multicast_follow_whole():
    config = reference.MatmulConfig(mma_shape=(64, 16, 16), cluster_shape=(1, 2, 1))
    a, b = hostile((256, 192), "bfloat16", "normal"), hostile((192, 64), "bfloat16", "normal", 1)
    assert compared(lambda: simulator.matmul(a, b, config, sm_count=8))[1] == 3


@pytest.mark.parametrize("format", ["mxfp4", "fp8_1x128"])
def test_the_quantizers_follow(format):
    x = hostile((96, 512), "bfloat16", "normal")
    assert compared(lambda: simulator.quantize(x, format).data)[1] > 0


@pytest.mark.slow
@examples(3)
@given(data=st.data(), kind=st.sampled_from(list(PAIRS)), gated=st.booleans())
def test_no_config_of_the_hopper_kernel_tells_the_paths_apart(data, kind, gated):
    call = data.draw(calls(kind, "swiglu" if gated else "matmul", largest=(400, 200)))
    compared(lambda: call.on(simulator))


def test_wmma_follows():
    kernel = """k(const half* a, const half* b, float* c) {
      fragment<matrix_a, 16, 16, 16, half, row_major> x;
      fragment<matrix_b, 16, 16, 16, half, row_major> y;
      fragment<accumulator, 16, 16, 16, float> sum;
      fill_fragment(sum, 0);
      load_matrix_sync(x, a + blockIdx.y * 256, 16), load_matrix_sync(y, b + blockIdx.x * 16, 48);
      mma_sync(sum, x, y, sum);
      store_matrix_sync(c + blockIdx.y * 768 + blockIdx.x * 16, sum, 48, mem_row_major);
    }"""
    arrays = normal(32, 16).astype(FLOAT16), normal(16, 48).astype(FLOAT16), normal(32, 48)
    before = "#include <mma.h>\nusing namespace nvcuda::wmma;"
    assert both_ways(kernel, *arrays, grid=(3, 2), before=before).followers == 5


@pytest.mark.parametrize("path", COPYABLE, ids=lambda path: path.stem)
def test_a_fault_example_in_a_larger_grid_has_the_plain_verdict(path, monkeypatch):
    launch, runs = simulator.launch, []

    def both(source, *, grid, **options):
        x, *rest = np.ravel(grid).tolist()
        for replay in (False, True):
            runs.append(
                launch(source, grid=(4 * x, *rest), replay=replay, **copy.deepcopy(options))
            )
        return runs[-1]

    monkeypatch.setattr(simulator, "launch", both)
    monkeypatch.chdir(FAULTS)
    command = re.search(r"// tiletwin check (.*)", path.read_text().replace("\\\n//", ""))[1]
    run_check(*shlex.split(command))
    plain, replayed = ({(f.kind, f.severity) for f in run.findings} for run in runs[-2:])
    assert replayed == plain != set()


@pytest.mark.peers
@pytest.mark.parametrize(
    ("gpu", "prepare"),
    [("a100", "with_pointers"), ("h100", "with_roles"), ("b200", "with_tma")],
)
def test_tritons_matmuls_follow(gpu, prepare, monkeypatch):
    from tests.simulator.triton import kernels, test_triton

    for name, size in ("M", 520), ("N", 48), ("K", 144):
        monkeypatch.setattr(test_triton, name, size)
    outcomes = []
    for replay in (False, True):
        a, b = (hostile((rows, test_triton.K), BFLOAT16, "normal") for rows in (520, test_triton.N))
        c = np.zeros((520, test_triton.N), BFLOAT16)
        code, grid, args = getattr(test_triton, prepare)(kernels, gpu, a, b, c)
        outcomes.append((c, code.launch(simulator, grid, args, gpu=gpu, replay=replay)))
    (expected, plain), (result, replayed) = outcomes
    assert_same_bits(result, expected)
    assert_same_verdict(replayed, plain)
    assert replayed.followers >= 3
