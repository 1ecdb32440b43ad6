"""Every wait, fence, barrier and arrival of the tcgen05 kernel is needed, and its loss is found."""

from functools import partial

import pytest

from tests.cases.blackwell import make_case
from tests.simulator.mutation import findings_without, mutants_of
from tiletwin import simulator
from tiletwin.reference.kernels.blackwell import FusedSwiGLUMatmulConfig

# One variant that has every pipeline, with rings so short that each of them goes round.
CONFIG = FusedSwiGLUMatmulConfig(
    scaling_kind="mxfp8",
    mma_shape=(256, 32),
    cluster_shape=(4, 1, 1),
    use_bias=True,
    num_pipeline_stages=2,
    num_accum_pipeline_stages=1,
)
CALL = partial(make_case(CONFIG, 8, 6 * 16, 128).run, simulator, gpu="b200")

# Kernels that work go without these, so their loss may be only a note.
LIBERTIES = (
    "tcgen05.fence",
    "tma_store_wait_read<0>",
    "fence_mbarrier_init",
    "a pair allocates once both have started",
    "throttle.wait",
)
TENSOR_MEMORY = ("tcgen05.", "accumulator.wait", "TMEM_RELEASE")


@pytest.fixture(scope="module")
def baseline():
    return mutants_of(CALL)


def unreported(mutants):
    for mutant in mutants:
        enough = {"error", "warning", "note"} if any(map(mutant.mentions, LIBERTIES)) else {"error"}
        if not any(finding.severity in enough for finding in findings_without(mutant, CALL)):
            yield str(mutant)


def guards_tensor_memory(mutant):
    return any(map(mutant.mentions, TENSOR_MEMORY))


def test_the_kernel_as_it_is_has_no_error_and_no_warning(baseline):
    _, complaints = baseline
    assert [str(finding) for finding in complaints.values()] == []


def test_removing_anything_that_guards_tensor_memory_is_reported(baseline):
    mutants = list(filter(guards_tensor_memory, baseline[0]))
    assert len(mutants) >= 10
    assert list(unreported(mutants)) == []


@pytest.mark.slow
def test_removing_any_other_wait_fence_or_barrier_is_reported(baseline):
    mutants = [mutant for mutant in baseline[0] if not guards_tensor_memory(mutant)]
    assert len(mutants) >= 30
    assert list(unreported(mutants)) == []
