"""What the driver would refuse with one error code is refused here by name."""

import pytest

from tiletwin.hw.program.geometry import check_geometry
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.base.gpus import GPUS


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
