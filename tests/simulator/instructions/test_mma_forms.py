"""The sparse, float64, narrow and m8n8 forms of mma against an H100."""

import json

import numpy as np
import pytest

from tests.simulator.instructions import mma_probes as probes
from tiletwin import hw, simulator


def test_every_form_gives_the_bits_that_were_recorded_on_an_h100():
    digests = {str(form): probes.digest(simulator, form, assemble=False) for form in probes.FORMS}
    assert digests == json.loads(probes.RECORDING.read_text())


@pytest.mark.hopper
def test_the_recording_is_the_gpus():
    digests = {str(form): probes.digest(hw, form) for form in probes.FORMS}
    assert digests == json.loads(probes.RECORDING.read_text())


@pytest.mark.parametrize(
    ("instruction", "code"),
    [("mma.sp.", 0b0101), ("mma.sp::ordered_metadata.", 0b0001), ("wgmma.mma_async.sp.", 0b0000)],
)
def test_metadata_that_the_manual_leaves_undefined_is_an_error(instruction, code):
    form = next(form for form in probes.FORMS if form.name.startswith(instruction))
    registers = probes.operands(form)
    registers[:, probes.METADATA] = code * 0x11111111
    args = [registers, np.zeros((128, 8), np.uint64)]
    (error,) = simulator.launch(probes.kernel(form), "k", grid=1, block=128, args=args).errors
    assert f"metadata {code:#06b}" in error.message
