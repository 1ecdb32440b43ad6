"""Any library's arrays are read with their bits, and what is no array is refused."""

import gc

import numpy as np
import pytest

from tests.cases.foreign import ArrayMethod, DLPack, OldDLPack
from tiletwin import hw, reference, simulator
from tiletwin.reference import InvalidTypeError, TooLargeError
from tiletwin.reference.base.arrays import adopt, adopt_in_place, like, to_numpy
from tiletwin.reference.base.interchange import GpuArray
from tiletwin.testing import assert_same_bits, hostile

A, B = hostile((8, 64), "float16", "normal"), hostile((24, 64), "float16", "normal", 1)


@pytest.mark.parametrize("wrap", [DLPack, OldDLPack, ArrayMethod])
@pytest.mark.parametrize("side", [reference, simulator])
def test_one_protocol_is_enough(side, wrap):
    def multiply(give):
        epilogue = reference.Epilogue(bias=give(B[::2, 1]))
        return side.matmul(give(A), b=give(B[::-2].T), epilogue=epilogue)

    assert_same_bits(wrap(multiply(wrap)), multiply(lambda x: x))


def test_the_memory_outlives_its_wrapper():
    array = to_numpy(DLPack(np.arange(1 << 16)))
    gc.collect()
    assert array[-1] == 65535


def test_what_cannot_be_written_is_marked_so():
    frozen = np.broadcast_to(np.float32(1), 4)
    assert not adopt_in_place(DLPack(frozen), "x").flags.writeable
    assert not adopt_in_place(ArrayMethod(np.ones(4), copies=True), "x").flags.writeable
    x = np.ones(4)
    adopt_in_place(DLPack(x), "x")[2] = 7
    assert x[2] == 7


def test_a_gpu_array_is_handed_on_whole():
    dtype = hostile((1,), "bfloat16").dtype
    ours = GpuArray(1 << 40, (3, 4), (2, 16), dtype, (None, None), ordinal=2)
    again = adopt(DLPack(ours))
    assert (again.address, again.shape, again.strides) == (1 << 40, (3, 4), (2, 16))
    assert (again.dtype, again.ordinal) == (dtype, 2)


@pytest.mark.parametrize("matmul", [reference.matmul, simulator.matmul, hw.cpu.matmul])
@pytest.mark.parametrize("m, k", [(2**31, 1), (2**24, 1), (1, 2**50)])
def test_an_absurd_shape_is_refused(matmul, m, k):
    tall = np.broadcast_to(np.float32(1), (m, k))
    with pytest.raises(reference.TiletwinError):
        matmul(tall, tall.T)


def test_running_out_of_memory_is_a_refusal_too():
    with pytest.raises(TooLargeError):
        reference.quantize(np.broadcast_to(np.float32(1), (2**30, 2**30)), "mxfp8")


def test_bits_in_integers_get_a_view_and_not_a_cast():
    with pytest.raises(InvalidTypeError, match=r"\.view") as refusal:
        reference.matmul(A.view(np.uint16), B.T)
    assert "astype" not in str(refusal.value)


@pytest.mark.peers
class TestTorch:
    @pytest.mark.parametrize("dtype", ["bfloat16", "e4m3", "e5m2"])
    def test_dlpack_keeps_the_small_floats(self, dtype):
        import torch

        x = hostile((5, 8), dtype, "bits")
        assert_same_bits(to_numpy(DLPack(like(x, torch.ones(())).T[1:])), x.T[1:])

    def test_the_negative_bit_is_honoured(self):
        import torch

        ones = torch.ones(2, 2)
        minus = torch.complex(ones, ones).conj().imag
        assert minus.is_neg()
        assert reference.matmul(minus, ones).tolist() == [[-2, -2], [-2, -2]]

    def test_a_tensor_that_is_not_its_elements_is_refused(self):
        import torch
        from torchao.prototype.mx_formats.mx_tensor import MXTensor

        x = torch.ones(32, 32)
        for strange in (MXTensor.to_mx(x, torch.float8_e4m3fn), x.to_sparse(), x.to("meta")):
            with pytest.raises(InvalidTypeError):
                reference.matmul(strange, x)
