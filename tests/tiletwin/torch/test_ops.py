"""Our calls under autograd and torch.compile."""

import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest

from tiletwin import hw, reference, simulator
from tiletwin.reference import Epilogue, Quantized

peers = pytest.mark.peers
ENDS = [2, 2, 5]  # of six rows, so one group is empty and one row is in none


def by_group(a, b, bias=0):
    rows = [
        a[i] @ b[group] + (bias + 0 * b[:, 0])[group] for i, group in enumerate([0, 0, 2, 2, 2])
    ]
    return sys.modules["torch"].stack([*rows, 0 * rows[0]])


# Each is the shapes of the arguments, our call, and the same in torch.
PRODUCTS = {
    "plain": ([(2, 3, 8), (8, 5)], lambda s, a, b: s.matmul(a, b), lambda a, b: a @ b),
    "transposed": (
        [(8,), (5, 8)],
        lambda s, a, b: s.matmul(a, b, transpose_b=True, batch_invariant=False),
        lambda a, b: a @ b.T,
    ),
    "broadcast": (
        [(2, 1, 3, 8), (4, 8, 5), (4, 5)],
        lambda s, a, b, c: s.matmul(a, b, epilogue=Epilogue(bias=c, scale=2)),
        lambda a, b, c: a @ b * 2 + c[:, None],
    ),
    "vector": (
        [(8,), (4, 5, 8), (4, 5)],
        lambda s, a, b, c: s.matmul(a, b, transpose_b=True, epilogue=Epilogue(bias=c)),
        lambda a, b, c: a @ b.mT + c,
    ),
    "relu": (
        [(3, 8), (8, 5), (1,)],
        lambda s, a, b, c: s.matmul(a, b, epilogue=Epilogue(scale=c, relu=True)),
        lambda a, b, c: (a @ b * c).relu(),
    ),
    "epilogue": (
        [(3, 8), (8, 5), (3, 1), (5,), (3, 5)],
        lambda s, a, b, c, d, e: s.matmul(
            a, b, epilogue=Epilogue(scale=c, bias=d, relu=True, residual=e)
        ),
        lambda a, b, c, d, e: (a @ b * c + d).relu() + e,
    ),
    "grouped": (
        [(6, 8), (3, 8, 5), (3, 5)],
        lambda s, a, b, c: s.grouped_matmul(a, b, ENDS, epilogue=Epilogue(bias=c)),
        by_group,
    ),
}


def integers(torch, shapes, dtype="float32"):
    """Small integers, whose products and sums are exact in every order."""
    dtype = getattr(torch, dtype)
    return [torch.randint(-2, 3, shape).to(dtype).requires_grad_() for shape in shapes]


def results(torch, function, inputs):
    y = function(*inputs)
    weights = (torch.arange(y.numel()) % 5 - 2).reshape(y.shape).to(y)
    return [y, *torch.autograd.grad(y, inputs, weights)]


