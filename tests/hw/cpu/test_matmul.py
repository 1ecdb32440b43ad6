"""The two public functions, as a user meets them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.cases.cpu import operands, untiled_matmul
from tiletwin.hw import cpu
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import to_numpy
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.testing import assert_same_bits

A, B = operands((5, 7, 6))


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("batch", [(), (1, 1), (2, 3), (0, 2)])
def test_leading_axes_are_a_batch(batch):
    a = np.asfortranarray(np.resize(A, (*batch, 6)))
    rows = untiled_matmul(a.reshape(-1, 6), B).reshape(*batch, 7)
    assert_same_bits(cpu.matmul(a, B), rows)
    doubled = cpu.matmul(a, cpu.pack_b(B), epilogue=Epilogue(residual=np.asfortranarray(rows)))
    assert_same_bits(doubled, rows + rows)


def test_a_packed_b_is_a_snapshot():
    b = B.copy()
    packed = cpu.pack_b(b)
    b[...] = 0
    assert_same_bits(cpu.matmul(A, packed), untiled_matmul(A, B))


def test_broadcast_misaligned_and_big_endian_operands_are_read_rightly():
    misaligned = np.zeros(A.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(A.shape)
    misaligned[...] = A
    repeated = np.broadcast_to(B[:1], B.shape)
    assert_same_bits(cpu.matmul(misaligned, repeated), untiled_matmul(A, repeated))
    assert_same_bits(cpu.matmul(A.astype(">f4"), B), untiled_matmul(A, B))


@pytest.mark.peers
def test_torch_tensors_go_in_and_come_out():
    import torch

    a, b = torch.from_numpy(A).bfloat16().requires_grad_(), torch.from_numpy(B).bfloat16()
    c = cpu.matmul(a, cpu.pack_b(b.T.contiguous(), transpose_b=True))
    assert c.dtype == torch.bfloat16
    assert_same_bits(to_numpy(c), untiled_matmul(to_numpy(a), to_numpy(b)))


def test_calls_from_several_threads_do_not_disturb_each_other():
    problems = [operands((256, 512, 256), seed=seed) for seed in range(4)] * 3
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda problem: cpu.matmul(*problem, threads=3), problems))
    for problem, result in zip(problems, results, strict=True):
        assert_same_bits(result, cpu.matmul(*problem, threads=1))


def test_a_callback_may_multiply_too():
    (a, b), inner = operands((12, 2048, 1024)), []
    c = cpu.matmul(a, b, threads=2, epilogue=lambda *_: inner.append(cpu.matmul(a, b, threads=2)))
    assert inner
    for result in inner:
        assert_same_bits(result, c)


def test_a_callbacks_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        cpu.matmul(A, B, epilogue=lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"b": B.T}, "a has K = 6, but b has K = 7.*transpose_b"),
        ({"a": A.astype(np.float64)}, "float64"),
        ({"b": B.astype(np.int8)}, "one float type"),
        ({"a": A.tolist()}, "a is a list"),
        ({"a": A[0, 0]}, "must be a matrix"),
        ({"b": B[None]}, "must be a matrix"),
        ({"threads": 0}, "threads is 0"),
        ({"epilogue": "relu"}, "epilogue is a str"),
        ({"epilogue": Epilogue(bias=A[0])}, "bias has shape"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(TiletwinError, match=message):
        cpu.matmul(**{"a": A, "b": B} | options)


def test_transpose_b_is_refused_with_a_packed_b():
    with pytest.raises(TiletwinError, match="transpose_b cannot be combined with b_packed"):
        cpu.matmul(A, cpu.pack_b(B), transpose_b=True)


def test_importing_loads_no_compiler():
    code = "import sys, tiletwin.hw.cpu; print({'numba', 'llvmlite'} & set(sys.modules))"
    assert python(code) == "set()"


def test_a_second_process_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TILETWIN_CACHE_DIR", str(tmp_path))
    start = "import numpy as np; from tiletwin.hw import cpu; x = np.ones((2, 2), 'f4');"
    multiply = "print(cpu.matmul(x, x).sum())"
    assert python(start + multiply) == "8.0"
    assert python(start + "del cpu.jit._optimize;" + multiply) == "8.0"


def test_a_forked_child_starts_threads_of_its_own():
    code = """
import os, threading, numpy as np
from tiletwin.hw import cpu
x = np.ones((512, 512), "f4")
cpu.matmul(x, x, threads=2)
if os.fork() == 0:
    print(cpu.matmul(x, x, threads=2).min(), threading.active_count(), flush=True)
    os._exit(0)
os.wait()
"""
    assert python(code) == "512.0 2"
