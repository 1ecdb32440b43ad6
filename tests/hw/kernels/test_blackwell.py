"""The tcgen05 kernels assemble anywhere. The tests marked `gpu` confirm them on a Blackwell."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

from tests.budget import examples
from tests.cases.blackwell import B200, VARIANTS, cases, make_case
from tiletwin import hw, reference
from tiletwin.hw.calls import gpu_matmul as products
from tiletwin.hw.calls.unconfirmed import (
    CONFIRMING_COMMAND,
    UnconfirmedKernelWarning,
    warn_unconfirmed,
)
from tiletwin.hw.compiler import assemble
from tiletwin.hw.program.launches import TensorMap, View
from tiletwin.hw.runtime.driver import current_gpu
from tiletwin.reference.base.element_types import BFLOAT16
from tiletwin.reference.base.gpus import GPUS
from tiletwin.reference.kernels.blackwell import SwiGLUKernelConstants


def spilled_bytes(case):
    return sum(assemble(launch.source, B200.arch).spilled_bytes for launch in case.lower().launches)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_named_variant_assembles_with_no_spills(variant):
    assert spilled_bytes(make_case(VARIANTS[variant], 64, 64, 99, fused=True, order="up_gate")) == 0


@pytest.mark.slow
@examples(60)
@given(cases())
def test_any_variant_assembles_with_no_spills(case):
    assert spilled_bytes(case) == 0


def test_the_launch_takes_its_numbers_from_the_constants():
    config = replace(VARIANTS["swiglu staged"], cluster_shape=(4, 2, 1))
    constants = SwiGLUKernelConstants(config, bias_type="bf16")
    case = make_case(config, 300, 200, 64)
    case = replace(case, epilogue=replace(case.epilogue, bias=case.b[:, 0].copy()))
    (launch,) = case.lower().launches
    assert (launch.grid, launch.block) == ((4, 4, 1), (constants.NUM_THREADS, 1, 1))
    assert launch.shared_bytes == constants.total_smem_bytes
    a, b, _, _, out = (arg.box for arg in launch.args if isinstance(arg, TensorMap))
    layouts = constants.ADescLayout, constants.BDescLayout, constants.CDescLayout
    assert a[0] == b[0] == 1  # the outermost axis chooses a matrix of a stack
    assert (a[1:], b[1:], out) == tuple(layout.shape for layout in layouts)
    # The CTAs that share a tile each fill one part of its stage.
    parts = {"a": (constants.ATileLayout, 2), "b": (constants.BTileLayout, 2)}
    parts |= {"c": (constants.CTileLayout, 1), "bias": (constants.Bias1DTileLayout, 1)}
    stage_bytes = {buffer.name: buffer.stage_bytes for buffer in launch.buffers}
    for name, (layout, count) in parts.items():
        assert count * (layout.addresses().max() + layout.itemsize) == stage_bytes[name]


@pytest.mark.parametrize("order", ["interleaved", "gate_up", "up_gate"])
def test_no_order_of_the_weights_needs_a_copy_of_them(order):
    program = make_case(VARIANTS["swiglu registers"], 8, 24, 64, order=order).lower()
    assert (len(program.launches), program.scratch_bytes) == (1, {})


def test_the_default_on_a_b200_is_the_tcgen05_kernel():
    case = replace(make_case(VARIANTS["swiglu nvfp4"], 8, 24, 64), config=None)
    entries = [launch.entry for launch in case.lower().launches]
    assert entries == ["tile_scales", "tile_scales", "blackwell_matmul"]


def warnings_of_hw(gpu, monkeypatch):
    """Call `hw.matmul` and `hw.swiglu` as on `gpu`, as far as the launch."""

    def lower_only(key, named, lower, stream):
        lower(gpu, {name: View.of(name, x) for name, x in named.items()})
        return {"out": None}

    monkeypatch.setattr(products, "run", lower_only)
    warn_unconfirmed.cache_clear()
    x = np.ones((16, 64), BFLOAT16)
    with warnings.catch_warnings(record=True, action="always") as caught:
        hw.matmul(x, x, transpose_b=True)
        hw.swiglu(x, x, order="gate_up")
    return caught


def test_hw_warns_once_on_a_b200_alone_and_names_this_file(monkeypatch):
    assert warnings_of_hw(GPUS["h100"], monkeypatch) == []
    caught = warnings_of_hw(B200, monkeypatch)
    assert [warning.category for warning in caught] == [UnconfirmedKernelWarning]
    assert CONFIRMING_COMMAND in str(caught[0].message)
    assert Path(__file__).match(CONFIRMING_COMMAND.split()[1])


@pytest.fixture(scope="module")
def blackwell():
    gpu = current_gpu()
    if gpu.capability != 100:
        pytest.skip(f"needs a Blackwell GPU (sm_100), and this one is {gpu.arch}")
    return gpu


@pytest.mark.gpu
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_blackwell_gives_the_references_bits_with_more_tiles_than_sms(blackwell, variant):
    case = make_case(VARIANTS[variant], 2500, 3000, 1100, fused=True, order="gate_up")
    assert case.run(hw).tobytes() == case.run(reference, gpu=blackwell).tobytes()


@pytest.mark.gpu
@examples(100)
@given(case=cases())
def test_a_blackwell_gives_the_references_bits_for_any_variant(blackwell, case):
    assert case.run(hw).tobytes() == case.run(reference, gpu=blackwell).tobytes()
