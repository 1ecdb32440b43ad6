"""An invalid config for the multistage kernel names its field, its rule and its nearest fix."""

import re

import pytest

from tiletwin.reference import InvalidValueError, MatmulConfig


@pytest.mark.parametrize(
    ("field", "value", "nearest", "others"),
    [
        ("mma_shape", (16, 8, 8), (16, 8, 16), {}),
        ("block_tile_shape", (128, 128, 32), (128, 128, 64), {"a_type": "e4m3"}),
        ("block_tile_shape", (120, 128, 32), (128, 128, 32), {}),
        ("block_tile_shape", (128, 0, 32), (128, 16, 32), {}),
        ("warp_tile_shape", (64, 64, 64), (64, 64, 32), {}),
        ("warp_tile_shape", (64, 40, 32), (64, 32, 32), {}),
        ("warp_tile_shape", (16, 16, 32), (32, 16, 32), {}),
        ("k_group_size", 2, 1, {}),
        ("num_warp_k_partitions", 3, 2, {}),
        ("num_warp_k_partitions", 8, 4, {"block_tile_shape": (128, 256, 32)}),
        ("cluster_shape", (2, 1, 1), (1, 1, 1), {}),
        ("num_consumer", 2, 1, {}),
    ],
)
def test_the_nearest_value_in_a_refusal_is_valid(field, value, nearest, others):
    message = f"^{field} is {re.escape(str(value))}, but .+ value is {re.escape(str(nearest))}"
    with pytest.raises(InvalidValueError, match=message):
        MatmulConfig(**{field: value}, **others)
    assert getattr(MatmulConfig(**{field: nearest}, **others), field) == nearest
