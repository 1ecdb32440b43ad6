"""The simulator rounds where the machine code does. Each kernel here also runs on a GPU."""

import numpy as np
import pytest

from tiletwin import hw, simulator
from tiletwin.reference.arithmetic import sfu
from tiletwin.reference.base.ieee import fma
from tiletwin.testing import assert_same_bits

both_sides = pytest.mark.parametrize(
    "side", [pytest.param(simulator, id="simulator"), pytest.param(hw, marks=pytest.mark.hopper)]
)
A, B, C, E = INPUTS = np.random.default_rng(0).uniform(1, 3, (4, 32)).astype(np.float32)
THIRD = np.float32(1 / 3)
BRANCH = "@p bra L; st.global.f32 [io], e; L:"


def launch(body, side=simulator, target="sm_90", **options):
    """Run statements that leave their result in d, and return it with what the launch returns."""
    ptx = f""".version 8.0
        .target {target}
        .address_size 64
        .visible .entry k(.param .u64 data, .param .f32 third) {{
        .reg .b32 a, b, c, e, d, x, y, t; .reg .b64 io; .reg .pred p;
        ld.param.u64 io, [data]; mov.u32 t, %tid.x; mad.wide.u32 io, t, 4, io;
        {" ".join(f"ld.global.f32 {x}, [io + {128 * i}];" for i, x in enumerate("abce"))}
        setp.gt.u32 p, t, 5;
        {body}
        st.global.f32 [io + 128], d; }}"""
    data = INPUTS.copy()
    outcome = side.launch(ptx, "k", grid=1, block=32, args=[data, THIRD], **options)
    return data[1], outcome


@both_sides
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("mul.f32 x, a, b; sub.f32 d, c, x;", fma(-A, B, C)),
        ("mul.f32 x, a, b; neg.f32 x, x; mov.f32 a, e; sub.f32 d, x, c;", fma(-A, B, -C)),
        ("mul.f32 a, a, b; add.f32 d, a, c;", fma(A, B, C)),
        ("mul.rn.f32 x, a, b; add.f32 d, x, c;", A * B + C),
        ("mul.f32 x, a, b; add.ftz.f32 d, x, c;", A * B + C),
        ("mul.f32 x, a, b; add.f32 d, x, c; st.global.f32 [io], x;", A * B + C),
        ("mul.f32 x, a, b; add.f32 d, x, c; shfl.sync.idx.b32 y, x, 0, 31, -1;", fma(A, B, C)),
        # Of two products, the first is fused, unless the second has fewer readers.
        ("mul.f32 x, a, b; mul.f32 y, c, e; sub.f32 d, x, y;", fma(A, B, -(C * E))),
        (
            "mul.f32 x, a, b; mul.f32 y, c, e; add.f32 d, x, y; add.f32 x, x, e;"
            "st.global.f32 [io], x;",
            fma(C, E, A * B),
        ),
        # Only a product with a constant or a parameter is fused across basic blocks.
        (f"mul.f32 x, a, b; {BRANCH} add.f32 d, x, c;", A * B + C),
        ("mul.f32 x, a, b; @p st.global.f32 [io], e; add.f32 d, x, c;", A * B + C),
        (f"mul.f32 x, a, b; mov.pred p, 1; {BRANCH} add.f32 d, x, c;", fma(A, B, C)),
        (f"ld.param.f32 y, [third]; mul.f32 x, a, y; {BRANCH} add.f32 d, x, c;", fma(A, THIRD, C)),
        (
            "mul.f32 x, a, b; setp.gt.f32 p, a, a; @!p st.f32 [io], e; add.f32 d, x, c;",
            fma(A, B, C),
        ),
        # x - 2x is -x, even where x is zero.
        ("sub.f32 a, a, a; mul.f32 x, a, 2.0; sub.f32 d, a, x;", np.full(32, -0.0, "f4")),
        # A quotient is a product, and a constant's reciprocal or logarithm is exact.
        ("div.full.f32 x, a, b; add.f32 d, x, c;", fma(A, sfu.rcp(B), C)),
        ("div.full.f32 d, a, 13.0;", A * np.float32(1 / 13)),
        ("mov.b32 t, 3; cvt.rn.f32.s32 x, t; lg2.approx.f32 d, x;", np.full(32, np.log2(3), "f4")),
        # A product that is doubled at once does not overflow or underflow on the way.
        (
            "mul.rn.f32 a, a, 1e-41; mul.f32 x, a, b; mul.f32 d, x, 8.0;",
            A * np.float32(1e-41) * 8 * B,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_assembler_decides_the_roundings(side, body, expected):
    result, outcome = launch(body, side)
    assert_same_bits(result, expected)
    assert side is hw or not [x for x in outcome.findings if x.kind == "unspecified"]


def test_a_debug_build_fuses_nothing():
    result, _ = launch("mul.f32 x, a, b; sub.f32 d, c, x;", target="sm_90, debug", assemble=False)
    assert_same_bits(result, C - A * B)


@pytest.mark.parametrize("addend", ["mov.f32 y, b", "mul.f32 y, b, 0.3"])
def test_a_product_that_goes_round_a_loop_gets_a_note(addend):
    _, run = launch(
        f"{addend}; mov.f32 d, a; L: add.f32 x, d, y; mul.f32 d, x, c;"
        "shr.u32 t, t, 1; setp.ne.u32 p, t, 0; @p bra L;"
    )
    (note,) = run.findings
    assert note.kind == "unspecified" and "unrolls" in note.message


def test_a_function_that_is_called_is_fused_too():
    kernel = """__noinline__ float less(float a, float b, float c) {
      asm("{.reg .f32 p; mul.f32 p, %1, %2; sub.f32 %0, %0, p;}" : "+f"(c) : "f"(a), "f"(b));
      return c;
    }
    extern "C" __global__ void k(float* x) { x += threadIdx.x; *x = less(*x, x[32], x[64]); }"""
    data = INPUTS.copy()
    simulator.launch(kernel, "k", grid=1, block=32, args=[data])
    assert_same_bits(data[0], fma(-A, B, C))


def test_packed_float32_is_fused_even_where_it_names_its_rounding():
    kernel = """extern "C" __global__ void k(long long* x) {
      x += threadIdx.x;
      asm("{.reg .b64 p; mul.rn.f32x2 p, %0, %1; sub.rn.f32x2 %0, %2, p;}"
          : "+l"(x[0]) : "l"(x[16]), "l"(x[32]));
    }"""
    data = INPUTS.copy()
    simulator.launch(kernel, "k", grid=1, block=16, args=[data.view(np.int64)], gpu="b200")
    assert_same_bits(data[0], fma(-A, B, C))


@pytest.mark.peers
@pytest.mark.parametrize(
    ("arch", "first"), [("sm_80", 740), ("sm_90a", 0), ("sm_100a", 5000), ("sm_120a", 9000)]
)
def test_the_rule_fuses_the_adds_that_ptxas_does(arch, first, tmp_path):
    from tests.simulator.alu.assembler import machine_code

    ptx = machine_code.random_module(range(first, first + 60), arch)
    adds, wrong = machine_code.disagreements(ptx, arch, tmp_path)
    assert adds > 150 and wrong == []
