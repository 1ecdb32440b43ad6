"""sm_120's mma.sync and Blackwell's byte-wide matrix moves.

The kernels place each element by the PTX manual's formulas, or CuTe's where it has only a figure.
"""

import numpy as np
import pytest

from tests.simulator.kernels import clean, run, verdicts
from tiletwin import reference
from tiletwin.reference import layouts
from tiletwin.reference.base.element_types import E2M1, E4M3, E8M0, as_dtype, bits
from tiletwin.reference.scaling.quantized import pack_nibbles
from tiletwin.testing import assert_same_bits

# A row of A or B is 32 bytes, or 64 for B under a sparse A. `scales` has a word for each lane.
MMA = """k(const int (*a)[8], const int (*b)[B_WORDS], float2 (*c)[4], const int (*scales)[32]) {
  const int group = tid / 4, member = tid % 4;
  float2 &upper = c[group][member], &lower = c[group + 8][member];
  PTX(INSTRUCTION " {%0,%1,%2,%3}, {%4,%5,%6,%7}, " B_REGISTERS ", {%0,%1,%2,%3}" TAIL ";"
      : "+f"(upper.x), "+f"(upper.y), "+f"(lower.x), "+f"(lower.y)
      : "r"(a[group][member]), "r"(a[group + 8][member]),
        "r"(a[group][member + 4]), "r"(a[group + 8][member + 4]),
        "r"(b[group][member]), "r"(b[group][member + 4]),
        "r"(b[group][(member + 8) % B_WORDS]), "r"(b[group][(member + 12) % B_WORDS]),
        "r"(scales[0][tid]), "r"(scales[1][tid]), "r"(0xdddddddd));
}"""


def defines(form, tail="", is_sparse=False):
    return f"""#define INSTRUCTION "mma.sync.aligned.row.col.{form}"
        #define TAIL "{tail}"
        #define B_WORDS {16 if is_sparse else 8}
        #define B_REGISTERS "{{%8,%9{",%10,%11" * is_sparse}}}"
        """


def elements(rng, shape, name):
    return (rng.standard_normal(shape) * 2).astype(as_dtype(name, "the type"))


def in_registers(x, is_packed):
    if is_packed:
        return (bits(x)[:, 0::2] | bits(x)[:, 1::2] << 4).view(np.int32)
    return (bits(x) << 2 * (x.dtype == E2M1)).view(np.int32)


@pytest.mark.parametrize(
    ("a_type", "b_type"), [("e4m3", "e5m2"), ("e3m2", "e2m3"), ("e2m1", "e4m3"), ("e2m3", "e2m1")]
)
def test_fp8_fp6_and_fp4_take_a_byte_each(a_type, b_type):
    rng = np.random.default_rng(0)
    a, b = elements(rng, (16, 32), a_type), elements(rng, (8, 32), b_type)
    c = elements(rng, (16, 8), "float32")
    expected = reference.mma(a, b, c, gpu="rtx5090", instruction="mma", kind="f8f6f4")
    args = in_registers(a, False), in_registers(b, False), c, np.zeros((2, 32), np.int32)
    form = f"m16n8k32.kind::f8f6f4.f32.{a_type}.{b_type}.f32"
    clean(MMA, *args, before=defines(form), gpu="rtx5090")
    assert_same_bits(c, expected)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("kind", "a_type", "count", "scale_type", "byte"),
    [
        ("mxf8f6f4", "e4m3", 1, "ue8m0", 3),
        ("mxf4", "e2m1", 2, "ue8m0", 2),
        ("mxf4nvf4", "e2m1", 4, "ue4m3", 0),
    ],
)
def test_block_scales_come_from_the_selected_lanes_and_bytes(
    kind, a_type, count, scale_type, byte, is_sparse
):
    rng, is_packed = np.random.default_rng(1), count > 1
    k = 64 if is_packed else 32
    a, b = elements(rng, (16, k), a_type), elements(rng, (8, k << is_sparse), "e2m1")
    c = elements(rng, (16, 8), "float32")
    dtype = E4M3 if scale_type == "ue4m3" else E8M0
    words = rng.uniform(0.1, 9, (2, 8, 4, 4)).astype(dtype)  # [operand, group, member, byte]
    scale_a = np.vstack([words[0, :, 2], words[0, :, 3]])[:, byte : byte + count]
    scale_b = words[1, :, 1, byte : byte + count]
    # The metadata 0b1101 keeps the second and the fourth of every four bytes.
    met = b.reshape(8, -1, 2, 1 + is_packed)[:, :, 1].reshape(8, k) if is_sparse else b
    expected = reference.mma(
        a, met, c, gpu="rtx5090", instruction="mma", kind=kind, scale_a=scale_a, scale_b=scale_b
    )

    form = f"m16n8k{k << is_sparse}.kind::{kind}{'.sp::ordered_metadata' * is_sparse}"
    form += f".block_scale.scale_vec::{count}X.f32.{a_type}.e2m1.f32.{scale_type}"
    tail = ", %14, 0" * is_sparse + f", %12, {{{byte}, 1}}, %13, {{{byte}, 1}}"
    args = in_registers(a, is_packed), in_registers(b, is_packed), c, bits(words).view(np.int32)
    clean(MMA, *args, before=defines(form, tail, is_sparse), gpu="rtx5090")

    assert_same_bits(c, expected)


