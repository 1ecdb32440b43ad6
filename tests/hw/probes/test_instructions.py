"""Single mma.sync and wgmma instructions on a GPU, against `reference.mma`."""

import itertools
from pathlib import Path

import pytest

from tests.cases.arithmetic import accumulator_types, hostile_tiles
from tiletwin import hw, reference, simulator
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    E4M3,
    FLOAT16,
    FLOAT32,
    FP8_TYPES,
    PTX_NAMES,
)
from tiletwin.testing import assert_same_bits

KERNEL = (Path(__file__).parent / "instruction.cu").read_text("utf-8")
PAIRS = [(t, t) for t in (FLOAT16, BFLOAT16, FLOAT32)] + [*itertools.product(FP8_TYPES, repeat=2)]
FORMS = [
    pytest.param(instruction, depth, a, b, c, id=f"{instruction}-{depth}B-{a}-{b}-{c}")
    for instruction, depth in [("wgmma", 32), ("mma", 32), ("mma", 16)]
    for a, b in PAIRS
    for c in accumulator_types(a)
]


def source(instruction, k, a_type, b_type, c_type):
    half = c_type == "float16"
    d, sums = ("f16", "{%0, %1}") if half else ("f32", "{%0, %1, %2, %3}")
    types = f"{d}.{PTX_NAMES[a_type]}.{PTX_NAMES[b_type]}"
    if instruction == "wgmma":
        no_transpose = ", 0" if a_type.itemsize == 2 else ""
        text = (
            f"wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k{k}.{types} {sums}, "
            f"{{%4, %5, %6, %7}}, %10, 1, 1, 1{no_transpose}; "
            "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        )
    else:
        factors = "{%4, %5, %6, %7}, {%8, %9}" if k * a_type.itemsize == 32 else "{%4, %5}, {%8}"
        text = f"mma.sync.aligned.m16n8k{k}.row.col.{types}.{d} {sums}, {factors}, {sums};"
    defines = {"INSTRUCTION": f'"{text}"', "HALF_SUMS": +half, "WGMMA": +(instruction == "wgmma")}
    return "".join(f"#define {name} {value}\n" for name, value in defines.items()) + KERNEL


def run(launch, instruction, depth_bytes, a_type, b_type, c_type, repeats):
    m, k = 64 if instruction == "wgmma" else 16, depth_bytes // a_type.itemsize
    a, b, d = hostile_tiles((m, 8, 32 // a_type.itemsize), a_type, b_type, c_type, repeats)
    expected = reference.mma(a[..., :k], b[..., :k], d, gpu="h100", instruction=instruction)
    kernel = source(instruction, k, a_type, b_type, c_type)
    launch(kernel, "one_instruction", grid=len(a), block=2 * m, args=[a, b, d])
    assert_same_bits(d, expected)


@pytest.mark.hopper
@pytest.mark.parametrize(("instruction", "depth_bytes", "a_type", "b_type", "c_type"), FORMS)
def test_hopper_gives_the_bits_of_the_model(instruction, depth_bytes, a_type, b_type, c_type):
    run(hw.launch, instruction, depth_bytes, a_type, b_type, c_type, repeats=4)


@pytest.mark.parametrize(
    "form", [("mma", 32, E4M3, E4M3, "float16"), ("wgmma", 32, FLOAT32, FLOAT32, "float32")]
)
def test_the_simulator_runs_the_same_probe(form):
    run(simulator.launch, *form, repeats=1)
