"""Digests of what `hw.quantize` gives, so that a machine with no GPU can check the other sides.

To record them again, on an H100:
python -m tests.cases.quantize_digests > tests/data/h100_quantize.json
"""

import hashlib
import json

import numpy as np

from tests.cases.block_scaling import RECIPES, raw
from tiletwin import hw
from tiletwin.reference.base.element_types import BFLOAT16

SHAPE = (20, 144)


def recorded_input():
    """Values within 8 binades, scaled by row. A hash draws them: numpy's streams may change."""
    noise = np.frombuffer(hashlib.shake_128(b"quantize").digest(2 * SHAPE[0] * SHAPE[1]), "<u2")
    exponents = np.arange(SHAPE[0], dtype=np.uint16)[:, None] + 105 << 7
    x = ((noise.reshape(SHAPE) & 0x83FF) + exponents).view(BFLOAT16)
    x[3, :32] = 0
    return x


def digest(q):
    parts = (raw(q.data), raw(q.scales), q.tensor_scale_value())
    parts += () if q.zero_points is None else (q.zero_points,)
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]


if __name__ == "__main__":
    digests = {" ".join(case): digest(hw.quantize(recorded_input(), *case)) for case in RECIPES}
    print(json.dumps({"version": 1, "gpu": hw.current_gpu().name, "digests": digests}, indent=2))