def test_a_tile_of_scaled_instructions_keeps_each_ones_own_scales():
    """Two CTAs each chain three steps into 2 × 2 accumulators, which share A, B and registers."""
    kernel = """k(const int (*a)[3][2][4][32], const int (*b)[2][2][32], const int* scales,
                  float (*d)[2][2][4][32]) {
      float s[2][2][4] = {};
      for (int k = 0; k < 3; ++k) {
        int x[2][4], y[2][2], word = scales[32 * k + tid];
        for (int i = 0; i < 8; ++i) x[i / 4][i % 4] = a[blockIdx.x][k][i / 4][i % 4][tid];
        for (int i = 0; i < 4; ++i) y[i / 2][i % 2] = b[k][i / 2][i % 2][tid];
        for (short m = 0; m < 2; ++m) for (short n = 0; n < 2; ++n)
          PTX("mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0"
              " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3}, %10, {0, %11}, %10, {2, %12};"
              : "+f"(s[m][n][0]), "+f"(s[m][n][1]), "+f"(s[m][n][2]), "+f"(s[m][n][3])
              : "r"(x[m][0]), "r"(x[m][1]), "r"(x[m][2]), "r"(x[m][3]), "r"(y[n][0]), "r"(y[n][1]),
                "r"(word), "h"(m), "h"(n));
      }
      for (int i = 0; i < 16; ++i) d[blockIdx.x][i / 8][i / 4 % 2][i % 4][tid] = s[i / 8][i / 4 % 2][i % 4];
    }"""  # noqa: E501
    rng = np.random.default_rng(4)
    a, b = elements(rng, (2, 3, 2, 16, 64), "e2m1"), elements(rng, (3, 2, 8, 64), "e2m1")
    words = rng.uniform(0.1, 9, (3, 8, 4, 4)).astype(E8M0)  # [step, group, member, byte]
    expected = np.zeros((2, 2, 2, 16, 8), np.float32)
    for cta, k, m, n in np.ndindex(2, 3, 2, 2):
        expected[cta, m, n] = reference.mma(
            *(a[cta, k, m], b[k, n], expected[cta, m, n]),
            **{"gpu": "rtx5090", "instruction": "mma", "kind": "mxf4"},
            scale_a=np.vstack([words[k, :, 2 * m, :2], words[k, :, 2 * m + 1, :2]]),
            scale_b=words[k, :, n, 2:],
        )

    def by_register(values):
        return np.ascontiguousarray(values.view(np.int32).swapaxes(-1, -2))

    x = by_register(pack_nibbles(bits(layouts.mma_a_fragment(64, 4).to_registers(a))))
    y = by_register(pack_nibbles(bits(layouts.mma_b_fragment(64, 4).to_registers(b))))
    d = np.zeros((2, 2, 2, 4, 32), np.float32)
    clean(kernel, x, y, bits(words).view(np.int32), d, grid=2, gpu="rtx5090")
    assert_same_bits(layouts.mma_accumulator_fragment().to_matrix(d.swapaxes(-1, -2)), expected)


