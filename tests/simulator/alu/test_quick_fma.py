"""The ALU's float32 multiply-add rounds twice where it may, and must equal the definition."""

import numpy as np
import pytest

from tiletwin.reference.base import ieee
from tiletwin.simulator import alu


@pytest.mark.parametrize("scale", [1, 2.0**-126, 2.0**-140, 2.0**127])
def test_sums_beside_a_tie_round_as_the_definition_does(scale):
    rng = np.random.default_rng(0)
    c = np.float32(rng.uniform(1, 2, 4096) * scale)
    c[:64] = np.finfo(np.float32).max
    # a·b is half a unit of c's last place, times 1 - 2⁻⁴⁶, which float64 cannot tell from 1.
    half_unit = np.ldexp(1.0, np.maximum(np.frexp(c)[1] - 25, -150))
    a = np.float32(np.sqrt(np.ldexp(half_unit, np.frexp(half_unit)[1] % 2 - 1)))
    b = np.float32(half_unit / a * (1 - 2.0**-23) * rng.choice([-1, 1], len(c)))
    a *= np.float32(1 + 2.0**-23)
    with np.errstate(all="ignore"):
        result = alu.lanewise("fma.rn.f32")(*(x.view(np.uint32) for x in (a, b, c)))
        expected, twice = ieee.fma(a, b, c), np.float32(np.float64(a) * b + c)
    assert result.tolist() == expected.view(np.uint32).tolist()
    assert np.count_nonzero(twice != expected) > 1000
