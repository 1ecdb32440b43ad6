"""The forms of tcgen05 that neither our kernel nor Triton's uses."""

import numpy as np
import pytest

from tests.simulator.instructions.blackwell.snippets import cells_after, run_snippet, shared_tiles
from tiletwin import hw
from tiletwin.reference.base.element_types import E2M1, E4M3, E8M0, FLOAT16, FLOAT32
from tiletwin.reference.kernels.blackwell.descriptors import INT8, INT32, InstructionDescriptor
from tiletwin.simulator.ptx.syntax import PtxError

NUMBERED = np.arange(128)[:, None].astype(np.uint32) * 100 + np.arange(32, dtype=np.uint32)
WAIT = "tcgen05.wait::ld.sync.aligned;"


def registers(count):
    return "{" + ", ".join(f"%r{i}" for i in range(count)) + "}"


@pytest.mark.parametrize(
    ("form", "after", "thread_5_gets"),
    [
        ("16x64b.x4", "", [900, 902, 904, 906]),
        ("16x128b.x2", "", [101, 901, 105, 905]),
        ("16x256b.x1", "", [102, 103, 902, 903]),
        ("16x32bx2.x4", ", 8", [500, 501, 502, 503]),
        ("32x32b.x4.pack::16b", "", [500 + 2 * j | 501 + 2 * j << 16 for j in range(4)]),
    ],
)
def test_each_shape_of_load_gives_a_thread_its_cells(form, after, thread_5_gets):
    body = f"""tcgen05.ld.sync.aligned.{form}.b32 {registers(4)}, [%mine]{after}; {WAIT}
               tcgen05.st.sync.aligned.32x32b.x4.b32 [%mine+16], {registers(4)};"""
    assert cells_after(body, NUMBERED)[5, 16:20].tolist() == thread_5_gets


def test_an_unpacking_store_spreads_a_register_over_two_cells():
    body = """mov.b32 %r0, 0x00070009;
              tcgen05.st.sync.aligned.32x32b.x1.unpack::16b.b32 [%mine+2], {%r0};"""
    assert cells_after(body, NUMBERED)[70, 1:5].tolist() == [7001, 9, 7, 7004]


@pytest.mark.parametrize(
    ("shape", "columns", "rows_of_lanes_0_32_64_96"),
    [
        ("128x256b", 8, [0, 32, 64, 96]),
        ("128x128b", 4, [0, 32, 64, 96]),
        ("64x128b.warpx2::02_13", 4, [0, 32, 0, 32]),
        ("64x128b.warpx2::01_23", 4, [0, 0, 32, 32]),
        ("32x128b.warpx4", 4, [0, 0, 0, 0]),
    ],
)
def test_each_shape_of_copy_sends_rows_to_their_lanes(shape, columns, rows_of_lanes_0_32_64_96):
    source = np.ascontiguousarray(NUMBERED[:, 1:9])
    cells = cells_after(
        f"@%first tcgen05.cp.cta_group::1.{shape} [%tmem], %a;", shared=shared_tiles(source)
    )
    assert np.array_equal(cells[::32, :columns], source[rows_of_lanes_0_32_64_96, :columns])
    assert not cells[:, columns:].any()


def test_a_widening_copy_gives_each_fp4_value_a_byte():
    packed = np.full((128, 32), 0x71, np.uint8)
    body = "@%first tcgen05.cp.cta_group::1.128x128b.b8x16.b4x16_p64 [%tmem], %a;"
    assert cells_after(body, shared=shared_tiles(packed))[3, 0] == 0x1C041C04


