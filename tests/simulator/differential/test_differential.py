"""Random CUDA and Triton kernels give an H100's bits in the simulator."""

import pytest

from tests.simulator.differential import comparison, programs
from tiletwin import hw


def test_a_sample_of_random_kernels_gives_the_recorded_bits():
    """The sample holds each kernel's PTX, since libm changes from one NVRTC to the next."""
    records = comparison.load()
    assert {"shared_bytes" in record["launch"] for record in records} == {False, True}
    assert [x["launch"]["seed"] for x in records if comparison.verdict(x) != "agrees"] == []


def test_the_generator_still_writes_valid_cuda():
    source = programs.CUDA_HEADER + "".join(map(programs.cuda_kernel, range(100, 110)))
    assert hw.compile_ptx(hw.read_source(source), "sm_90a").count(".entry") == 10


@pytest.mark.hopper
def test_random_kernels_give_the_gpus_bits():
    records = comparison.compare(0)
    assert [x["launch"]["seed"] for x in records if x["verdict"] == "differs"] == []
