"""Operands for the CPU matmul's tests, and the plainest statement of what it computes."""

import numpy as np
from hypothesis import strategies as st

from tiletwin.reference.base.element_types import FLOAT32, narrow
from tiletwin.reference.base.ieee import fma
from tiletwin.reference.cpu.config import BYTE_TYPES, FLOAT_TYPES

FLOAT_PAIRS = [(dtype, dtype) for dtype in FLOAT_TYPES]
BYTE_PAIRS = [(a, b) for a in BYTE_TYPES for b in BYTE_TYPES]
shapes = st.tuples(st.integers(0, 21), st.integers(0, 150), st.integers(0, 70))
seeds = st.integers(0, 2**32 - 1)


def random_matrix(rng, shape, dtype):
    if dtype in BYTE_TYPES:
        return rng.integers(0, 256, shape, np.uint8).view(dtype)
    return rng.standard_normal(shape, np.float32).astype(dtype)


def operands(shape, types=(FLOAT32, FLOAT32), seed=0):
    (m, n, k), rng = shape, np.random.default_rng(seed)
    return random_matrix(rng, (m, k), types[0]), random_matrix(rng, (k, n), types[1])


def untiled_sums(a, b):
    if a.dtype in BYTE_TYPES:
        return (a.astype(np.int64) @ b.astype(np.int64)).astype(np.int32)
    sums = np.zeros((a.shape[0], b.shape[1]), np.float32)
    for k in range(a.shape[1]):
        sums = fma(a[:, k, None], b[k], sums)
    return sums


def untiled_matmul(a, b):
    sums = untiled_sums(a, b)
    return sums if a.dtype in BYTE_TYPES else narrow(sums, a.dtype)
