"""Every target compiles to the instructions meant for it, whichever CPU runs the tests."""

import re

import numpy as np
import pytest

from tiletwin.hw.cpu import jit
from tiletwin.hw.cpu.microkernel import microkernel
from tiletwin.hw.cpu.multiply_add import MultiplyAdd
from tiletwin.hw.cpu.targets import TARGETS

VECTOR_ON_THE_STACK = re.compile(r"[xyz]mm.*\(%rsp\)|\(%rsp\).*[xyz]mm|\bq\d+.*\[sp")


@pytest.mark.parametrize("b_packed", [False, True])
@pytest.mark.parametrize(
    ("name", "b_type", "instruction"),
    [
        ("avx512", "float32", r"vfmadd\d+ps.*zmm"),
        ("avx512", "int8", r"vpmaddwd.*zmm"),
        ("avx512_vnni", "int8", r"vpdpbusd.*zmm"),
        ("avx2", "float32", r"vfmadd\d+ps.*ymm"),
        ("avx2", "int8", r"vpmaddwd.*ymm"),
        ("avx2_vnni", "int8", r"\{vex\}\s+vpdpbusd.*ymm"),
        ("neon", "float32", r"fmla\s+v\d+\.4s"),
        ("neon", "int8", r"\bmla\s+v\d+\.4s"),
        ("neon_dotprod", "int8", r"sdot\s+v\d+\.4s"),
        ("neon_dotprod", "uint8", r"udot\s+v\d+\.4s"),
    ],
)
def test_a_microkernel_uses_its_instruction_and_spills_no_vector(
    name, b_type, instruction, b_packed
):
    target, dtype = TARGETS[name], np.dtype(b_type)
    rows, vectors = target.config.kernel_rows, target.config.kernel_cols // target.config.simd_size
    kernel = microkernel(MultiplyAdd.of(target, dtype, dtype), rows, edge=False, b_packed=b_packed)
    machine = jit._machine(target, f"{target.machine}-unknown-linux-gnu")
    assembly = machine.emit_assembly(jit._optimize(str(kernel), machine))
    assert len(re.findall(instruction, assembly)) >= rows * vectors
    assert not VECTOR_ON_THE_STACK.findall(assembly)
    assert ("zmm" in assembly) == name.startswith("avx512")