def small_integers(rows, dtype):
    return np.random.default_rng(rows).integers(-3, 4, (rows, 32 // dtype.itemsize)).astype(dtype)


MASK = "mov.b32 %r0, 0; mov.b32 %r1, 2;"


def mma(kind="f16", dtype=FLOAT16, operands="1", a="%a", qualifiers="", **fields):
    fields = {"kind": kind, "m": 128, "n": 8, "a_type": dtype, "b_type": dtype} | fields
    word = InstructionDescriptor(**fields).encode()
    opcode = f"tcgen05.mma.cta_group::1.kind::{kind}{qualifiers}"
    return f"@%first {opcode} [%tmem], {a}, %b, {word}, {operands};"


A, B = small_integers(128, FLOAT16), small_integers(8, FLOAT16)
PRODUCT = A.astype(FLOAT32) @ B.astype(FLOAT32).T
EIGHTS = np.full((128, 32), 8, FLOAT32).view(np.uint32)


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        (mma(), PRODUCT + 8),
        (mma(operands="0"), PRODUCT),
        (mma(operands="1, 2"), PRODUCT + 2),
        (mma(negate_b=True), 8 - PRODUCT),
        (
            MASK + mma(operands="{%r0, %r1, %r0, %r0}, 1"),
            np.where(np.arange(128)[:, None] == 33, 0, PRODUCT) + 8,
        ),
    ],
    ids=["adds", "overwrites", "scales the old D", "negates", "skips a lane"],
)
def test_an_mmas_operands_choose_what_happens_to_d(instruction, expected):
    cells = cells_after(instruction, EIGHTS, shared_tiles(A, B))
    assert np.array_equal(cells[:, :8].view(FLOAT32), expected)


def test_an_mn_major_tf32_operand_needs_the_swizzle_with_wide_atoms():
    a, b = small_integers(128, FLOAT32), small_integers(32, FLOAT32)
    shared, (k, n) = shared_tiles(a), np.indices((8, 32))
    shared[1].view(FLOAT32)[32 * k + (n ^ k % 4 * 8)] = b.T  # a line for each k, in atoms of 8
    product = mma("tf32", FLOAT32, "0", n=32, b_is_mn_major=True)
    mode_1 = f"and.b64 %b, %b, 0x3fff; or.b64 %b, %b, {1 << 61 | 1 << 46 | 512 // 16 << 32};"
    assert np.array_equal(cells_after(mode_1 + product, shared=shared).view(FLOAT32), a @ b.T)
    (error,) = run_snippet(product, shared=shared)[0].errors
    assert "swizzle mode 1" in error.fix


def test_a_float16_d_takes_the_low_half_of_each_cell():
    cells = cells_after(mma(d_type=FLOAT16, operands="0"), EIGHTS, shared_tiles(A, B))
    assert np.array_equal(cells[:, :8].astype(np.uint16).view(FLOAT16), PRODUCT)


def test_an_m_of_64_may_use_the_upper_half_of_each_quarter():
    body = mma(m=64, operands="0").replace("[%tmem]", f"[%tmem+{16 << 16}]")
    quarters = cells_after(body, EIGHTS, shared_tiles(A, B)).view(FLOAT32).reshape(4, 2, 16, 32)
    assert np.array_equal(quarters[:, 1, :, :8].reshape(64, 8), PRODUCT[:64])
    assert (quarters[:, 0] == 8).all()


@pytest.mark.parametrize("saturate", [False, True])
def test_integer_sums_wrap_or_saturate(saturate):
    a, b, most = small_integers(128, INT8), small_integers(8, INT8), 2**31 - 1
    body = mma("i8", INT8, d_type=INT32, saturate=saturate)
    cells = cells_after(body, np.full((128, 32), most, np.uint32), shared_tiles(a, b))
    exact = a.astype(np.int64) @ b.T + most
    assert np.array_equal(cells[:, :8], np.minimum(exact, most) if saturate else exact % 2**32)


def test_each_quarter_reads_its_own_copy_of_the_scales_of_b():
    a, b = small_integers(128, E4M3), small_integers(8, E4M3)
    cells = np.full((128, 32), 127 << 8, np.uint32)
    cells[64:96, 20] = 128 << 8
    ids = {"scale_type": E8M0, "a_scale_id": 1, "b_scale_id": 1}
    body = mma("mxf8f6f4", E4M3, "[%tmem+16], [%tmem+20], 0", qualifiers=".block_scale", **ids)
    expected = a.astype(FLOAT32) @ b.astype(FLOAT32).T
    expected[64:96] *= 2
    assert np.array_equal(
        cells_after(body, cells, shared_tiles(a, b))[:, :8].view(FLOAT32), expected
    )


