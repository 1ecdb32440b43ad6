"""Each field of a tensor map in action. What Hopper has also runs on a GPU."""

import ml_dtypes
import numpy as np
import pytest

from tests.simulator.instructions.test_copies import both_sides, counting
from tests.simulator.kernels import clean, run
from tiletwin import hw, simulator
from tiletwin.reference.layouts import MatrixDescriptor

TILE_BYTES = 2048


def load(tensor_map, corner, credit, mode="tile", side=simulator, **options):
    """Return the shared memory that one copy leaves, which was zero before it."""
    kernel = f"""k(MAP x, int* out) {{
      __shared__ alignas(1024) int tile[{TILE_BYTES // 4}];
      __shared__ uint64_t barrier;
      for (int& word : tile) word = 0;
      const uint32_t full = set_up(barrier, 1);
      mbarrier_arrive_expect_tx(full, {credit});
      PTX("cp.async.bulk.tensor.2d.{mode}.shared::cta.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {{{corner}}}], [%2];" :: "r"(shared_address(tile)), "l"(&x), "r"(full));
      mbarrier_wait(full, 0);
      for (int i = 0; i < {TILE_BYTES // 4}; ++i) out[i] = tile[i];
    }}"""
    out = np.zeros(TILE_BYTES, np.uint8)
    clean(kernel, tensor_map, out.view(np.int32), block=1, side=side, **options)
    return out


def storing(instruction, corner="0, 0"):
    return f"""k(MAP x, const int* in, int words) {{
      __shared__ alignas(1024) int tile[{TILE_BYTES // 4}];
      for (int i = 0; i < words; ++i) tile[i] = in[i];
      fence_proxy_async();
      PTX("{instruction}.global.shared::cta.bulk_group [%0, {{{corner}}}], [%1];"
          "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
          :: "l"(&x), "r"(shared_address(tile)));
    }}"""


def store(tensor_map, tile, instruction, corner="0, 0", **options):
    words = tile.reshape(-1).view(np.int32)
    clean(storing(instruction, corner), tensor_map, words, np.int32(words.size), block=1, **options)


@both_sides
@pytest.mark.parametrize(
    ("operation", "dtype"),
    [
        *(("add", dtype) for dtype in ("f4", "f2", ml_dtypes.bfloat16, "i4")),
        *(("min", dtype) for dtype in ("f2", "i4", "i8")),
    ],
)
def test_a_reduction_goes_by_the_arrays_type(side, operation, dtype):
    target, tile = counting(2, 16, dtype=dtype), -counting(2, 16, dtype=dtype)[::-1]
    expected = {"add": np.add, "min": np.minimum}[operation](target, tile)
    instruction = f"cp.reduce.async.bulk.tensor.2d.{operation}"
    store(hw.TensorMap(target, (2, 16)), tile, instruction, side=side)
    assert np.array_equal(target, expected)


@both_sides
@pytest.mark.parametrize(("element", "total"), [("f32", 3), ("tf32", 3), ("f32.ftz", 0)])
def test_only_an_ftz_map_flushes_the_subnormals_of_a_reduction(side, element, total):
    target, tile = np.full((1, 4), 1, np.uint32), np.full(4, 2, np.uint32)
    tensor_map = hw.TensorMap(target, (1, 4), element=element)
    store(tensor_map, tile, "cp.reduce.async.bulk.tensor.2d.add", side=side)
    assert (target == total).all()


@pytest.mark.parametrize(("operation", "dtype"), [("add", "i8"), ("add", "u2"), ("min", "f4")])
def test_a_reduction_that_a_gpu_lacks_for_the_type_is_an_error(operation, dtype):
    args = hw.TensorMap(np.zeros((1, 8), dtype), (1, 8)), np.zeros(16, np.int32), np.int32(16)
    (error,) = run(storing(f"cp.reduce.async.bulk.tensor.2d.{operation}"), *args, block=1).errors
    assert f"cannot {operation}" in error.message


