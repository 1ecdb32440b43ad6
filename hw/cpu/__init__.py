"""A packed SIMD matmul for this CPU, compiled on first use, with `reference.TiledMatmul`'s bits.

Read the files from the inside out: microkernel.py, packing.py, tiles.py, then engine.py.
"""

from tiletwin.hw.cpu.engine import Engine
from tiletwin.hw.cpu.targets import host_targets
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import AnyArray, takes_arrays
from tiletwin.reference.base.autograd import follows_autograd
from tiletwin.reference.cpu.config import ElementwiseEpilogueFnType
from tiletwin.reference.cpu.packing import PackedB

__all__ = ["matmul", "pack_b"]


@follows_autograd("hw.cpu")
@takes_arrays
def matmul(
    a: AnyArray,
    b: AnyArray | PackedB,
    *,
    transpose_b: bool = False,
    epilogue: Epilogue | ElementwiseEpilogueFnType | None = None,
    threads: int | None = None,
) -> AnyArray:
    """Multiply A[..., K] by B[K, N], by B[N, K] with `transpose_b`, or by the result of `pack_b`.

    float32, bfloat16 and float16 are summed in float32, with one fused multiply-add for each k in
    order, and rounded once to the operands' type. int8 and uint8 give int32, or float32 after an
    `Epilogue`. The bits depend on neither the CPU, the thread count nor the other rows.

    `epilogue` may also be a function of (offset, shape, c). It is called once for each finished
    block, from several threads, and may change that block of `c` in place. A batch is flattened
    there, so `c` is a matrix.

    >>> import numpy as np
    >>> matmul(np.float32([[1, 2], [3, 4]]), np.float32([[1, 0], [1, -1]]))
    array([[ 3., -2.],
           [ 7., -4.]], dtype=float32)
    """
    engine = Engine(host_targets()[0])
    return engine.matmul(a, b, transpose_b=transpose_b, epilogue=epilogue, threads=threads)


@takes_arrays
def pack_b(b: AnyArray, *, transpose_b: bool = False) -> PackedB:
    """Copy B into this CPU's packed layout, which spares every later `matmul` that work.

    It pays most when A has few rows. The copy is 32 bits an element for every float type.
    """
    return Engine(host_targets()[0]).pack_b(b, transpose_b=transpose_b)
