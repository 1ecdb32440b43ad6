"""Each picture draws the numbers that it was given. test_timeline.py has the timeline's tests."""

import io
import re
from html import unescape
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from matplotlib.colors import to_hex
from PIL import Image

from tiletwin import pictures, reference, simulator
from tiletwin.pictures.canvas import ORANGE, PALE
from tiletwin.reference import layouts
from tiletwin.reference.layouts import Layout

TOY = reference.KernelConfig(kernel_rows=2, kernel_cols=4, simd_size=4)
NVFP4 = reference.BlockScaledMatmulConfig(scaling_kind="nvfp4", mma_shape=(128, 128), cta_group=1)
X = np.random.default_rng(0).standard_normal((4, 64), np.float32)


def tile(swizzle=0):
    return Layout.row_major(8, 64, itemsize=2, swizzle=swizzle)


def grid(axes):
    """Return the labels in rows, by where they are drawn."""
    rows = {}
    for text in sorted(axes.texts, key=lambda text: text.get_position()[::-1]):
        rows.setdefault(text.get_position()[1], []).append(text.get_text())
    return list(rows.values())


def numbers(axes):
    return np.array(grid(axes), int)


def colour(patch):
    return to_hex(patch.get_facecolor()).upper()


def key(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_every_picture_is_documented():
    page = (Path(__file__).parents[3] / "docs/pictures.md").read_text(encoding="utf-8")
    documented = re.findall(r"^\| `(\w+)\(", page, re.MULTILINE)
    assert sorted(["Picture", *documented]) == sorted(pictures.__all__)


# ---- Bits


def test_a_floats_bits_are_split_into_its_fields():
    (axes,) = pictures.float_bits(ml_dtypes.float8_e4m3fn(-1.625)).axes
    assert grid(axes) == [[*"10111101", "-1.625"]]
    assert [colour(box) == ORANGE for box in axes.patches] == [False] + [True] * 4 + [False] * 3


def test_a_steps_dropped_bits_are_those_below_the_adder():
    a = np.array([2**-24 + 2**-26 + 2**-28], ml_dtypes.bfloat16)
    step, *_ = reference.explain_mma(a, np.ones_like(a), 1.0, gpu="h100", instruction="wgmma")
    (axes,) = pictures.tensor_core_step(step).axes
    dropped = [box.get_center()[0] for box in axes.patches if colour(box) == ORANGE]
    assert dropped == [-26, -27, -28]


def test_a_mismatch_map_keeps_a_lone_wrong_element_of_a_large_matrix():
    expected = np.ones((1024, 1024), np.float32)
    actual = expected.copy()
    actual[513, 7] = 1 + 3 * 2**-23
    axes = pictures.mismatch(actual, expected).axes[0]
    drawn = axes.images[0].get_array().filled(0)
    assert (np.argwhere(drawn).tolist(), drawn.max()) == ([[128, 1]], 3)
    assert axes.lines[0].get_xydata().tolist() == [[7, 513]]


# ---- Tiles


def test_a_column_is_in_one_group_of_banks_until_it_is_swizzled():
    for axes, groups in zip(pictures.banks(tile(), tile(128)).axes, (1, 8), strict=True):
        assert {len(set(column)) for column in zip(*grid(axes), strict=True)} == {groups}
        assert len(np.unique(axes.images[0].get_array()[:, 0], axis=0)) == groups


def test_narrow_chunks_are_labelled_by_their_first_bank():
    *_, last = pictures.banks(tile(), tile(64), tile(128)).axes
    assert (numbers(last) == 4 * (np.arange(8) ^ np.arange(8)[:, None])).all()


def test_a_fragment_names_each_elements_lane_and_outlines_one():
    (axes,) = pictures.fragment(layouts.mma_accumulator_fragment(), thread=5).axes
    row, column = np.indices((16, 8))
    assert (numbers(axes) == 4 * (row % 8) + column // 2).all()
    assert [tuple(box.get_center()) for box in axes.patches] == [(2, 1), (3, 1), (2, 9), (3, 9)]


def test_a_wide_fragment_is_cut_and_says_so():
    (axes,) = pictures.fragment(layouts.wgmma_accumulator_fragment(256), thread=127).axes
    assert (numbers(axes).shape, len(axes.patches)) == ((64, 32), 16)
    assert axes.get_xlabel() == "column (the first 32 of 256)"


# ---- Memory and pipelines


def spans(axes, unit=1):
    """Return where each stage starts and ends. The first patch is the room that there is."""
    return [tuple(unit * box.get_bbox().intervalx) for box in axes.patches]


def test_a_memory_map_is_to_scale_in_both_memories():
    shared, tensor = pictures.memory_map(NVFP4).axes
    assert spans(shared, 1024) == [
        (0, 232448),
        *(
            (buffer.stage_offset(stage), buffer.stage_offset(stage) + buffer.stage_bytes)
            for buffer in reference.BlockScaledSmem(NVFP4).core
            for stage in range(buffer.stages)
        ),
    ]
    scales = [(column, column + 16) for column in range(256, 416, 16)]
    assert spans(tensor) == [(0, 512), (0, 128), (128, 256), *scales]
    assert colour(shared.patches[-1]) == colour(tensor.patches[-1])


def test_a_buffer_that_reuses_bytes_goes_on_a_row_of_its_own():
    (axes,) = pictures.memory_map(reference.MatmulConfig(), gpu="a100").axes
    assert {box.get_y() for box in axes.patches} == {0, 1}
    assert key(axes)[-1].endswith("reusing the above")


def test_a_plan_too_large_for_the_gpu_is_drawn_with_the_limit():
    config = reference.MatmulConfig(num_pipeline_stages=8)
    assert "the limit" in key(pictures.memory_map(config, gpu="l40s").axes[0])
    assert "the limit" not in key(pictures.memory_map(config, gpu="h100").axes[0])


def test_a_schedule_has_a_load_and_a_multiply_for_each_step():
    ring = reference.Ring(stages=2).schedule(3, load_latency=3, compute_time=1)
    (axes,) = pictures.schedule(ring).axes
    assert spans(axes) == [(0, 3), (3, 4), (0, 3), (4, 5), (4, 7), (7, 8)]
    assert grid(axes) == [["0", "2"], ["1"], ["0", "1", "2"]]


# ---- Scales


def test_scale_blocks_shows_the_elements_and_each_blocks_scale():
    q = reference.quantize(X, "mxfp4")
    elements, scales, *_ = pictures.scale_blocks(q).axes
    assert (elements.images[0].get_array() == abs(q.elements().astype(float))).all()
    assert np.allclose(np.array(grid(scales), float), q.block_scales().astype(float), rtol=0.01)


def test_a_line_of_the_atom_holds_rows_32_apart():
    stored = grid(pictures.scale_atom().axes[1])
    assert stored == [[f"row {row}" for row in range(line, 128, 32)] for line in range(32)]


def test_quantization_error_is_the_relative_norm_in_percent():
    versions = {format: reference.quantize(X, format) for format in ("mxfp8", "mxfp4")}
    whole, _ = pictures.quantization_error(X, versions).axes
    errors = [np.linalg.norm(q.dequantize() - X) / np.linalg.norm(X) for q in versions.values()]
    assert np.allclose([bar.get_width() / 100 for bar in whole.patches], errors)


# ---- Orders


def test_packing_numbers_each_panel_straight_through_and_pads_the_last():
    given, packed = pictures.packed_b(2, 6, config=TOY).axes
    assert numbers(given).tolist() == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]
    assert numbers(packed).tolist() == [[0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]]
    is_padding = [to_hex(cell).upper() == PALE for cell in packed.images[0].get_array()[0]]
    assert is_padding == [False] * 6 + [True] * 2


def test_the_loop_order_finishes_a_packed_tile_before_the_next():
    steps = reference.TiledMatmul(X[:, :4], X[:, :16], config=TOY, tile_n_k=(8, 2)).steps()
    first, second = pictures.loop_order(steps).axes
    assert numbers(first).tolist() == [[0, 2], [1, 3]] == (numbers(second) - 4).tolist()
    assert len({colour(box) for box in [*first.patches, *second.patches]}) == 4


def test_a_tile_order_counts_the_strips_that_are_read_together():
    by_column = [(row, column) for column in range(2) for row in range(3)]
    (axes,) = pictures.tile_order({"down": by_column}, in_flight=3).axes
    assert numbers(axes).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert axes.get_title().endswith("3 of A and 1 of B")


# ---- Speeds


def test_bars_are_as_long_as_their_values_and_the_peer_stands_apart():
    (axes,) = pictures.bars({"one": 1.5, "two": 300, "peer": 400}, unit="x", peer="peer").axes
    assert [bar.get_width() for bar in axes.patches] == [1.5, 300, 400]
    one, two, peer = map(colour, axes.patches)
    assert one == two != peer


def test_a_roofline_bends_at_the_ridge_and_places_each_call():
    picture = pictures.roofline({"call": (4e12, 1e12, 1)}, peak_flops=100e12, bandwidth=2e12)
    roof, call = picture.axes[0].lines
    assert (roof.get_xydata()[1].tolist(), call.get_xydata().tolist()) == ([50, 100], [[4, 4]])
    assert "50% of the roof" in call.get_label()


# ---- Bad input


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: pictures.float_bits(0.1), "not a numpy float"),
        (lambda: pictures.mismatch(X, X.T), "one shape and type"),
        (lambda: pictures.banks(), "there are 0 layouts"),
        (lambda: pictures.banks(X), "must be a Layout"),
        (lambda: pictures.banks(Layout.row_major(2, 2, 2)), "two axes"),
        (lambda: pictures.fragment(layouts.mma_accumulator_fragment(), thread=32), "0 to 31"),
        (lambda: pictures.memory_map(reference.BlockScaledSmem(NVFP4)), "pass its `config`"),
        (lambda: pictures.schedule(reference.Ring(stages=2)), "must be a Schedule"),
        (lambda: pictures.timeline([]), "must be a Run"),
        (lambda: pictures.scale_blocks(X), "must be a Quantized"),
        (lambda: pictures.packed_b(100, 100, config=TOY), "room for 1 to 16"),
        (lambda: pictures.tile_order({"gap": [(0, 0), (1, 1)]}, in_flight=1), "each tile"),
        (lambda: pictures.tile_order([(0, 0)], in_flight=1), "must be a dict"),
        (lambda: pictures.bars({"a": np.nan}, unit="x"), "positive and finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_drawn_is_refused_with_the_reason(draw, message):
    with pytest.raises(reference.TiletwinError, match=message):
        draw()


# ---- In Jupyter


def table(shown):
    rows = re.findall(r"<tr>(.*?)</tr>", shown._repr_html_())
    return [[unescape(cell) for cell in re.findall(r"<t[hd]>(.*?)</t[hd]>", row)] for row in rows]


def test_a_picture_shows_itself_as_a_png_whatever_its_labels_hold():
    picture = pictures.bars({r"$\nonsense$": 1, "_private": 2}, unit="$")
    image = Image.open(io.BytesIO(picture._repr_png_()))
    assert (image.format, image.size) == ("PNG", picture.canvas.get_width_height())


def test_a_plan_shows_its_buffers_and_its_tensor_memory():
    rows = table(reference.BlockScaledSmem(NVFP4))
    assert ["b", "81920", "5", "16384", "128"] in rows
    assert ["sfb", "336", "5", "16"] in rows


def test_a_layout_shows_its_addresses_and_a_fragment_its_threads():
    assert table(tile(128))[2][:3] == ["1", "144", "146"]
    assert table(layouts.mma_accumulator_fragment())[2] == ["1", *"44556677"]
    assert Layout.row_major(2, 2, 2)._repr_html_() is None


def test_a_quantized_tensor_shows_its_parts():
    _, data, scales, tensor_scale = table(reference.quantize(X, "nvfp4", tensor_scale=0.5))
    assert data[:3] == ["data", "float4_e2m1fn", "(4, 32)"]
    assert scales[:3] == ["scales", "float8_e4m3fn", "(4, 4)"]
    assert tensor_scale[-1] == "0.5 multiplies"


def test_a_run_shows_its_findings_as_text():
    kernel = 'extern "C" __global__ void k(int* x) { if (threadIdx.x<2) x[threadIdx.x] = 1; }'
    run = simulator.launch(kernel, "k", grid=1, block=32, args=[np.zeros(1, np.int32)])
    assert run.errors
    assert str(run) in unescape(run._repr_html_())
    assert "threadIdx.x&lt;2" in run._repr_html_()