def test_a_selector_that_the_manual_leaves_undefined_is_an_error():
    form = "m16n8k64.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0"
    before = defines(form, ", %12, {1, 0}, %13, {0, 0}")
    args = [
        np.zeros(128, np.int32),
        np.zeros(64, np.int32),
        np.zeros(128, "f4"),
        np.zeros(64, "i4"),
    ]
    (error,) = run(MMA, *args, before=before, gpu="rtx5090", assemble=False).errors
    assert "scales of A" in error.message
    with pytest.raises(ValueError, match="does not exist on b200"):
        run(MMA, *args, before=before, gpu="b200")


def move(instruction, rows, registers):
    """Run one ldmatrix or stmatrix between `rows` of 16 bytes and each lane's `registers`."""
    count, loads = registers.shape[1] // 4, instruction.startswith("ld")
    listed = "{" + ",".join(f"%{i}" for i in range(count)) + "}"
    operands = f"{listed}, [%{count}]" if loads else f"[%{count}], {listed}"
    kernel = f"""k(int4* rows, int (*r)[{count}]) {{
      __shared__ int4 tile[32];
      tile[tid] = rows[tid];
      __syncwarp();
      PTX("{instruction} {operands};" : {", ".join(f'"+r"(r[tid][{i}])' for i in range(count))}
          : "r"(shared_address(tile + tid)));
      __syncwarp();
      rows[tid] = tile[tid];
    }}"""
    clean(kernel, rows.view(np.int32), registers.view(np.int32), gpu="rtx5090")


def packed_rows(codes, width):
    rows = [sum(int(code) << width * i for i, code in enumerate(row)) for row in codes]
    padding = -1 << 16 * width & (1 << 128) - 1
    return np.array([list((row | padding).to_bytes(16, "little")) for row in rows], np.uint8)


@pytest.mark.parametrize(
    ("shape", "format", "width"),
    [
        ("m8n16.x4", "b8x16.b4x16_p64", 4),
        ("m8n16.x4", "b8x16.b6x16_p32", 6),
        ("m16n16.x2.trans", "b8", 8),
        ("m16n16.x2.trans", "b8x16.b4x16_p64", 4),
    ],
)
def test_ldmatrix_gives_each_narrow_element_the_low_bits_of_a_byte(shape, format, width):
    codes = np.random.default_rng(2).integers(0, 1 << width, (32, 16), np.uint8)
    registers = np.zeros((32, 16), np.uint8)
    move(f"ldmatrix.sync.aligned.{shape}.shared.{format}", packed_rows(codes, width), registers)
    group, member, register, byte = np.indices((8, 4, 4, 4)).reshape(4, 32, 16)
    if "trans" in shape:
        expected = codes[16 * (register // 2) + 4 * member + byte, group + 8 * (register % 2)]
    else:
        expected = codes[8 * register + group, 4 * member + byte]
    assert np.array_equal(registers, expected)


def test_stmatrix_transposes_an_accumulator_of_bytes():
    rows = np.zeros((32, 16), np.uint8)
    registers = np.random.default_rng(3).integers(0, 256, (32, 16), np.uint8)
    move("stmatrix.sync.aligned.m16n8.x4.trans.shared.b8", rows, registers)
    group, member, register, byte = np.indices((8, 4, 4, 4)).reshape(4, 32, 16)
    assert np.array_equal(
        rows[8 * register + 2 * member + byte % 2, group + 8 * (byte // 2)], registers
    )


CLEARING = """k(int* out, long size) {
  __shared__ alignas(8) int tile[32];
  tile[tid] = 7;
  __syncthreads();
  if (tid == 0) PTX("st.bulk.weak.shared::cta [%0], %1, 0;" :: "r"(shared_address(tile + 2)), "l"(size));
  WAIT;
  out[tid] = tile[tid];
}"""  # noqa: E501


def test_st_bulk_clears_just_its_bytes_as_an_ordinary_store():
    out, options = np.zeros(32, np.int32), {"gpu": "b200", "before": "#define WAIT __syncthreads()"}
    clean(CLEARING, out, np.int64(40), **options)
    assert out.tolist() == [7] * 2 + [0] * 10 + [7] * 20
    assert verdicts(CLEARING, out, np.int64(12), **options) == {("error", "misaligned")}
    assert verdicts(CLEARING, out, np.int64(128), **options) == {("error", "out-of-bounds")}
    options["before"] = "#define WAIT"
    assert "race" in {kind for _, kind in verdicts(CLEARING, out, np.int64(40), **options)}
