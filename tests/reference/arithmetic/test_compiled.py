"""The compiled twin against the definition, and the promises that only the twin can break."""

import subprocess
import sys
import threading
import tracemalloc

import ml_dtypes
import numba
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.budget import examples
from tiletwin import reference
from tiletwin.reference import Quantized, matmul
from tiletwin.reference.arithmetic import sums
from tiletwin.reference.arithmetic.compiled import blocks
from tiletwin.reference.arithmetic.definition import Factors
from tiletwin.reference.base.element_types import E8M0, FLOAT32, narrow
from tiletwin.reference.base.progress import Tally
from tiletwin.testing import FAMILIES, assert_same_bits, hostile, hostile_quantized, strategies

# gpu, instruction, kind, a, b, promotion interval
FORMS = [
    ("v100", "mma", None, "f16", "f16", None),
    ("a100", "mma", None, "bf16", "bf16", None),
    ("a100", "mma", None, "tf32", "tf32", None),
    ("l40s", "mma", None, "e4m3", "e5m2", 128),
    ("h100", "mma", None, "e5m2", "e4m3", None),
    ("h100", "mma", None, "e4m3", "e4m3", 128),
    ("h100", "wgmma", None, "bf16", "bf16", None),
    ("h100", "wgmma", None, "f16", "f16", None),
    ("h100", "wgmma", None, "tf32", "tf32", None),
    ("h100", "wgmma", None, "e5m2", "e5m2", None),
    ("h100", "wgmma", None, "e4m3", "e4m3", 128),
    ("h100", "wgmma", None, "fp8_1x128", "fp8_1x128", 128),
    ("b200", "tcgen05", None, "e4m3", "e4m3", None),
    ("b200", "tcgen05", "f8f6f4", "e2m3", "e2m1", None),
    ("b200", "tcgen05", "mxf8f6f4", "mxfp8_e5m2", "mxfp8", None),
    ("b200", "tcgen05", "mxf8f6f4", "mxfp4", "mxfp6_e3m2", None),
    ("b200", "tcgen05", "mxf4", "mxfp4", "mxfp4", None),
    ("b200", "tcgen05", "mxf4nvf4", "nvfp4", "nvfp4", None),
]
every_form = pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(map(str, form)))


def compare(form, a, b, c=None):
    gpu, instruction, kind, _, _, interval = form
    a, b = (
        Factors(x.elements(), x.block_scales(), x.block_format.block)
        if isinstance(x, reference.Quantized)
        else Factors(x)
        for x in (a, b)
    )
    types = a.elements.dtype, b.elements.dtype
    arithmetic = reference.find_arithmetic(gpu, instruction, *types, kind=kind)
    if not all(sums.twin_can_hold(arithmetic, x) for x in (a, b)):
        return False
    c = np.zeros((len(a.elements), len(b.elements)), FLOAT32) if c is None else c
    twin, definition = (
        narrow(implementation(arithmetic, a, b, c.copy(), interval, Tally(0)), FLOAT32)
        for implementation in (blocks.sum_compiled, sums.sum_by_definition)
    )
    assert_same_bits(twin, definition)
    return True


def pair(form, shape, family):
    m, n, k = shape
    return [
        (hostile_quantized if "fp" in kind else hostile)((rows, k), kind, family, seed)
        for seed, (rows, kind) in enumerate([(m, form[3]), (n, form[4])])
    ]


@every_form
@examples(12)
@given(data=st.data())
def test_the_twin_equals_the_definition(form, data):
    shapes = strategies.shapes((32, 32, 64), stages=2, tiles=1)
    assume(compare(form, *data.draw(strategies.operand_pairs(shapes, form[3], form[4]))))


@every_form
def test_the_twin_equals_the_definition_on_every_family(form):
    compared = [compare(form, *pair(form, (34, 3, 150), family)) for family in FAMILIES]
    assert all(compared[:-1])  # "bits" may hold scales that the twin leaves to the definition


@pytest.mark.parametrize("form", [form for form in FORMS if not form[5]], ids=str)
@pytest.mark.parametrize("of_c", ["bits", "subnormal", "zeros", "wide"])
def test_the_twin_carries_on_from_any_accumulator(form, of_c):
    for family in ("zeros", "tiny", "subnormal", "huge"):
        assert compare(form, *pair(form, (40, 3, 3), family), hostile((40, 3), FLOAT32, of_c))