def assert_equal(torch, actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def compiled(torch, function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


@peers
@pytest.mark.parametrize("name", PRODUCTS)
def test_gradients_equal_torchs_whether_compiled_or_not(torch, side, name):
    shapes, ours, theirs = PRODUCTS[name]
    inputs = integers(torch, shapes, "float16")
    expected = results(torch, theirs, inputs)

    def call(*inputs):
        return ours(side, *inputs)

    assert_equal(torch, results(torch, call, inputs), expected)
    assert_equal(torch, results(torch, compiled(torch, call), inputs), expected)


@peers
@pytest.mark.parametrize(
    ("activation", "order", "grouped"),
    [
        ("silu", "gate_up", False),
        ("gelu", "up_gate", False),
        ("gelu_tanh", "gate_up", True),
        ("gpt_oss", "interleaved", True),
    ],
)
def test_a_gates_gradients_are_torchs_within_tf32(torch, side, activation, order, grouped):
    functional = torch.nn.functional

    def ours(x, w, bias):
        options = {"order": order, "activation": activation}
        if grouped:
            return side.grouped_swiglu(x, w, ends, bias, **options)
        return side.swiglu(x, w[0], bias[0], **options)

    def theirs(x, w, bias):
        sums = by_group(x, w.mT, bias) if grouped else x @ w[0].T + bias[0]
        first, second = sums.chunk(2, -1)
        if activation == "gpt_oss":
            gate, up = sums[:, ::2].clamp(max=7), sums[:, 1::2].clamp(-7, 7)
            return gate * torch.sigmoid(1.702 * gate) * (up + 1)
        if activation == "gelu":
            return functional.gelu(second) * first
        tanh = activation == "gelu_tanh"
        return second * (
            functional.gelu(first, approximate="tanh") if tanh else functional.silu(first)
        )

    ends, inputs = torch.tensor(ENDS), integers(torch, [(6, 16), (3, 8, 16), (3, 8)])
    expected = results(torch, theirs, inputs)
    for function in (ours, compiled(torch, ours)):
        for actual, wanted in zip(results(torch, function, inputs), expected, strict=True):
            # The sums' gradient enters the next matmul as TF32, which keeps 10 fraction bits.
            assert (actual - wanted).abs().max() <= 2**-9 * wanted.abs().max()


@peers
def test_the_other_sides_have_gradients_and_still_report(torch):
    runs, inputs = [], integers(torch, [(3, 16), (16, 8)], "bfloat16")
    expected = results(torch, torch.matmul, inputs)
    for call in (lambda a, b: simulator.matmul(a, b, seed=1, runs=runs), hw.cpu.matmul):
        assert_equal(torch, results(torch, call, inputs), expected)
    assert runs


@peers
def test_a_gradient_has_a_gradient(torch, side):
    def second(matmul):
        (first,) = torch.autograd.grad(matmul(a, b).square().sum(), a, create_graph=True)
        return torch.autograd.grad(first.sum(), b)

    a, b = integers(torch, [(2, 4), (4, 3)])
    assert_equal(torch, second(side.matmul), second(torch.matmul))


@peers
@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "int4_1x32", "fp8_row"])
def test_activations_get_their_gradient_through_frozen_quantized_weights(torch, side, format):
    x, w = integers(torch, [(3, 33), (5, 33)], "bfloat16")
    q = side.quantize(w.detach(), format)

    def call(x):
        return side.matmul(x, q, transpose_b=True)

    with torch.no_grad():
        expected = [call(x), side.matmul(torch.ones(3, 5).to(x), q.dequantize().to(x))]
    for function in (call, compiled(torch, call)):
        y = function(x)
        assert_equal(torch, [y, *torch.autograd.grad(y.sum(), x)], expected)


@peers
def test_a_checkpoints_numpy_weight_can_meet_a_tensor_that_needs_a_gradient(torch):
    (x,) = integers(torch, [(3, 32)], "bfloat16")
    q = reference.quantize(np.full((5, 32), 2, np.float32), "mxfp4")
    reference.matmul(x, q, transpose_b=True).sum().backward()
    assert (x.grad == 10).all()


NO_GRADIENT = {
    "quantized": lambda s, x: s.matmul(x, s.quantize(x, "mxfp4"), transpose_b=True),
    "dequantized": lambda s, x: s.quantize(x, "nvfp4").dequantize(),
    "fp8 result": lambda s, x: s.matmul(x, x, out_dtype="e4m3").float(),
}


@peers
@pytest.mark.parametrize("name", NO_GRADIENT)
def test_where_there_is_no_gradient_forward_works_and_backward_raises(torch, side, name):
    def call(x):
        return x + NO_GRADIENT[name](side, x)

    (x,) = integers(torch, [(32, 32)], "bfloat16")
    for function in (call, compiled(torch, call)):
        y = function(x)
        assert_equal(torch, y, call(x.detach()))
        with pytest.raises(RuntimeError, match="no gradient"):
            y.sum().backward()


@peers
def test_a_call_with_no_op_raises_in_backward_too(torch):
    (x,) = integers(torch, [(4, 4)])
    with pytest.raises(RuntimeError, match="no gradient"):
        (x + hw.cpu.matmul(x, hw.cpu.pack_b(x.detach()))).sum().backward()


@peers
def test_bad_arguments_raise_our_own_errors(torch, side):
    (x,) = integers(torch, [(4, 8)])
    for call in (
        lambda: side.matmul(x, x),
        lambda: side.matmul(x, [[1.0]]),
        lambda: side.swiglu(x, x),
        lambda: side.grouped_matmul(x, x.T[None], [9]),
    ):
        with pytest.raises(reference.TiletwinError):
            call()
    with pytest.raises(TypeError, match="order"):
        side.matmul(x, x, order="gate_up")


