"""However an atomic's turns are worked out, they give what one lane after another would."""

import numpy as np
import pytest

from tiletwin.simulator import alu
from tiletwin.simulator.instructions.updates import Update, combiner
from tiletwin.simulator.machine.memory import Memory

FORMS = ["add.u32", "add.u64", "min.s32", "max.u64", "xor.b32", "inc.u32", "add.f32", "add.f16"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("places", [1, 5])
@pytest.mark.parametrize("scale", [1, 1e-38, np.inf])
def test_turns_taken_at_once_equal_turns_taken_one_by_one(form, places, scale):
    operation, type = form.split(".")
    rng, dtype = np.random.default_rng(0), alu.storage(type)
    values = rng.integers(0, np.iinfo(dtype).max, 40, dtype)
    with np.errstate(all="ignore"):
        if type == "f32":
            values = np.float32(rng.standard_normal(40) * scale).view(dtype)
        start, terms, cells = values[:8], values[8:], rng.integers(0, places, 32)
        expected, found = start.copy(), []
        for cell, term in zip(cells, terms, strict=True):
            found.append(expected[cell])
            step = combiner(operation, type, in_global=True)
            expected[cell] = step(expected[[cell]], term[None])[0]

        update, memory = Update(operation, type, in_global=True), Memory(start.copy().view("u1"))
        offsets, operands = cells * dtype.itemsize, terms[:, None].view("u1")
        seen, left = update._in_turn(offsets, memory.peek(offsets, dtype.itemsize), [operands])
        update.reduce(memory, offsets, operands)
    assert seen.view(dtype).ravel().tolist() == found
    assert left.view(dtype).ravel().tolist() == expected[cells].tolist()
    assert memory.data.view(dtype).tolist() == expected.tolist()
