"""The example programs print in the simulator what they print on an H100."""

import shutil
import subprocess
import sys
from importlib import metadata

import pytest

from tests.tiletwin.programs.running import EXAMPLES, run_command

PRINTED = {
    "matmul.cu": "c[0] = 0x1.2491fcp-3, c[last] = -0x1.edb6d4p+1\n"
    "0 of 4096 values differ from cuBLAS's\n",
    "pipeline.cu": "value 7 is now 5.61465359\nvalue 7 is now 9.54491138\n"
    "value 7 is now 16.2263489\n608 large values, median 0x1.bc95fp+6, sum 0x1.a2eef4f65p+16\n",
    "train_step.py": "step 0: loss 0.786820252736\nstep 1: loss 0.548119437357\n"
    "step 2: loss 0.465352062247\n",
}


@pytest.mark.peers
@pytest.mark.parametrize("name", PRINTED)
def test_an_example_prints_what_an_h100_does(name):
    result = run_command(EXAMPLES / name)
    assert (result.stdout, result.returncode) == (PRINTED[name], 0), result.stderr
    assert "warning" not in result.stderr


@pytest.mark.hopper
@pytest.mark.parametrize("name", PRINTED)
def test_an_h100_does_print_that(name, tmp_path):
    command = [sys.executable, EXAMPLES / name]
    if name.endswith(".cu"):
        command = [tmp_path / "program"]
        build = [shutil.which("nvcc"), "-arch=sm_90a", "-lcublas", EXAMPLES / name, "-o", *command]
        subprocess.run(build, check=True)
    assert subprocess.check_output(command, text=True) == PRINTED[name]


@pytest.mark.peers
def test_a_cutlass_gemm_from_its_wheel_gives_the_exact_product():
    header = next(x for x in metadata.files("nvidia-cutlass") if x.match("include/cute/tensor.hpp"))
    include = header.locate().parents[1]
    result = run_command("-I", include, "--expt-relaxed-constexpr", EXAMPLES / "cutlass_gemm.cu")
    assert (result.stdout, result.returncode) == ("0 of 27200 values are wrong\n", 0), result.stderr
