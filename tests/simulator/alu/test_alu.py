"""The decoder, and the forms that an H100 cannot run. test_hardware.py covers the others."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.simulator.alu.forms_on_a_gpu import in_numpy, inputs, runs_on_hopper
from tiletwin.simulator import alu
from tiletwin.simulator.alu.forms import SYNTAXES, spellings
from tiletwin.simulator.ptx.parser import parse
from tiletwin.simulator.ptx.syntax import Constant, PtxError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

REGISTERS = ".reg .pred p, q; .reg .b8 c; .reg .b16 h, g; .reg .b32 r, s, t; .reg .b64 d, e;"


def function(body):
    text = f".version 8.7 .target sm_100a .entry k() {{ {REGISTERS} .reg .b128 w;\n{body} }}"
    return parse(text).functions["k"]


def run(body, **values):
    """Run straight-line code on one lane, and return the registers."""
    registers = {}

    def read(slot):
        if isinstance(slot.operand, Constant):
            return np.array([alu.constant_bits(slot.operand, slot.type)], slot.dtype)
        name = slot.operand.name
        return registers[name] if name in registers else np.array([values[name]], slot.dtype)

    for operation in map(alu.decode, function(body).body):
        results = operation.run(*map(read, operation.sources))
        results = results if len(operation.results) > 1 else [results]
        for slot, result in zip(operation.results, results, strict=True):
            assert result.dtype == slot.dtype
            registers[getattr(slot.operand, "name", "_")] = result
    return {name: value.item() for name, value in registers.items()}


@pytest.mark.parametrize(
    ("body", "values", "expected"),
    [
        ("mov.b64 d, {r, s};", {"r": 1, "s": 2}, {"d": 2 << 32 | 1}),
        ("mov.b64 {h, _, _, g}, d;", {"d": 0x0004000300020001}, {"h": 1, "g": 4}),
        ("mov.b128 w, {d, e}; mov.b128 {e, d}, w;", {"d": 1, "e": 2}, {"d": 2, "e": 1}),
        ("mov.b32 r, 0fFFC00001; mov.pred p, -1;", {}, {"r": 0xFFC00001, "p": True}),
        ("mov.f32 r, 0d3FF8000000000000; mov.f64 d, 2;", {}, {"r": 0x3FC00000, "d": 1 << 62}),
        ("cvt.s32.s8 r, s;", {"s": 0x1280}, {"r": 0xFFFFFF80}),
        ("cvt.rzi.s8.f32 r, -3.5; cvt.u8.u32 h, r;", {}, {"r": 0xFFFFFFFD, "h": 0xFD}),
        ("setp.lt.and.s32 p|q, -1, 0, !p;", {"p": False}, {"p": True, "q": False}),
        ("add.cc.u32 r, r, 1; addc.u32 s, 7, 0;", {"r": 0xFFFFFFFF}, {"r": 0, "s": 8}),
        ("sub.cc.u32 r, 0, 1; subc.u32 s, 7, 0;", {}, {"r": 0xFFFFFFFF, "s": 6}),
        ("max.abs.f32 r, 1.0, -4.0, 2.0; min.f32 s, 1.0, 2.0, 0.5;", {}, {"r": 0x40800000}),
        ("add.rp.f32.bf16 r, h, 0f00000001;", {"h": 0x3F80}, {"r": 0x3F800001}),
        ("fma.rn.f32.f16 r, h, h, 1.0;", {"h": 0x4000}, {"r": 0x40A00000}),
        ("cvt.rn.satfinite.e2m1x2.f32 c, -100.0, 2.5;", {}, {"c": 0xF4}),
        ("cvt.rn.satfinite.relu.e2m1x2.f32 c, 0f7FC00000, -1.0;", {}, {"c": 0x70}),
        ("cvt.rn.f16x2.e2m1x2 r, c;", {"c": 0xF1}, {"r": 0xC6003800}),
        ("cvt.rn.satfinite.e2m3x2.f32 h, 0fFFC00000, -7.4;", {}, {"h": 0x1F3F}),
        ("cvt.rp.satfinite.ue8m0x2.f32 h, 1.5, 0f7F800000;", {}, {"h": 0x80FE}),
        ("cvt.rz.ue8m0x2.f32 h, 1.5, 0.0;", {}, {"h": 0x7F00}),
        ("cvt.rp.ue8m0x2.f32 h, 0f7F000001, 2.0;", {}, {"h": 0xFF80}),
        ("cvt.rn.bf16x2.ue8m0x2 r, h;", {"h": 0xFF00}, {"r": 0x7FFF0040}),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_worked_case_gives_the_manuals_result(body, values, expected):
    registers = run(body, **values)
    assert {name: registers[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("type", "dtype", "width"),
    [
        ("e2m1x2", ml_dtypes.float4_e2m1fn, 4),
        ("e2m3x2", ml_dtypes.float6_e2m3fn, 8),
        ("e3m2x2", ml_dtypes.float6_e3m2fn, 8),
    ],
)
def test_every_finite_half_goes_to_the_nearest_narrow_value_with_ties_to_even(type, dtype, width):
    halves = np.arange(0x7C00, dtype=np.uint32)
    codes = np.arange(1 << ml_dtypes.finfo(dtype).bits - 1, dtype=np.uint8)
    even_first = np.concatenate([codes[::2], codes[1::2]])
    x = halves.astype(np.uint16).view(np.float16).astype(float)
    nearest = even_first[np.abs(x[:, None] - even_first.view(dtype).astype(float)).argmin(axis=1)]
    converted = alu.lanewise(f"cvt.rn.satfinite.{type}.f16x2")(halves << 16)
    assert np.array_equal(converted >> width, nearest)


@pytest.mark.parametrize("name", ["add.rz", "mul.rn.ftz", "fma.rn"])
def test_packed_float32_is_two_scalar_operations(name):
    sources = inputs()[6, : 3 if name == "fma.rn" else 2].astype(np.uint32)
    packed = alu.lanewise(f"{name}.f32x2")(*sources.view(np.uint64))
    assert np.array_equal(packed.view(np.uint32), alu.lanewise(f"{name}.f32")(*sources))


def test_every_blackwell_form_takes_any_bits_and_returns_its_stated_type():
    names = [name for syntax in SYNTAXES for name in spellings(syntax) if not runs_on_hopper(name)]
    assert all(in_numpy(name).any() for name in names if "b128" not in name)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("add.fast.f32 r, r, r;", "the modifier .fast in add.fast.f32"),
        ("add.sat.u32 r, r, r;", "this combination of modifiers in add.sat.u32"),
        ("add.u32 r, r;", "2 source.s., but has 1 and 1"),
        ("add.u32 r, r, d;", "d is a .b64 register"),
        ("add.u32 7, r, r;", "must be a register"),
        ("add.u32 r, r, [d];", "registers and constants only"),
        ("mov.b32 {h, g, h}, r;", "takes 1 result"),
    ],
)
def test_a_wrong_instruction_is_refused_by_name_and_line(body, message):
    with pytest.raises(PtxError, match=f"line 2: .*{message}"):
        alu.decode(function(body).body[0])


def test_a_float64_fma_rounds_once_whichever_way_it_is_worked_out():
    """Mid-range lanes take a quick path, and the definition works with fractions."""
    rng = np.random.default_rng(0)
    a, b = np.ldexp(rng.integers(-(2**53), 2**53, (2, 3000)) >> rng.integers(0, 52, (2, 3000)), -40)
    c = np.ldexp(-a * b, rng.choice([0, 0, 1, 53, 54, -53, -106], 3000))
    exact = [
        float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in zip(a, b, c, strict=True)
    ]
    result = alu.lanewise("fma.rn.f64")(*(x.view(np.uint64) for x in (a, b, c)))
    assert result.view(np.float64).tolist() == exact