@every_form
def test_blocks_and_threads_change_no_bit(form, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    for name, value in [
        ("_DEPTH", 128),
        ("_COLUMNS", 64),
        ("_COLUMNS_PER_PACK", 32),
        ("_ROWS", (9, 9)),
    ]:
        monkeypatch.setattr(blocks, name, value)
    monkeypatch.setattr(blocks, "_WORTH_A_THREAD", 1)
    assert compare(form, *pair(form, (67, 70, 270), "wide"))


@pytest.mark.parametrize("form", [FORMS[6], FORMS[7], FORMS[12]], ids=str)
def test_sums_that_would_wrap_an_int32_are_exact(form):
    """One step leaves c just under 2, and each row of the next has one more largest product."""
    depth = 32 if form[3] == "e4m3" else 16
    top = 2 - float(ml_dtypes.finfo(hostile((), form[3]).dtype).eps)
    a = np.hstack([np.eye(1, depth).repeat(depth, 0), np.tri(depth)]) * top
    b = np.hstack([np.eye(1, depth), np.full((1, depth), top)])
    dtype = hostile((), form[3]).dtype
    for sign in (1, -1):
        for row in a:
            assert compare(form, row[None].astype(dtype), (sign * b).astype(dtype))


def test_every_exponent_is_exact_on_both_sides_of_the_quick_range():
    a, b = pair(FORMS[6], (300, 2, 48), "normal")
    a = np.ldexp(a.astype(float), np.arange(-150, 150)[:, None] // 2).astype(a.dtype)
    for shift in (-75, -45, 55):
        assert compare(FORMS[6], a, np.ldexp(b.astype(float), shift).astype(b.dtype))


@pytest.mark.parametrize("form", [FORMS[6], FORMS[8], FORMS[9]], ids=str)
def test_read_only_misaligned_and_strided_operands_are_read_in_place(form):
    a, b = pair(form, (5, 40, 70), "wide")
    misaligned = np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)
    assert compare(form, misaligned, np.asfortranarray(b)[::-2, ::-1])
    assert compare(form, np.broadcast_to(a[0], a.shape), b)


def test_a_scaled_element_beyond_float32_still_gives_a_finite_sum(monkeypatch):
    monkeypatch.setattr(sums, "_WORTH_COMPILING", 0)
    x = np.full((1, 32), 448, ml_dtypes.float8_e4m3fn)
    scale_a, scale_b = (np.full((1, 1), 2.0**exponent, E8M0) for exponent in (120, -120))
    a, b = (Quantized(format="mxfp8", data=x, scales=scale) for scale in (scale_a, scale_b))
    result = matmul(a, b, transpose_b=True, out_dtype="float32", gpu="b200")
    assert result.item() == 32 * 448**2


@pytest.mark.usefixtures("either_implementation")
def test_progress_rises_to_one_in_the_calling_thread():
    calls = []
    a, b = hostile((900, 64), "float16"), hostile((64, 70), "float16")
    reference.matmul(a, b, progress=lambda done: calls.append((done, threading.current_thread())))
    fractions, threads = zip(*calls, strict=True)
    assert len(fractions) > 3 and list(fractions) == sorted(set(fractions)) and fractions[-1] == 1
    assert set(threads) == {threading.current_thread()}


def test_an_interrupt_drops_the_remaining_tasks_and_leaves_no_thread(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    started, real = [], blocks._accumulate_rows
    monkeypatch.setattr(blocks, "_accumulate_rows", lambda *a: started.append(1) or real(*a))

    def interrupt(done):
        raise KeyboardInterrupt

    before, a = threading.active_count(), np.ones((8192, 1024), np.float16)
    with pytest.raises(KeyboardInterrupt):
        reference.matmul(a, a[:512], transpose_b=True, progress=interrupt)
    assert len(started) < 8192 // 128 // 2
    assert threading.active_count() == before


SPLIT = {"num_k_partitions": 4, "num_warp_k_partitions": 8, "block_tile_shape": (32, 32, 32)}


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        *(
            (shape, {})
            for shape in [(512, 512, 512), (1, 1, 2**19), (2**17, 1, 2), (2, 2048, 1024)]
        ),
        ((512, 512, 2), {"config": reference.MatmulConfig(a_type="float16", **SPLIT)}),
        ((1024, 512, 2), {"epilogue": reference.Epilogue(scale=2, relu=True)}),
    ],
)
def test_peak_memory_is_within_four_times_the_arrays_as_float32(shape, options, monkeypatch):
    monkeypatch.setattr(sums, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    m, n, k = shape
    a, b = np.ones((m, k), np.float16), np.ones((k, n), np.float16)
    reference.matmul(a[:1, :1], b[:1, :1])
    tracemalloc.start()
    reference.matmul(a, b, **options)
    peak = tracemalloc.get_traced_memory()[1] + a.nbytes + b.nbytes
    tracemalloc.stop()
    assert peak <= 4 * 4 * (m * k + k * n + m * n)


def test_a_small_first_call_does_not_import_numba():
    code = (
        "import sys, numpy; sys.modules['numba'] = None; from tiletwin import reference; "
        "x = numpy.ones((256, 256), 'float16'); assert (reference.matmul(x, x) == 256).all()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
