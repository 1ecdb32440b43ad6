"""The one rule for how many CTAs an SM holds."""

import pytest

from tiletwin.reference import find_gpu
from tiletwin.reference.base.occupancy import occupancy


@pytest.mark.parametrize(
    ("gpu", "threads", "registers", "shared_bytes", "ctas", "limit"),
    [
        ("h100", 32, 16, 0, 32, "slots"),
        ("rtx3090", 32, 16, 0, 16, "slots"),
        ("h100", 1024, 32, 0, 2, "threads"),
        ("rtx4090", 1024, 32, 0, 1, "threads"),
        ("h100", 97, 16, 0, 16, "threads"),  # a part of a warp takes a whole one's place
        ("h100", 128, 129, 0, 3, "registers"),  # they are dealt in eights
        ("h100", 32, 168, 0, 12, "registers"),
        ("h100", 32, 184, 0, 8, "registers"),  # 11 warps would fit, but not 3 on a scheduler
        ("h100", 1024, 72, 0, 0, "registers"),
        ("h100", 128, 32, 113 * 1024, 2, "shared memory"),
        ("h100", 128, 32, 113 * 1024 + 1, 1, "shared memory"),  # the system takes 1 KiB a CTA
    ],
)
def test_the_scarcest_resource_decides(gpu, threads, registers, shared_bytes, ctas, limit):
    found = occupancy(find_gpu(gpu), threads, registers=registers, shared_bytes=shared_bytes)
    assert (found.ctas, found.limit) == (ctas, limit)
