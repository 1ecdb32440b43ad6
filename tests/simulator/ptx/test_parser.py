import pickle
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tiletwin.hw.compiler import compile_ptx
from tiletwin.hw.program.source import read_source
from tiletwin.simulator import alu
from tiletwin.simulator.ptx.parser import parse
from tiletwin.simulator.ptx.syntax import (
    Address,
    Constant,
    Label,
    Not,
    Pair,
    PtxError,
    Register,
    Sink,
    Special,
    Symbol,
    Vector,
)

HEADER = ".version 8.7\n.target sm_90a\n.address_size 64\n"
R1, R2, RD1 = Register("%r1", "b32"), Register("%r2", "b32"), Register("%rd1", "b64")
P1 = Register("%p1", "pred")
BODY_LINE = 6

EVERYTHING = (
    HEADER
    + """\
.extern .func (.param .b32 status) vprintf (.param .b64 format, .param .b64 values);
.global .align 4 .u32 counter = 5;
.global .u64 pointers[] = {generic(counter) + 4, 0};
.const .f32 table[2][3] = {{0f3F800000}, {2.5, -1e1}};
.extern .shared .align 1024 .b8 tiles[];
.func (.reg .b32 twice) double_it (.reg .b32 x) { shl.b32 twice, x, 1; ret; }
.visible .entry k(.param .u64 .ptr .global .align 1 out, .param .align 64 .b8 map[128])
.maxntid 128, 1, 1 .explicitcluster .reqnctapercluster 2
{
  .reg .b32 %r<9>; .reg .b64 %rd<3>; .reg .pred %p<2>; .reg .v2 .f32 pair;
  .local .align 8 .b8 depot[16];
  .loc 1 20 3
  .loc 1 9 5, function_name $L__info_string0, inlined_at 1 20 3
  .loc 2 4 1, function_name $L__info_string1 + 2, inlined_at 1 9 5
  mov.u32 %r1, %tid.x;  /* a comment
  over two lines */ setp.lt.and.s32 %p1|%p0, %r1, -(4 * 8), !%p0;
  mov.b64 {%r1, _}, %rd1; cvt.rn.f32.s32 pair.y, %r1;
  { .reg .pred done; WAIT: @!done bra WAIT; }
  targets: .branchtargets FIRST, LAST;
FIRST:
  .pragma "nounroll";
  { .param .b64 a; .param .b32 r; call.uni (r), vprintf, (a, a); }
  call (%r2), double_it, (%r1);
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
      [%r1], [%rd1, {%r1, %r2}], [tiles+-8];
  brx.idx %r1, targets;
LAST:
}
.file 1 "C://kernels/k.cu", 1700000000, 512
.file 2 "/include" "helper.cuh"
.section .debug_str { $L__info_string0: .b8 102,0 }
"""
)


def kernel(body):
    """The body starts on line BODY_LINE."""
    registers = ".reg .b32 %r<9>; .reg .b64 %rd<9>; .reg .pred %p<9>;"
    return f"{HEADER}.entry k(.param .u64 out) {{\n{registers}\n{body}\n}}\n"


def function(body):
    return parse(kernel(body)).functions["k"]


@pytest.mark.parametrize(
    ("text", "operand"),
    [
        ("%tid.x", Special("%tid.x")),
        ("-0x10U", Constant(-16)),
        ("017", Constant(15)),
        ("WARP_SZ", Constant(32)),
        ("(1 << 4) + 7 / -2 * 2 | 1", Constant(11)),
        ("0fBF800000", Constant(-1.0, float32_bits=0xBF800000)),
        ("-0d3FF0000000000000", Constant(-1.0, float64_bits=0xBFF << 52)),
        ("1.5e1", Constant(15.0)),
        ("!%p1", Not(P1)),
        ("%r1|%p1", Pair(R1, P1)),
        ("_|%p1", Pair(Sink(), P1)),
        ("{ %r1 }", Vector((R1,))),
        ("out+8", Symbol("out", 8)),
        ("[ %rd1 + 0 ]", Address(RD1)),
        ("[%r1+-4]", Address(R1, -4)),
        ("[%r1 - 4 + 16]", Address(R1, 12)),
        ("[out+2*4]", Address(Symbol("out"), 8)),
        ("[64]", Address(None, 64)),
        ("[%rd1, {%r1, 0}]", Address(RD1, 0, (R1, Constant(0)))),
    ],
)
def test_each_kind_of_operand_is_read(text, operand):
    assert function(f"op %r2, {text};").body[0].operands == (R2, operand)


def test_modifiers_keep_their_double_colons_and_may_follow_a_space():
    (load,) = function("tcgen05.ld.sync.16x64b.pack::16b .b32 {%r1}, [%r2];").body
    assert (load.opcode, load.modifiers) == (
        "tcgen05",
        ("ld", "sync", "16x64b", "pack::16b", "b32"),
    )


def test_each_block_has_its_own_registers_and_labels():
    k = function(2 * "{ .reg.pred p; @p bra DONE; not.pred p, %p1; DONE: }\n")
    first, second = k.body[0], k.body[2]
    assert first.guard != second.guard
    assert [k.labels[branch.operands[0].name] for branch in (first, second)] == [2, 4]
    assert k.body[1].operands[1] == k.body[3].operands[1] == P1


def test_an_inner_register_hides_an_outer_one_only_inside_its_block():
    inner, outer = function("{ .reg .b16 %r1; neg.s16 %r1, %r1; } neg.s32 %r1, %r1;").body
    assert (inner.operands[0].type, outer.operands[0]) == ("b16", R1)


