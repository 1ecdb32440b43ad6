"""The timing model against an H100's times, on kernels to which it was not fitted.

These run with the `peers`, for Triton and for the NVRTC release that the times were measured with:
another may give a kernel other registers. `python -m scripts.judge_timing` shows every launch.
"""

import statistics

import pytest

from scripts.judge_timing import counter_errors, judge, misordered
from tests.simulator.timing.corpus.launches import CASES, HELD_OUT, measured


def test_every_launch_has_a_measured_time_and_a_third_of_the_kernels_are_held_out():
    assert measured().keys() == {case.name for case in CASES}
    kernels = {case.kernel for case in CASES}
    assert kernels > HELD_OUT
    assert 3 * len(HELD_OUT) >= len(kernels)


@pytest.mark.peers
def test_kernels_that_were_not_fitted_are_predicted_closely_and_in_the_right_order():
    results = list(judge(case for case in CASES if case.kernel in HELD_OUT))
    errors = {result.case.name: abs(result.error) for result in results}
    assert sum(errors.values()) / len(errors) <= 0.12
    assert {name: error for name, error in errors.items() if error > 0.35} == {}
    assert misordered(results) == []
    # The model counts from PTX, so it can only estimate what the assembler makes of that.
    assert statistics.median(counter_errors(results)["smsp__inst_executed.sum"]) <= 0.15