@peers
def test_compiled_code_builds_quantized_operands_at_any_batch_size(torch, side):
    w = side.quantize(torch.randn(8, 128), "nvfp4")

    def layer(x):
        q = Quantized(format="nvfp4", data=w.data, scales=w.scales, tensor_scale=w.tensor_scale)
        return side.matmul(side.quantize(x, "nvfp4"), q, transpose_b=True, out_dtype=torch.float32)

    function = compiled(torch, layer, dynamic=True)
    assert_equal(torch, function(x := torch.randn(3, 128)), layer(x))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_equal(torch, function(x := torch.randn(5, 128)), layer(x))


@peers
def test_compiled_code_follows_its_config(torch, side):
    x = torch.randn(64, 64, dtype=torch.bfloat16)
    config = reference.MatmulConfig(a_type="bf16", b_type="bf16", c_type="bf16")
    function = compiled(torch, lambda x, config: side.matmul(x, x, config))
    for each in (config, replace(config, transpose_b=True, c_type="f32")):
        assert_equal(torch, function(x, each), side.matmul(x, x, each))


@peers
def test_each_op_passes_opcheck(torch, side):
    import tiletwin.torch  # noqa: F401

    ops, name = torch.ops.tiletwin, side.__name__.removeprefix("tiletwin.")
    x, w, bias = integers(torch, [(6, 32), (3, 8, 32), (3, 8)], "bfloat16")
    ends, q = torch.tensor(ENDS), side.quantize(w.detach(), "int4_1x32")
    wide, narrow = ([w], "", None), ([q.data, q.scales], "int4_1x32 data scales", None)
    steps = (None, None, bias, False, None)
    for op, arguments in [
        (ops.product, (name, [x], "", None, *wide, ends, *steps, "order='gate_up'")),
        (ops.product, (name, [x], "", None, *narrow, None, *steps, "transpose_b=True")),
        (ops.quantize, (name, x.detach(), "int4_1x32", "asymmetric", None, None, "")),
        (ops.dequantize, narrow),
        (ops.sum_groups, (name, x.detach(), x.detach(), ends, "out_dtype='float32'")),
    ]:
        torch.library.opcheck(op.default, arguments)


@peers
@pytest.mark.hopper
def test_out_and_stream_keep_the_gradient(torch):
    a, b = (x.detach().cuda().requires_grad_() for x in integers(torch, [(4, 8), (8, 8)]))
    expected, stream = results(torch, torch.matmul, [a, b]), torch.cuda.Stream()
    out = torch.empty(4, 8, device="cuda")
    torch.cuda.synchronize()
    assert hw.matmul(a, b, out=out, stream=stream) is out
    torch.cuda.synchronize()

    assert_equal(torch, results(torch, lambda *_: out, [a, b]), expected)


def run_python(source):
    subprocess.run([sys.executable, "-c", source], check=True)


@peers
def test_the_first_call_may_be_a_compiled_one_with_no_other_import():
    run_python(
        "from tiletwin import reference; import torch; x = torch.eye(4, requires_grad=True);"
        "f = torch.compile(lambda x: x + reference.matmul(x, x), fullgraph=True, backend='eager');"
        "f(x).sum().backward(); assert (x.grad == 3).all()"
    )


def test_torch_is_not_imported_for_those_who_do_not_use_it():
    run_python(
        "import sys, numpy; from tiletwin import hw, reference;"
        "reference.quantize(numpy.ones(32, 'f4'), 'mxfp4').dequantize();"
        "assert 'torch' not in sys.modules"
    )


@peers
def test_compiled_code_names_operands_that_disagree_on_k(torch):
    compiled = torch.compile(reference.matmul, fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match="disagree on K"):
        compiled(torch.ones(3, 8, requires_grad=True), torch.ones(7, 4))


@peers
def test_a_tangent_is_refused_and_not_dropped(torch):
    x, forward = torch.ones(2, 2), torch.autograd.forward_ad
    with forward.dual_level():
        assert torch.equal(reference.matmul(x, x), 2 * x)
        with pytest.raises(reference.InvalidTypeError, match="no forward-mode"):
            reference.matmul(x, x, epilogue=Epilogue(residual=forward.make_dual(x, x)))


@peers
def test_a_tracer_records_the_call_and_not_its_result(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    def square(x):
        return reference.matmul(x, x)

    first, later = torch.randn(2, 8, 8)
    with warnings.catch_warnings(action="ignore"):  # torch.jit is deprecated
        traced = [make_fx(square)(first), torch.jit.trace(square, first, check_trace=False)]
    assert all(torch.equal(each(later), square(later)) for each in traced)
