"""The layout and ring models against probe kernels, on the simulator and on a real Hopper."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tiletwin import hw, simulator
from tiletwin.hw.program.launches import TensorMap
from tiletwin.reference import layouts
from tiletwin.reference.base.element_types import as_dtype
from tiletwin.reference.layouts import Layout
from tiletwin.reference.layouts.rings import Action, Ring
from tiletwin.reference.layouts.swizzle import SWIZZLES

PROBES = Path(__file__).parent
IMAGE_BYTES = 18432

generators = st.integers(0, 2**32).map(np.random.default_rng)
swizzles = st.sampled_from(SWIZZLES)
starts = st.sampled_from(range(0, 1024, 128))  # all but the first are off a swizzle's period


@pytest.fixture(scope="module", params=["simulator", pytest.param("hw", marks=pytest.mark.hopper)])
def probe(request):
    """Launch one CTA of a probe. Plain integers are passed as int32."""

    def launch(kernel, entry, threads, *args, allowed=()):
        args = [np.int32(x) if isinstance(x, int) else x for x in args]
        shape = {"grid": (1, 1, 1), "block": (threads, 1, 1), "shared_bytes": IMAGE_BYTES + 8}
        path = PROBES / kernel
        if request.param == "hw":
            hw.launch(path, entry, args=args, **shape)
        else:
            run = simulator.launch(path, entry, args=args, **shape)
            errors = [f for f in run.findings if f.severity == "error" and f.kind not in allowed]
            assert list(map(str, errors)) == []

    return launch


def random_bytes(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def small_integers(rng, shape, dtype):
    """Values whose products and sums are exact in any tensor core, so only placement matters."""
    return rng.integers(-4, 5, shape).astype(np.float32).astype(dtype)


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32).T


def four_registers(fragment, matrix):
    registers = fragment.to_registers(matrix).view(np.uint32)
    return np.pad(registers, [(0, 0), (0, 4 - registers.shape[1])])


def with_tile(image, layout, tile, start):
    result = image.copy()
    result[start : start + layout.nbytes] = layout.to_bytes(tile, start)
    return result


def ragged_matrix(rng, rows, columns, dtype):
    """A view whose rows start on 16 bytes but may end anywhere, with other data after them."""
    return random_bytes(rng, rows, 256).view(dtype)[:, :columns]


@pytest.mark.parametrize("swizzle", SWIZZLES)
@examples(8)
@given(rng=generators, dtype=st.sampled_from(["u1", "f2", "f4"]), start=starts, data=st.data())
def test_tma_leaves_the_bytes_that_the_layout_predicts(probe, swizzle, rng, dtype, start, data):
    per_chunk = 16 // np.dtype(dtype).itemsize
    rows, columns, box_rows = (data.draw(st.integers(1, limit)) for limit in (40, 64, 32))
    box = (box_rows, (swizzle // 16 or data.draw(st.integers(1, 5))) * per_chunk)
    corner = (
        data.draw(st.integers(-3, rows - 1)),
        data.draw(st.integers(-1, columns // per_chunk)) * per_chunk,
    )
    matrix = ragged_matrix(rng, rows, columns, dtype)
    layout = Layout.row_major(*box, itemsize=matrix.itemsize, swizzle=swizzle)
    image = random_bytes(rng, 5120)
    expected = with_tile(image, layout, layouts.cut_tile(matrix, corner, box), start)

    tensor_map = TensorMap(matrix, box, swizzle)
    probe("tma.cu", "tma", 128, tensor_map, *corner, start, layout.nbytes, image, image.size)

    np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize(
    ("swizzle", "row_bytes"), [(w, n) for w in SWIZZLES for n in range(16, w + 1, 16)]
)
def test_tma_gives_a_row_of_any_width_the_whole_width_of_its_swizzle(probe, swizzle, row_bytes):
    matrix = np.random.default_rng(0).integers(1, 256, (11, 128), np.uint8)
    image, box = np.zeros(2048, np.uint8), (11, row_bytes)
    layout = Layout.row_major(11, swizzle, itemsize=1, swizzle=swizzle)
    expected = with_tile(
        image, layout, layouts.cut_tile(matrix[:, :row_bytes], (0, 0), (11, swizzle)), 0
    )

    probe(
        "tma.cu", "tma", 128, TensorMap(matrix, box, swizzle), 0, 0, 0, 11 * row_bytes, image, 2048
    )

    np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize("instruction", ["ldmatrix", "stmatrix"])
@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
@examples(2)
@given(rng=generators)
def test_matrix_moves_pair_rows_with_the_fragment(probe, instruction, trans, count, rng):
    image, registers = random_bytes(rng, 64, 16).view("u2"), random_bytes(rng, 32, 16).view("u2")
    before = image.copy(), registers.copy()
    rows = rng.permutation(64)[:32].astype(np.uint32)

    entry = f"{instruction}_x{count}{'_trans' * trans}"
    probe("fragments.cu", entry, 32, image, image.nbytes, 16 * rows, registers)

    source, source_before = (image, before[0]) if "ld" in instruction else (registers, before[1])
    matrix = layouts.ldmatrix_fragment(count, trans).to_matrix(registers[:, : 2 * count])
    np.testing.assert_array_equal(source, source_before)
    np.testing.assert_array_equal(matrix, image[rows[: 8 * count]])


@pytest.mark.parametrize(
    "form",
    ["bf16_k16", "bf16_k8", "f16_k16", "f16_k8", "tf32_k8", "tf32_k4", "e4m3_k32", "e5m2_k32"],
)
@examples(2)
@given(rng=generators)
def test_mma_sync_multiplies_its_fragments(probe, form, rng):
    name, depth = form.split("_k")
    dtype, k = as_dtype(name, "type"), int(depth)
    a, b = small_integers(rng, (16, k), dtype), small_integers(rng, (8, k), dtype)
    c = small_integers(rng, (16, 8), np.float32)
    accumulator = layouts.mma_accumulator_fragment()
    sums = accumulator.to_registers(c)

    a_registers = four_registers(layouts.mma_a_fragment(k, 8 * dtype.itemsize), a)
    b_registers = four_registers(layouts.mma_b_fragment(k, 8 * dtype.itemsize), b)
    probe("fragments.cu", f"mma_{form}", 32, a_registers, b_registers, sums)

    np.testing.assert_array_equal(accumulator.to_matrix(sums), product(a, b) + c)


def check_wgmma(probe, form, rng, swizzle, place):
    """`place(image, layout, tile, major, start, k)` stores a tile and describes it from `k` on."""
    name, a_major, b_major = form.split("_")
    dtype = as_dtype(name, "type")
    step = 32 // dtype.itemsize
    image, operands, descriptors = random_bytes(rng, IMAGE_BYTES), [], []
    for major, start in [(a_major.replace("registers", "k"), 0), (b_major, 9216)]:
        layout = layouts.operand_tile(64, 4 * step, dtype.itemsize, major, swizzle)
        tile = small_integers(rng, layout.sizes, dtype)
        image, descriptor = place(image, layout, tile, major, start, 3 * step)
        operands.append(tile[:, -step:])
        descriptors.append(np.uint64(descriptor.encode()))
    c = small_integers(rng, (64, 64), np.float32)
    accumulator = layouts.wgmma_accumulator_fragment(64)
    sums = accumulator.to_registers(c)

    a_registers = four_registers(layouts.wgmma_a_fragment(8 * dtype.itemsize), operands[0])
    probe("wgmma.cu", form, 128, image, image.size, *descriptors, a_registers, sums)

    np.testing.assert_array_equal(accumulator.to_matrix(sums), product(*operands) + c)


@pytest.mark.parametrize(
    "form",
    ["bf16_k_mn", "bf16_mn_k"]
    + [f"{name}_{a}_k" for name in ("bf16", "tf32", "e4m3") for a in ("k", "registers")],
)
@pytest.mark.parametrize("swizzle", SWIZZLES)
@examples(2)
@given(rng=generators, offset=starts)
def test_wgmma_reads_the_tile_that_its_descriptor_was_made_for(probe, form, swizzle, rng, offset):
    def place(image, layout, tile, major, start, k):
        descriptor = layouts.descriptor_for(layout, major, start=start + offset, k=k)
        return with_tile(image, layout, tile, start + offset), descriptor

    check_wgmma(probe, form, rng, swizzle, place)


@examples(8)
@given(rng=generators, swizzle=swizzles, offset=starts)
def test_a_base_offset_restarts_the_swizzle_at_the_tile(probe, rng, swizzle, offset):
    def place(image, layout, tile, major, start, k):
        image[start + offset :][: layout.nbytes] = layout.to_bytes(tile)
        descriptor = layouts.descriptor_for(layout, major, start=start + offset, k=k)
        return image, replace(descriptor, base_offset=offset // 128)

    check_wgmma(probe, "bf16_k_k", rng, swizzle, place)


def parities(barriers):
    return sum(barrier.phase % 2 << stage for stage, barrier in enumerate(barriers))


@examples(8)
@given(
    ring=st.builds(
        Ring,
        stages=st.integers(1, 5),
        expected_bytes=st.sampled_from([16, 1024]),
        full_arrivals=st.integers(1, 2),
        empty_arrivals=st.integers(1, 4),
    ),
    steps=st.integers(1, 12),
)
def test_barriers_pass_through_the_phases_of_the_ring_model(probe, ring, steps):
    events = list(ring.events(steps))
    actions = np.int32([get_args(Action).index(event.action) for event in events])
    notes = np.zeros((len(events), 5), np.uint32)

    counts = (ring.stages, ring.expected_bytes, ring.full_arrivals, ring.empty_arrivals)
    script = (np.zeros(1024, np.uint8), actions, len(events), notes)
    # The probe keeps asking about phases that it has seen end, which in a real ring is a fault.
    probe("ring.cu", "ring", 1, *counts, *script, allowed=["phase"])

    expected = [[e.stage, e.parity, True, parities(e.full), parities(e.empty)] for e in events]
    assert notes.tolist() == expected
