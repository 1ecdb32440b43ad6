"""GPU arrays that come through DLPack or `__cuda_array_interface__` alone."""

import numpy as np
import pytest

from tests.cases.foreign import CudaInterface, DLPack, OldDLPack
from tiletwin import hw, reference
from tiletwin.testing import assert_same_bits, hostile

pytestmark = [pytest.mark.gpu, pytest.mark.peers]
protocols = pytest.mark.parametrize("wrap", [DLPack, OldDLPack, CudaInterface])

A, B = hostile((6, 40, 64), "float16", "normal"), hostile((64, 72), "float16", "normal", 1)


def upload(x):
    import torch

    return torch.from_numpy(x).cuda()


def expected(a=A, b=B, **options):
    return reference.matmul(a, b, gpu=hw.current_gpu(), **options)


@protocols
def test_any_library_can_take_the_result(wrap):
    import torch

    epilogue = reference.Epilogue(bias=wrap(upload(B[0])))
    result = hw.matmul(wrap(upload(A)[:, 1:]), wrap(upload(B)), epilogue=epilogue)
    right = expected(A[:, 1:], epilogue=reference.Epilogue(bias=B[0]))
    for taken in (np.asarray(result), torch.from_dlpack(result), torch.as_tensor(result)):
        assert_same_bits(taken, right)


@protocols
def test_out_and_a_launchs_arguments_are_written_in_place(wrap):
    memory = upload(np.zeros((6, 41, 72), np.float16))
    hw.matmul(wrap(upload(A)), wrap(upload(B)), out=wrap(memory[:, 1:]))
    assert_same_bits(memory, np.pad(expected(), ((0, 0), (1, 0), (0, 0))))
    x = upload(np.int32([1, 2]))
    hw.launch("__global__ void k(int* x) { x[1] += 5; }", "k", grid=1, block=1, args=[wrap(x)])
    assert x.tolist() == [1, 7]


def test_a_call_waits_for_the_stream_that_fills_its_operand():
    import torch

    a, b, late = upload(0 * A), upload(B), upload(A)
    hw.matmul(CudaInterface(a), b)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        a.copy_(late)
    assert_same_bits(hw.matmul(CudaInterface(a), b), expected())


def test_jax_arrays_keep_bfloat16():
    jnp = pytest.importorskip("jax.numpy")
    a, b = (hostile(shape, "bfloat16", "normal") for shape in ((40, 64), (64, 72)))
    on_gpu = jnp.asarray(a), jnp.asarray(b)
    assert_same_bits(jnp.from_dlpack(hw.matmul(*on_gpu)), expected(a, b))
    assert_same_bits(expected(*on_gpu), expected(a, b))
    assert_same_bits(hw.quantize(on_gpu[0], "nvfp4"), reference.quantize(a, "nvfp4"))


def test_torchs_negative_bit_is_honoured():
    import torch

    ones = torch.ones(8, 8, device="cuda")
    assert (hw.matmul(torch.complex(ones, ones).conj().imag, ones) == -8).all()


def test_a_stream_works_on_cupy_13(monkeypatch):
    import cupy

    # CuPy 13's Stream is this one without `from_external`.
    stream = cupy.cuda.Stream(non_blocking=True)
    a, b = cupy.asarray(A), cupy.asarray(B)
    cupy.cuda.Device().synchronize()
    monkeypatch.setattr(cupy.cuda, "Stream", object)
    result = hw.matmul(a, b, stream=stream)
    stream.synchronize()
    assert_same_bits(result, expected())