ALLOCATE = "@%warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], {};"
FREE = "@%warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %tmem, 32;"
LOAD = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r0}}, [{}];"
USE = "tcgen05.st.sync.aligned.32x32b.x1.b32 [%mine+20], {%r0};"
NVFP4 = {"qualifiers": ".block_scale.block32", "scale_type": E4M3}


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("mov.b32 %r0, 48;" + ALLOCATE.format("%r0"), "tensor-memory", "a power of two"),
        (ALLOCATE.format(64), "tensor-memory", "requests may not grow"),
        (ALLOCATE.format(32), "tensor-memory", "without freeing these 32 columns"),
        (ALLOCATE.format(32) * 16, "deadlock", "already holds 512 of the 512"),
        (ALLOCATE.format(32).replace("%warp0", "%first"), "divergence", "needs all 32"),
        (
            "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" + ALLOCATE.format(32),
            "tensor-memory",
            "given up its permit",
        ),
        (FREE.replace("32;", "64;"), "tensor-memory", "holds 32 at 0x0"),
        (FREE, "out-of-bounds", "holds none"),
        (LOAD.format("%mine+32"), "out-of-bounds", "columns 32 to 32"),
        (LOAD.format("%thread"), "divergence", "different addresses"),
        (LOAD.format(f"%mine+{8 << 16}"), "misaligned", "moves 32 lanes from lane"),
        (mma() + LOAD.format("%mine") + WAIT + USE, "race", "column 0 of tensor memory"),
        (mma(m=256), "descriptor", "M must be 64 or 128"),
        (mma(a="0"), "descriptor", "looks like a wgmma descriptor"),
        (mma("mxf4nvf4", E2M1, "[%tmem], [%tmem], 0", **NVFP4), "descriptor", "ue4m3 scales"),
    ],
)
def test_a_broken_rule_is_an_error_that_names_it(body, kind, words):
    run, _ = run_snippet(body)
    assert [error for error in run.errors if error.kind == kind and words in error.message], str(
        run
    )


def test_a_kernel_that_mixes_cta_groups_is_refused():
    with pytest.raises(hw.CompileError, match="cta_group::2"):
        run_snippet(ALLOCATE.format(32).replace("::1", "::2"))


def test_adding_to_a_d_that_nothing_wrote_is_an_error():
    run, _ = run_snippet(mma(), edit=("tcgen05.st.sync", "// tcgen05.st.sync"))
    assert (run.errors[0].kind, run.errors[0].where.text) == ("uninitialized", mma())


def test_a_store_that_nobody_waits_for_races_with_the_mma():
    run, _ = run_snippet(mma(), edit=("tcgen05.wait::st.sync.aligned;", ""))
    assert "tcgen05.wait::st" in run.errors[0].fix


def test_a_warp_that_names_another_quarter_gets_its_own_and_a_warning():
    body = LOAD.format("%tmem") + WAIT + "tcgen05.st.sync.aligned.32x32b.x1.b32 [%mine+1], {%r0};"
    run, cells = run_snippet(body, NUMBERED)
    assert np.array_equal(cells[:, 1], NUMBERED[:, 0])
    assert [f.severity for f in run.findings if f.kind == "tensor-memory"] == ["warning"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (mma().replace("mma.", "mma.sp."), "sparse"),
        (mma().replace("mma.", "mma.ws."), "weight-stationary"),
        (mma(qualifiers=".ashift"), "shifting"),
        ("tcgen05.shift.cta_group::1.down [%tmem];", r"tcgen05\.shift"),
        ("tcgen05.cp.cta_group::1.4x256b [%tmem], %a;", "4x256b"),
        (LOAD.format("%mine").replace("x1", "x2"), "has 1 registers, but needs 2"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(body, words):
    with pytest.raises(PtxError, match=words):
        run_snippet(body)


def test_tcgen05_is_refused_on_a_gpu_that_lacks_it():
    with pytest.raises(ValueError, match="sm_100"):
        run_snippet("", gpu="h100")
