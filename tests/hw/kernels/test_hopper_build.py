"""What can be known of the Hopper kernel and the driver with no GPU."""

import os
import subprocess
import sys

import pytest

from tiletwin.hw.compiler import assemble
from tiletwin.hw.lowering.matmul import lower_product
from tiletwin.hw.lowering.operands import name_arrays
from tiletwin.hw.program.launches import View
from tiletwin.planning import placeholder
from tiletwin.reference.calls.checking import check_matmul, check_swiglu


def launches(kinds, m, n, k, gated=False):
    a, b = placeholder(kinds[0], (m, k)), placeholder(kinds[1], (n, k))
    if gated:
        product = check_swiglu(a, b, gpu="h100", order="gate_up")
    else:
        product = check_matmul(a, b, gpu="h100", transpose_b=True)
    arrays = name_arrays(a, b, None)
    views = {name: View.dense(name, x.dtype, x.shape) for name, x in arrays.items()}
    return lower_product(product, a, b, None, views).launches


@pytest.mark.parametrize("m, gated", [(4096, False), (4096, True), (16, False)])
@pytest.mark.parametrize(
    "kinds",
    [("bfloat16",) * 2, ("e4m3",) * 2, ("fp8_1x128", "fp8_128x128"), ("bfloat16", "nvfp4")],
)
def test_default_kernels_neither_spill_nor_serialise_their_wgmmas(kinds, m, gated):
    binary = assemble(launches(kinds, m, 14336, 4096, gated)[-1].source, "sm_90a")
    assert binary.spilled_bytes == 0
    assert "C75" not in binary.report  # the assembler's warnings of lost overlap


def test_problem_sizes_are_not_compiled_in():
    small, large = (launches(("bfloat16",) * 2, 4096, 4096, k) for k in (4096, 8192))
    assert [launch.source for launch in small] == [launch.source for launch in large]


def run_python(program, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    return subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )


def test_with_no_gpu_the_error_names_the_other_sides():
    program = "import numpy; from tiletwin import hw; x = numpy.eye(2, dtype='f2'); hw.matmul(x, x)"
    last_line = run_python(program, CUDA_VISIBLE_DEVICES="").stderr.splitlines()[-1]
    assert "UnavailableError" in last_line
    assert "simulator and reference give the same bits" in last_line


def test_importing_loads_no_heavy_package():
    program = """
import sys
import tiletwin.cli, tiletwin.testing
from tiletwin import hw, reference, simulator
print(sorted({"numba", "llvmlite", "cuda.bindings", "torch", "matplotlib"} & set(sys.modules)))
"""
    assert run_python(program).stdout == "[]\n"
