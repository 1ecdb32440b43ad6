"""torch and CuPy arrays are used where they are, on the caller's stream."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.hopper import PAIRS, calls
from tiletwin import hw, reference
from tiletwin.reference.base.arrays import like, to_numpy
from tiletwin.testing import assert_same_bits, hostile

pytestmark = [pytest.mark.gpu, pytest.mark.peers]

A = hostile((200, 328), "bfloat16", "normal")
B = hostile((328, 136), "bfloat16", "normal", 1)


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.fixture(scope="module", params=["torch", "cupy"])
def upload(request):
    """Copy a numpy array to the GPU, as the library's own kind."""
    library = __import__(request.param)
    template = library.zeros(1).cuda() if request.param == "torch" else library.zeros(1)
    return lambda x: like(np.ascontiguousarray(x), template)


@pytest.fixture
def cuda(torch):
    return lambda x: like(x, torch.zeros(1, device="cuda"))


def expected(a=A, b=B, **keywords):
    return reference.matmul(a, b, gpu=hw.current_gpu(), **keywords)


@pytest.mark.hopper
@examples(8)
@given(data=st.data())
def test_the_result_is_the_same_kind_of_array(upload, data):
    kind, function = (data.draw(st.sampled_from(list(x))) for x in (PAIRS, ("matmul", "swiglu")))
    call = data.draw(calls(kind, function, default_config=True))
    on_gpu = call.mapped(upload)
    for side in (hw, reference):
        result = on_gpu.on(side)
        assert type(result) is type(upload(A))
        assert_same_bits(to_numpy(result), call.on(reference))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[3:, 8:],
        lambda x: x[::2, 1:],
        lambda x: x[:, ::2],
        lambda x: x.T,
        lambda x: x.reshape(4, 50, -1),
        lambda x: x.reshape(4, 50, -1)[:, 1:],
        lambda x: x.reshape(4, 50, -1).swapaxes(0, 1),
        lambda x: x[5],
    ],
)
def test_views_and_batch_axes_work(upload, view):
    k = view(A).shape[-1]
    result = hw.matmul(view(upload(A)), upload(B)[:k])
    assert_same_bits(to_numpy(result), expected(view(A), B[:k]))


@pytest.mark.parametrize("n, left", [(136, 8), (132, 8), (131, 3), (10, 16)])
@pytest.mark.parametrize("transposed", [False, True])
def test_nothing_outside_out_is_touched(upload, n, left, transposed):
    want = hostile((224, 224), "bfloat16", "normal", 2)
    larger = upload(want)
    window = (slice(8, 208), slice(left, left + n))
    (want.T if transposed else want)[window] = expected(A, B[:, :n])
    out = (larger.T if transposed else larger)[window]
    assert hw.matmul(upload(A), upload(B)[:, :n], out=out) is out
    assert_same_bits(to_numpy(larger), want)


def test_out_may_be_an_operand_or_the_residual(upload):
    a, b, residual = upload(A[:, :136]), upload(B[:136]), upload(A[:, 8:144])
    hw.matmul(a, b, epilogue=reference.Epilogue(residual=residual), out=residual)
    added = expected(A[:, :136], B[:136], epilogue=reference.Epilogue(residual=A[:, 8:144]))
    assert_same_bits(to_numpy(residual), added)
    hw.matmul(a, b, out=a)
    assert_same_bits(to_numpy(a), expected(A[:, :136], B[:136]))


def test_a_parameter_that_requires_gradients_works(torch, cuda):
    result = hw.matmul(cuda(A), torch.nn.Parameter(cuda(B)))
    assert_same_bits(to_numpy(result), expected())


def test_arrays_in_different_places_are_refused(cuda):
    with pytest.raises(reference.InvalidValueError, match="a is on GPU 0, b is on the host"):
        hw.matmul(cuda(A), B)
    with pytest.raises(reference.InvalidValueError, match=r"the result is bfloat16 of shape"):
        hw.matmul(cuda(A), cuda(B), out=cuda(A))


@pytest.mark.parametrize("explicit", [False, True])
def test_a_call_waits_on_its_stream_and_not_on_the_host(torch, cuda, explicit):
    source, b, side = cuda(A), cuda(B), torch.cuda.Stream()
    a = torch.zeros_like(source)
    with torch.cuda.stream(side):
        hw.matmul(a[:, 1:], b[1:])  # compiles, and fills the allocator's pool
        a.copy_(a.clone())
        torch.cuda.synchronize()
        torch.cuda._sleep(2_000_000_000)
        a.copy_(source)
        if not explicit:
            result = hw.matmul(a[:, 1:], b[1:])
    if explicit:
        result = hw.matmul(a[:, 1:], b[1:], stream=side)
    assert not side.query()
    side.synchronize()
    assert_same_bits(to_numpy(result), expected(A[:, 1:], B[1:]))


def test_a_cupy_stream_is_respected():
    import cupy

    side = cupy.cuda.Stream(non_blocking=True)
    a, b = (like(x, cupy.zeros(1)) for x in (A, B))
    cupy.cuda.Device().synchronize()
    with side:
        hw.matmul(a, b)
        out = cupy.zeros((200, 136), "u2").view(a.dtype)
        side.synchronize()
        side.begin_capture()  # a launch on any other stream would not be captured
        hw.matmul(a, b, out=out)
        graph = side.end_capture()
    assert not to_numpy(out).view("u2").any()
    graph.launch(side)
    result = hw.matmul(a, b, stream=side)
    side.synchronize()
    assert_same_bits(to_numpy(out), expected())
    assert_same_bits(to_numpy(result), expected())


def test_calls_can_be_captured_in_a_graph(torch, cuda):
    x, w = cuda(np.zeros_like(A)), cuda(B)

    def layer(side, x, w, **gpu):
        weights = side.quantize(w.T, "nvfp4")
        return side.swiglu(side.quantize(x, "nvfp4"), weights, order="gate_up", **gpu)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = layer(hw, x, w)
    x.copy_(cuda(A))
    graph.replay()
    assert_same_bits(to_numpy(result), layer(reference, A, B, gpu=hw.current_gpu()))


def test_threads_share_a_prepared_call_safely(cuda):
    inputs = [np.roll(A, shift, 0) for shift in range(8)]
    operands, b = [cuda(a) for a in inputs], cuda(B)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda a: [hw.matmul(a, b) for _ in range(100)], operands))
    for a, repeats in zip(inputs, results, strict=True):
        want = expected(a)
        for result in repeats:
            assert_same_bits(to_numpy(result), want)


def test_ten_thousand_calls_leak_nothing(torch, cuda):
    import gc
    import sys

    a, b = cuda(A)[:, 1:], cuda(B)[1:]

    def usage_after(count):
        for _ in range(count):
            hw.matmul(a, b)
        gc.collect()
        return torch.cuda.memory_allocated(), sys.getallocatedblocks()

    (gpu_before, host_before), (gpu_after, host_after) = usage_after(100), usage_after(10_000)
    assert gpu_after == gpu_before
    assert host_after - host_before < 1000  # the interpreter's caches settle; a leak is 10,000


@pytest.mark.parametrize("m, n, k", [(70_000, 8, 32_768), (70_000, 32_768, 8), (70_000, 8, 32_767)])
def test_more_than_two_to_the_31_elements(torch, m, n, k):
    a = torch.randn(m, k, dtype=torch.bfloat16, device="cuda")
    b = torch.randn(k, n, dtype=torch.bfloat16, device="cuda")
    rows = [0, 65_535, 65_536, m - 1]
    assert_same_bits(to_numpy(hw.matmul(a, b)[rows]), to_numpy(expected(a[rows], b)))
