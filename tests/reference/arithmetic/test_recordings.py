"""The models against bits that real GPUs returned. In every recording, d = a·bᵀ + c."""

import os
from pathlib import Path

import numpy as np
import pytest

from tiletwin import reference
from tiletwin.reference.base.element_types import as_dtype
from tiletwin.testing import assert_same_bits

DATA = Path(__file__).parents[2] / "data"


def cases(path):
    with np.load(path) as file:
        return sorted({key.rpartition(".")[0] for key in file})


def read(path, case, operand_type, result_type="f32"):
    types = {"a": operand_type, "b": operand_type, "d": result_type}
    with np.load(path) as file:
        return {
            part: file[f"{case}.{part}"].view(as_dtype(types.get(part, "f32"), part))
            for part in ("a", "b", "c", "d", "sa", "sb")
            if f"{case}.{part}" in file
        }


@pytest.mark.parametrize("case", cases(DATA / "h100_instructions.npz"))
def test_h100_instructions_are_matched(case):
    instruction, operands = case.split(".")
    a, b, c, d = read(DATA / "h100_instructions.npz", case, operands).values()
    assert_same_bits(reference.mma(a, b, c, gpu="h100", instruction=instruction), d)


@pytest.mark.usefixtures("either_implementation")
@pytest.mark.parametrize("case", cases(DATA / "h100_cublas.npz"))
def test_cublas_matmuls_are_matched(case):
    operands, output, shape = case.split("-")
    recorded = read(DATA / "h100_cublas.npz", case, operands[:4], output)
    a, b, config = recorded["a"], recorded["b"], None
    if operands.endswith("block"):
        a = reference.Quantized(format="fp8_1x128", data=a, scales=recorded["sa"])
        b = reference.Quantized(format="fp8_128x128", data=b, scales=recorded["sb"])
    if shape.startswith("16x"):  # with so few rows, cuBLAS splits K in two
        config = reference.MatmulConfig(
            a_type=operands, c_type=output, transpose_b=True, num_k_partitions=2
        )
    fast = operands.endswith("fast") or None
    result = reference.matmul(a, b, config, transpose_b=True, out_dtype=output, use_fast_accum=fast)
    assert_same_bits(result, recorded["d"])


def test_public_dot_products_are_matched():
    path = os.environ.get("TILETWIN_PUBLIC_RECORDINGS")
    if not path:
        pytest.skip("set TILETWIN_PUBLIC_RECORDINGS to Khattak and Mikaitis's repacked recordings")
    assert cases(path)
    for case in cases(path):
        gpu, instruction, operands = case.split(".")
        a, b, c, d = read(path, case, operands).values()
        a, b, c = a[:, None], b[:, None], c[:, None, None]
        assert_same_bits(reference.mma(a, b, c, gpu=gpu, instruction=instruction).ravel(), d)