@both_sides
def test_a_tf32_map_rounds_what_it_loads_to_nearest_even(side):
    x = np.array([[0x3F801000, 0x3F803000, 0x00001001, 0x7F7FFFFF, 0xFF800001, 0, 0, 0]], np.uint32)
    tensor_map = hw.TensorMap(x[:, :5], (1, 8), element="tf32", nan_fill=True)
    tile = load(tensor_map, "0, 0", 32, side=side).view(np.uint32)
    assert tile[:6].tolist() == [0x3F800000, 0x3F804000, 0x2000, 0x7F800000, 0x7FFFE000, 0x7FF77FF7]


@both_sides
@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16, "f4", "f8"])
def test_nan_fill_marks_what_is_outside_the_array(side, dtype):
    x = counting(2, 8, dtype=dtype)[:, :5]
    tile = load(hw.TensorMap(x, (3, 8), nan_fill=True), "0, 0", 24 * x.itemsize, side=side)
    expected = np.full((3, 8 * x.itemsize // 2), 0x7FF7, np.uint16).view(dtype)
    expected[:2, :5] = x
    assert tile[: expected.nbytes].tobytes() == expected.tobytes()


@both_sides
def test_an_element_stride_takes_every_nth_row_and_packs_them(side):
    x = counting(9, 4)
    tile = load(hw.TensorMap(x, (11, 4), element_strides=(3, 2)), "0, -1", 64, side=side)
    assert np.array_equal(tile.view(np.int32)[:20].reshape(5, 4), [[0] * 4, *x[2::3], [0] * 4])


@both_sides
def test_a_map_that_was_written_without_the_driver_is_read_like_any_other(side):
    """CuTe DSL stores the words itself. These are a float32 [3, 8] array in boxes of [2, 4]."""
    kernel = """k(uint32_t* map, const float* x, float* out) {
      __shared__ alignas(128) float tile[8];
      __shared__ uint64_t barrier;
      *(const float**)map = x;
      map[2] = 1 << 4 | 7 << 7, map[3] = 32 / 16, map[8] = 7, map[9] = 2;
      map[13] = 3 << 24, map[14] = 1;
      PTX("fence.proxy.tensormap::generic.release.gpu;"
          "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" :: "l"(map));
      const uint32_t full = set_up(barrier, 1);
      mbarrier_arrive_expect_tx(full, sizeof(tile));
      tma_load<false>({*(TensorMap*)map, full}, shared_address(tile), 4, 1);
      mbarrier_wait(full, 0);
      for (int i = 0; i < 8; ++i) out[i] = tile[i];
    }"""
    x, out = counting(3, 8, dtype=np.float32), np.zeros((2, 4), np.float32)
    spare = np.zeros(64, np.uint32)
    map = spare[-spare.ctypes.data % 64 // 4 :][:32]
    clean(kernel, map, x, out, block=1, side=side)
    assert np.array_equal(out, x[1:, 4:])


@pytest.mark.parametrize(
    ("atom", "lines"),  # the chunks of each line, from the PTX manual's tables
    [
        ("32B", ["01234567", "23016745", "45670123", "67452301"]),
        ("64B", ["01234567", "45670123"] * 2),
    ],
)
def test_wide_atoms_stay_together(atom, lines):
    x = np.tile(np.arange(8, dtype=np.uint8).repeat(16), (8, 1))
    tile = load(hw.TensorMap(x, (8, 128), 128, atom=atom), "0, 0", 1024, gpu="b200")
    assert ["".join(map(str, line)) for line in tile[:1024:16].reshape(8, 8)] == lines * 2


def test_the_flip_swaps_the_halves_of_each_chunk_in_every_other_line():
    x = counting(4, 16, dtype=np.int64)
    plain, flipped = (
        load(hw.TensorMap(x, (4, 16), 128, atom=atom), "0, 0", 512, gpu="b200")[:512]
        .view(np.int64)
        .reshape(4, 8, 2)
        for atom in ("32B", "32B_flip_8B")
    )
    assert np.array_equal(flipped[0::2], plain[0::2])
    assert np.array_equal(flipped[1::2], plain[1::2, :, ::-1])


def test_a_descriptor_with_wide_atoms_reads_back_what_tma_wrote():
    x = counting(8, 32)  # [k, m]
    tile = load(hw.TensorMap(x, (8, 32), 128, atom="32B"), "0, 0", 1024, gpu="b200")
    word = 1 << 61 | 1 << 46 | 512 >> 4 << 32
    descriptor = MatrixDescriptor.decode(word, "tcgen05")
    assert descriptor.encode("tcgen05") == word
    assert np.array_equal(tile.view(np.int32)[descriptor.addresses(32, 4, "mn") // 4], x.T)


def test_dense_fp4_counts_values_and_leaves_no_gaps():
    x = counting(2, 48, dtype=np.uint8)[:, :39]
    tile = load(hw.TensorMap(x, (2, 32), element="b4x16"), "32, 0", 64, gpu="b200")
    assert np.array_equal(tile[:64].reshape(2, 32), np.pad(x[:, 16:], [(0, 0), (0, 9)]))


def test_fp6_is_padded_on_the_way_in_and_packed_on_the_way_out():
    codes = np.random.default_rng(0).integers(0, 64, (2, 128), np.uint8)
    rows = [sum(int(code) << 6 * i for i, code in enumerate(row)) for row in codes]
    packed = np.array([list(row.to_bytes(96, "little")) for row in rows], np.uint8)
    spare = np.zeros(2 * 96 + 32, np.uint8)
    x = spare[-spare.ctypes.data % 32 :][: 2 * 96].reshape(2, 96)
    tensor_map = hw.TensorMap(x, (2, 96), element="b6x16_p32")

    store(tensor_map, codes, "cp.async.bulk.tensor.2d", gpu="b200")
    tile = load(tensor_map, "0, 0", 192, gpu="b200")

    assert np.array_equal(x, packed)
    assert np.array_equal(tile[:256].reshape(2, 8, 16)[..., :12].reshape(2, 96), packed)


def test_padded_fp4_cannot_be_stored():
    tensor_map = hw.TensorMap(np.zeros((2, 64), np.uint8), (2, 64), fp4_padded=True)
    args = tensor_map, np.zeros(64, np.int32), np.int32(64)
    (error,) = run(storing("cp.async.bulk.tensor.2d"), *args, block=1, gpu="b200").errors
    assert "can only load" in error.message


def test_gather4_and_scatter4_move_four_rows_as_one_swizzled_tile():
    x, copy = counting(9, 40), np.zeros((6, 32), np.int32)
    tile = load(hw.TensorMap(x, (1, 32), 128), "8, 7, 0, 99, 3", 512, "tile::gather4", gpu="b200")
    rows = np.array([x[7, 8:], x[0, 8:], [0] * 32, x[3, 8:]])
    assert np.array_equal(tile, load(hw.TensorMap(rows.astype("i4"), (4, 32), 128), "0, 0", 512))

    scatter = "cp.async.bulk.tensor.2d.tile::scatter4"
    store(hw.TensorMap(copy, (1, 32), 128), tile[:512], scatter, "0, 5, 1, 2, 6", gpu="b200")
    assert np.array_equal(copy[[5, 1]], rows[:2]) and not copy[[0, 2, 3, 4]].any()


def test_four_scattered_rows_may_be_the_lower_half_of_a_swizzled_tile():
    kernel = storing("cp.async.bulk.tensor.2d.tile::scatter4", "0, 0, 1, 2, 3")
    kernel = kernel.replace("shared_address(tile)", "shared_address(tile + 128)")
    target, tile = np.zeros((4, 32), np.int32), np.arange(256, dtype=np.int32)
    clean(kernel, hw.TensorMap(target, (1, 32), 128), tile, np.int32(256), block=1, gpu="b200")
    assert target[0, 0] == 128 + 16  # row 4 of the tile, so its chunk 0 lies at chunk 4
