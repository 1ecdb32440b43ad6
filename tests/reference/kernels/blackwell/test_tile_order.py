import itertools

from hypothesis import given
from hypothesis import strategies as st

from tests.cases.blackwell_tile_order import remap_cluster, tile_of
from tiletwin.reference.kernels.blackwell import BlockScaledMatmulConfig

SIZES = st.integers(1, 19)


@given(SIZES, SIZES, st.sampled_from([0, 1, 2, 4, 8]), st.sampled_from(["along_m", "along_n"]))
def test_every_order_visits_each_tile_once(down, across, width, raster):
    grid = list(itertools.product(range(down), range(across)))
    assert sorted(remap_cluster(at, (down, across), width, raster) for at in grid) == grid


def test_odd_strips_are_walked_upwards():
    walk = [remap_cluster((m, n), (2, 4), 2, "along_m") for n in range(4) for m in range(2)]
    assert walk == [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2), (1, 3), (0, 2), (0, 3)]


def test_a_cta_keeps_its_place_in_the_cluster():
    config = BlockScaledMatmulConfig(cluster_shape=(2, 2, 1), raster_order="along_n")
    assert config.grid_dim(400, 700) == (4, 6, 1)
    assert tile_of(config, (1, 3), (4, 6, 1)) == (3, 1)
