import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, find, given, settings
from hypothesis import strategies as st

from tests.budget import examples
from tiletwin import reference
from tiletwin.reference.arithmetic.table import ELEMENT_TYPES
from tiletwin.reference.scaling.formats import FORMATS
from tiletwin.testing import FAMILIES, assert_same_bits, hostile, hostile_quantized, strategies

ONE = np.ones((1, 1), np.float32)
PHASES = (Phase.generate, Phase.shrink)
SEARCH = settings(phases=PHASES, max_examples=2000, derandomize=True, database=None)


@pytest.mark.parametrize("dtype", ELEMENT_TYPES, ids=str)
def test_every_family_is_seeded_varied_and_finite_unless_it_says_so(dtype):
    for family in FAMILIES:
        x = hostile((16, 16), dtype, family, seed=3)
        assert_same_bits(x, hostile((16, 16), dtype, family, seed=3))
        assert x.tobytes() != hostile((16, 16), dtype, family, seed=4).tobytes()
        assert family in ("special", "bits") or np.isfinite(x).all()
        assert hostile((0, 3), dtype, family).shape == (0, 3)


@pytest.mark.parametrize(
    ("family", "reached"),
    [
        ("tiny", lambda d: (d != 0) & (np.abs(d) < 2.0**-126)),
        ("huge", np.isinf),
        ("special", lambda d: ~np.isfinite(d)),
    ],
)
def test_a_family_reaches_its_corner_in_some_outputs_but_not_all(family, reached):
    a, b = (hostile((32, 32), "bfloat16", family, seed) for seed in (0, 1))
    assert 0 < reached(reference.matmul(a, b, out_dtype="float32")).mean() < 1


@pytest.mark.parametrize("format", FORMATS)
def test_hostile_quantized_tensors_are_finite_unless_the_family_says_so(format):
    for family in FAMILIES:
        values = hostile_quantized((3, 37), format, family).dequantize()
        assert values.shape == (3, 37)
        assert family in ("special", "bits") or np.isfinite(values).all()


def test_shapes_shrink_to_the_least_that_fails():
    shapes = strategies.shapes((64, 32, 16), stages=3)
    assert find(shapes, lambda shape: True, settings=SEARCH) == (1, 1, 1)
    assert find(shapes, lambda shape: shape[0] > 64, settings=SEARCH) == (65, 1, 1)


def test_a_quarter_of_depths_lie_within_one_of_a_tile_edge_and_both_sides_of_the_ring_are_met():
    depths = []

    @settings(SEARCH, max_examples=400)
    @given(strategies.shapes((128, 128, 64), stages=4))
    def collect(shape):
        depths.append(shape[2])

    collect()
    assert np.isin(np.array(depths) % 64, (63, 0, 1)).mean() > 0.25
    assert {255, 256, 257, 513} <= set(depths)


@given(strategies.shapes(multiple_of=(1, 8, 48), least=0))
def test_shapes_keep_to_their_multiples(shape):
    assert (shape[1] % 8, shape[2] % 48) == (0, 0)


def test_operands_shrink_to_small_integers():
    pairs = strategies.operand_pairs(strategies.shapes((4, 4, 4)))
    a, b = find(pairs, lambda pair: pair[0].shape[1] > 4, settings=SEARCH)
    assert a.shape == b.shape == (1, 5)
    assert set(a.astype(float).flat) <= set(range(-3, 4))


@given(strategies.quantized((3, 40)))
def test_quantized_operands_have_the_shape_asked_for(q):
    assert q.dequantize().shape == (3, 40)


@pytest.mark.parametrize("swiglu", [False, True])
@pytest.mark.parametrize(
    ("gpu", "instruction", "a", "b"),
    [
        ("h100", "wgmma", "bfloat16", "mxfp4"),
        ("h100", "wgmma", "e4m3", "e5m2"),
        ("h100", "wgmma", "fp8_1x128", "fp8_128x128"),
        ("h100", "mma", "float32", None),
        ("l40s", "mma", "e4m3", None),
        ("b200", "tcgen05", "nvfp4", None),
        ("b200", "tcgen05", "float16", None),
    ],
)
@examples(8)
@given(data=st.data())
def test_drawn_configs_are_accepted(gpu, instruction, a, b, swiglu, data):
    config = data.draw(strategies.configs(a, b, gpu=gpu, instruction=instruction, swiglu=swiglu))
    pairs = strategies.operand_pairs((3, 4, 5), a, b, transpose_b=config.transpose_b)
    left, right = data.draw(pairs)
    if swiglu:
        result = reference.swiglu(left, right, config=config, order="gate_up", gpu=gpu)
    else:
        result = reference.matmul(left, right, config, gpu=gpu)
    assert (result.shape, result.dtype) == ((3, 2 if swiglu else 4), config.c_type)


@given(strategies.configs(num_k_partitions=2, k_group_size=1, c_type="float16"))
def test_a_keyword_pins_a_field_of_the_config(config):
    assert (config.num_k_partitions, config.c_type, config.uses_wgmma) == (2, np.float16, True)


@pytest.mark.parametrize(
    "pins",
    [
        {"mma_shape": (64, 128, 16)},
        {"mma_shape": (16, 8, 16)},
        {"block_tile_shape": (128, 128, 64)},
        {"num_consumer": 3},
        {"gpu": "a100", "block_tile_shape": (16, 32, 128)},
        {"gpu": "a100", "warp_tile_shape": (64, 32, 64)},
    ],
    ids=str,
)
def test_the_other_fields_follow_a_pinned_tile_so_that_the_default_health_checks_pass(pins):
    @settings(max_examples=12, suppress_health_check=[HealthCheck.too_slow])
    @given(strategies.configs(**pins))
    def check(config):
        assert all(getattr(config, name) == pins[name] for name in pins.keys() - {"gpu"})

    check()


@pytest.mark.parametrize("b", ["float16", "NVFP4", "fp8_128x128"])
@examples(4)
@given(data=st.data())
def test_an_operand_that_is_left_out_pairs_with_the_other(b, data):
    pair = data.draw(strategies.operand_pairs((2, 3, 4), b=b, families="normal"))
    assert reference.matmul(*pair, transpose_b=True).shape == (2, 3)


@examples(4)
@given(st.data())
def test_a_shape_may_be_a_strategy(data):
    shapes = st.tuples(st.just(3), strategies.extents(8))
    for arrays in (strategies.operands(shapes), strategies.quantized(shapes)):
        assert data.draw(arrays).shape[0] == 3


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: hostile((2,), "float16", "mean"), "family is 'mean'"),
        (lambda: hostile((2,), "float64"), "dtype is float64"),
        (lambda: strategies.operands((2,), families=["normal", "mean"]), "family is 'mean'"),
        (lambda: strategies.shapes((128, 128)), "tile is .* three integers"),
        (lambda: strategies.shapes(stages=0), "stages is 0"),
        (lambda: strategies.configs(stages=3), "no field 'stages'"),
        (lambda: strategies.configs(num_pipeline_stages=1), "nearest valid value is 2"),
        (lambda: assert_same_bits(ONE, ONE, (ONE, ONE), rtol=0.1), "rtol is not.*no tolerance"),
        (lambda: strategies.extents(0), "1 or more"),
        (lambda: strategies.configs(gpu="a100", instruction="wgmma"), "with mma"),
        (lambda: strategies.configs("float16", "bfloat16"), "one type"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    with pytest.raises(reference.TiletwinError, match=words):
        call()
