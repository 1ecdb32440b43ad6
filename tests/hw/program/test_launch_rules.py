"""What the driver would refuse with one error code is refused here by name."""

import numpy as np
import pytest

from tiletwin.hw.program.geometry import check_geometry
from tiletwin.hw.program.tensor_map import check_tensor_map
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.base.gpus import GPUS

GOOD_MAP = {
    "dtype": np.dtype(np.float16),
    "shape": (100, 200),
    "strides": (400, 2),
    "misalignment": 0,
    "box": (64, 64),
    "swizzle": 128,
}


def test_short_shapes_are_padded_with_ones():
    geometry = check_geometry(GPUS["h100"], grid=(4, np.int64(2)), block=128, cluster=[2])
    assert geometry == ((4, 2, 1), (128, 1, 1), (2, 1, 1), 0)


@pytest.mark.parametrize(
    "gpu, change, message",
    [
        ("h100", {"grid": (1, 65536)}, "grid.y is 65536"),
        ("h100", {"grid": 2.0}, "must be an integer"),
        ("h100", {"block": (1, 1, 1, 1)}, "one to three integers"),
        ("h100", {"block": (64, 32)}, "2048 threads"),
        ("h100", {"cluster": 3}, "not a multiple of the cluster"),
        ("h100", {"cluster": (8, 4)}, "32 CTAs"),
        ("a100", {"cluster": 2}, "has no clusters"),
        ("h100", {"shared_bytes": 232449}, "0 to 232448"),
    ],
)
def test_a_launch_beyond_a_limit_is_refused(gpu, change, message):
    with pytest.raises(TiletwinError, match=message):
        check_geometry(GPUS[gpu], **{"grid": (8, 4), "block": 32} | change)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"dtype": np.dtype(np.complex128)}, "1, 2, 4 or 8 bytes"),
        ({"shape": (0, 200)}, "each of size 1"),
        ({"misalignment": 8}, "8 bytes past a multiple of 16"),
        ({"strides": (404, 2)}, "stride of 404"),
        ({"strides": (-400, 2)}, "stride of -400"),
        ({"strides": (16, 1600)}, "contiguous"),
        ({"box": (64,)}, "each of the array's 2 axes"),
        ({"box": (257, 64)}, "from 1 to 256"),
        ({"box": (64, 4)}, "a multiple of 8"),
        ({"box": (64, 128)}, "at most 128"),
        ({"swizzle": 16}, "swizzle is 16"),
        ({"fp4_padded": True}, "must be uint8"),
    ],
)
def test_a_tensor_map_that_breaks_one_rule_is_refused(change, message):
    check_tensor_map(**GOOD_MAP)
    with pytest.raises(TiletwinError, match=message):
        check_tensor_map(**GOOD_MAP | change)
