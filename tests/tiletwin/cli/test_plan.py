"""`tiletwin plan`."""

import shlex

import pytest
import typer
from typer.testing import CliRunner

from tiletwin.cli.plan import plan
from tiletwin.reference import TiletwinError


def run(arguments, time="--no-time"):
    app = typer.Typer()
    app.command()(plan)
    return CliRunner().invoke(app, [*shlex.split(arguments), time], catch_exceptions=False)


def lines(arguments):
    result = run(arguments)
    assert result.exit_code == 0, result.output
    return {" ".join(line.split()) for line in result.output.splitlines()}


def test_a_preset_shows_its_memory_threads_grid_and_waves():
    printed = lines("ampere_128x128_4 --gpu a100 --shape 1000x4096x512")
    assert printed >= {
        "Shared memory: 65536 of 166912 bytes",
        "b 32768 65536 4 × 8192 1024 128",
        "bank conflicts 0",
        "threads 128 (4 warps)",
        "grid (32, 8, 1)",
        "tiles 256, 216 at once on 108 SMs",
        "waves 2, 59% full",
    }
    assert any(line.endswith("a thread, and 0 bytes spilled") for line in printed)


def test_a_wgmma_config_shows_its_ring_and_the_transposing_kernel():
    printed = lines("MatmulConfig --dtype e4m3 --set mma_shape=64x32x32 --shape 64x64x256")
    assert "input 4 1 12288 4" in printed
    assert any(line.startswith("copy_rows") for line in printed)


def test_a_blackwell_component_shows_tensor_memory_and_its_evidence():
    sets = "--set mma_shape=128x128 --set cta_group=1 --set cluster_shape=1x1x1"
    assert lines(f"BlockScaledSmem --dtype nvfp4 {sets}") >= {
        "Shared memory: 217312 of 232448 bytes",
        "Tensor memory: 416 of 512 columns",
        "These kernels are compiled and simulated, but have not run on a Blackwell.",
    }


def test_the_swiglu_component_shows_its_rings():
    assert lines("SwiGLUKernelConstants") >= {
        "input 7 1 49152 1",
        "clc 2 1 16 416",
        "threads 224 (7 warps)",
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ampere_256x128_3 --gpu rtx4090", r"a 3 × 16384, b 3 × 32768.*Free 46080 bytes"),
        ("tuning_config --set TUNE_BK=40", r"nearest valid value is \(128, 128, 32\)"),
        ("MatmulConfig --set stages=3", "no field 'stages'"),
        ("ampere", "Use one of default, ampere_128x128_4"),
        ("SwiGLUKernelConstants --gpu h100", "needs tcgen05"),
        ("--dtype int8", "--dtype is int8"),
        ("--b-dtype fp4", "--b-dtype is 'fp4'.*mxfp4, nvfp4"),
        ("--set AB_swapped=no", "AB_swapped is 'no', but must be True or False"),
        ("--shape 12x5", "--shape is '12x5', but must be three sizes"),
        ("--shape 0x1x1", "--shape is '0x1x1'"),
        ("--set stages", "--set is 'stages', but must be FIELD=VALUE"),
    ],
)
def test_what_cannot_be_planned_is_explained(arguments, message):
    with pytest.raises(TiletwinError, match=message):
        run(arguments)


def test_a_shape_can_be_pasted_from_the_plans_own_heading():
    heading = "64 × 64 × 256 on the h100 (sm_90a)"
    config = "MatmulConfig --dtype e4m3 --set mma_shape=64X32X32"
    assert heading in lines(f"{config} --shape '64 × 64 × 256'")