def test_a_huge_range_of_registers_costs_nothing():
    k = function(".reg .b32 %x<4000000000>; mov.b32 %x3999999999, 0;")
    assert list(k.registers) == ["%x3999999999"]


def test_initialisers_are_flattened_with_short_rows_filled():
    variables = parse(EVERYTHING).variables
    assert [x.value for x in variables["table"].initial] == [1, 0, 0, 2.5, -10]
    assert variables["table"].size == 24
    assert variables["pointers"].initial == (Symbol("counter", 4, generic=True), Constant(0))
    assert (variables["tiles"].extern, variables["tiles"].size) == (True, 0)


def test_a_pointee_alignment_is_not_the_parameters():
    parameters = parse(EVERYTHING).functions["k"].parameters
    assert [(p.size, p.align) for p in parameters] == [(8, 8), (128, 64)]


def test_a_location_chains_out_to_the_kernels_own_line():
    module = parse(EVERYTHING)
    inner = module.functions["k"].body[0].location
    assert [inner.line, inner.inlined_at.line, inner.inlined_at.inlined_at.line] == [4, 9, 20]
    assert module.files == {1: "C://kernels/k.cu", 2: "/include/helper.cuh"}


def test_calls_directives_and_jump_tables_are_read():
    module = parse(EVERYTHING)
    k = module.functions["k"]
    assert k.body[-3].operands == (Vector((R2,)), Symbol("double_it"), Vector((R1,)))
    assert k.body[-1].operands[1] == Label("targets")
    assert k.branch_targets == {"targets": ("FIRST", "LAST")}
    assert k.directives == {
        "maxntid": (128, 1, 1),
        "explicitcluster": (),
        "reqnctapercluster": (2,),
    }
    assert [f.defined for f in module.functions.values()] == [False, True, True]


def test_windows_line_ends_a_byte_order_mark_and_accents_change_nothing():
    saved = "\ufeff" + EVERYTHING.replace("\n", " // größe 数\u2028 {\r\n")
    assert parse(saved) == parse(EVERYTHING)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("mov.b32 %r1, 1\nmov.b32 %r2, 2;", "expected `;` after '1'"),
        ("mov.b32 %r9, 1;", "'%r9' is not declared"),
        ("bra NOWHERE;", "'NOWHERE' is not declared"),
        ("{ INNER: } bra INNER;", "'INNER' is not declared"),
        ("A: A:", "defined twice"),
        (".reg .b32 a, a;", "declared twice"),
        ("@%r1 ret;", "used as a predicate"),
        ("mov.b32 %r1, 1 / 0;", "divides by zero"),
        ("mov.b32 %r1, 0f12;", "expected an operand"),
        ("mov.b32 %r1, " + "9" * 5000 + ";", "expected an operand"),
        ("mov.b32 %r1, " + "(" * 5000 + ";", "nested too deeply"),
        ("{" * 100, "nested 64 deep"),
        (".shared .b8 x[1 << 40];", "must have between"),
        (".shared .align 3 .b8 x[4];", "power of two"),
        (".frob 1;", "no directive"),
    ],
    ids=lambda text: text[:24],
)
def test_malformed_ptx_is_refused_with_its_line(body, message):
    with pytest.raises(PtxError, match=re.escape(message)) as caught:
        parse(kernel(body))
    assert caught.value.line == BODY_LINE
    assert str(pickle.loads(pickle.dumps(caught.value))).startswith(f"PTX line {BODY_LINE}: ")


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a", "sm_120a"])
def test_what_nvrtc_emits_for_the_maths_library_is_parsed_and_decoded(arch):
    source = """
        extern "C" __global__ void k(float* x, double* y, long long* n) {
          x[0] = sinf(x[1]) + powf(x[2], x[3]) / erff(x[4]) + __logf(x[5]) + fmodf(x[6], x[7]);
          y[0] = exp(y[1]) / cos(y[2]) + rsqrt(y[3]) + (n[0] / n[1]);
          printf("%f\\n", x[0]);
        }"""
    module = parse(compile_ptx(read_source(source), arch))
    body = [instruction for f in module.functions.values() for instruction in f.body]
    decoded = [alu.decode(instruction) for instruction in body if instruction.opcode in alu.OPCODES]
    assert (module.target, len(decoded) > 200) == (arch, True)


def mutated(text, rng):
    pieces = re.findall(r"[\w%$]+|\s+|.", text)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(pieces))
        stray = rng.choice(['"', "/*", "\0", "é", "٣", "-1", "1e999", "9" * 30, "<", "0", ".5"])
        pieces[at : at + rng.choice([0, 1, 1, 1, 9])] = rng.choice(
            [[], [rng.choice(pieces)], [stray]]
        )
    return "".join(pieces[: rng.randrange(len(pieces))] if rng.random() < 0.1 else pieces)


@examples(20)
@given(st.integers(min_value=0))
def test_damaged_ptx_ends_only_in_our_own_error(seed):
    rng = random.Random(seed)
    for _ in range(100):
        text = mutated(EVERYTHING, rng)
        try:
            for f in parse(text).functions.values():
                alu.as_assembled(f, 90)
                for instruction in f.body:
                    if instruction.opcode in alu.OPCODES:
                        alu.decode(instruction)
        except PtxError as error:
            assert 1 <= error.line <= text.count("\n") + 1
