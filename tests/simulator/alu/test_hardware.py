"""Every form that an H100 runs, on hostile inputs, against that H100."""

import json

import numpy as np
import pytest

from tests.simulator.alu import forms_on_a_gpu as forms
from tiletwin import hw, simulator


def disagreements(results):
    """Describe every form that differs from the ALU, by its first wrong lanes."""
    report = []
    for name, outputs in results:
        expected = forms.in_numpy(name)[: len(outputs)]
        wrong = np.flatnonzero((outputs != expected).any(axis=1))
        examples = [
            f"{' '.join(f'{int(x[lane]):x}' for x in forms.source_values(name))} gives "
            f"{outputs[lane, 0]:x}, not {expected[lane, 0]:x}"
            for lane in wrong[:2]
        ]
        report += [f"{name}, {len(wrong)} lanes: {'; '.join(examples)}"] if examples else []
    return "\n".join(report)


def test_every_form_gives_the_bits_that_were_recorded_on_an_h100():
    recorded = json.loads(forms.RECORDING.read_text())
    names = forms.hopper_forms()
    assert [n for n in names if forms.digest(forms.in_numpy(n)) != recorded.get(n)] == []


def test_the_machine_hands_every_kind_of_operand_to_the_alu():
    meanings = {name: forms.semantics(name) for name in forms.hopper_forms()}
    kinds = {(name.split(".")[0], x.results, x.sources): name for name, x in meanings.items()}
    report = disagreements(forms.in_a_kernel(simulator.launch, list(kinds.values()), warps=1))
    assert not report, report


@pytest.mark.hopper
def test_every_form_gives_the_gpus_bits():
    report = disagreements(forms.in_a_kernel(hw.launch, forms.hopper_forms()))
    assert not report, report
