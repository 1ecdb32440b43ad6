"""cuBLAS's plain GEMMs, against which programs check themselves. They are only computed."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiletwin import reference
from tiletwin.programs.clock import gemm_seconds
from tiletwin.programs.cuda.answers.copies import TO_DEVICE, TO_HOST, Place, copy
from tiletwin.programs.cuda.runtime import Int, Refused, Runtime, UnansweredError, answers
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT16, FLOAT32, Array, DType
from tiletwin.simulator import KernelError, Stream

_FLOAT64, _INT8, _INT32 = np.dtype(np.float64), np.dtype(np.int8), np.dtype(np.int32)
_TYPES = {0: FLOAT32, 1: _FLOAT64, 2: FLOAT16, 3: _INT8, 10: _INT32, 14: BFLOAT16}
# The type of alpha and beta for each cublasComputeType_t, and what tensor cores make of float32.
_COMPUTE = {64: FLOAT16, 65: FLOAT16, 70: _FLOAT64, 71: _FLOAT64, 72: _INT32, 73: _INT32}
_COMPUTE |= dict.fromkeys((68, 69, 74, 75, 77), FLOAT32)
_FAST = {74: FLOAT16, 75: BFLOAT16, 77: FLOAT32}
_LETTERS = {"S": 0, "D": 1, "H": 2}
_TF32_MATH = 3


class Status(enum.IntEnum):
    SUCCESS, NOT_INITIALIZED, ALLOC_FAILED, INVALID_VALUE, ARCH_MISMATCH = 0, 1, 3, 7, 8
    MAPPING_ERROR, EXECUTION_FAILED, INTERNAL_ERROR, NOT_SUPPORTED = 11, 13, 14, 15


@dataclass
class Handle:
    stream: int = 0
    math_mode: int = 0
    scalars_are_on_device: bool = False


class _Matrix(NamedTuple):
    """A batch of column-major matrices, with strides in elements."""

    address: int
    dtype: DType
    leading: int
    stride: int

    def view(self, rt: Runtime, batch: int, rows: int, columns: int) -> Array:
        size = self.dtype.itemsize
        steps = (batch, self.stride * size), (columns, self.leading * size)
        return rt.device.view(self.address, rows * size, *steps, use="GEMM").view(self.dtype).mT


@answers("cublasCreate")
def create(rt: Runtime, result: int) -> None:
    rt.hand_out(result, Handle())


@answers("cublasDestroy", "cublasSetWorkspace", needs_device=False)
def leave(rt: Runtime, handle: Handle) -> None:
    """A handle holds no memory here, and needs no workspace."""


@answers("cublasSetStream")
def set_stream(rt: Runtime, handle: Handle, stream: int) -> None:
    handle.stream = stream


@answers("cublasGetStream")
def get_stream(rt: Runtime, handle: Handle, result: int) -> None:
    rt.put(result, "Q", handle.stream)


@answers("cublasSetMathMode")
def set_math_mode(rt: Runtime, handle: Handle, mode: Int) -> None:
    handle.math_mode = mode % 16


@answers("cublasSetPointerMode")
def set_pointer_mode(rt: Runtime, handle: Handle, mode: Int) -> None:
    handle.scalars_are_on_device = bool(mode)


@answers("cublasGetStatusName", "cublasGetStatusString", needs_device=False)
def describe_status(rt: Runtime, code: Int) -> int:
    name = Status(code).name if code in set(Status) else "UNKNOWN"
    return rt.process.keep(f"CUBLAS_STATUS_{name}")


@answers("cublasSetMatrix", "cublasGetMatrix")
def move_matrix(
    rt: Runtime, rows: Int, columns: Int, size: Int, a: int, lda: Int, b: int, ldb: Int
) -> int:
    source = Place(a, rows * size, [(columns, lda * size)])
    target = Place(b, rows * size, [(columns, ldb * size)])
    if lda == ldb == rows:
        source, target = Place(a, rows * columns * size), Place(b, rows * columns * size)
    try:
        copy(rt, target, source, TO_DEVICE if "Set" in rt.request.name else TO_HOST, None)
    except (KernelError, Refused):
        return Status.MAPPING_ERROR
    return Status.SUCCESS


@answers("cublasSetVector", "cublasGetVector")
def move_vector(
    rt: Runtime, count: Int, size: Int, x: int, x_step: Int, y: int, y_step: Int
) -> int:
    return move_matrix(rt, 1, count, size, x, x_step, y, y_step)


@answers(
    *(f"cublas{letter}gemm{batch}" for letter in _LETTERS for batch in ("", "StridedBatched")),
    *("cublasSgemmEx", "cublasGemmEx", "cublasGemmStridedBatchedEx"),
    needs_device=False,
)
def gemm(rt: Runtime, handle: Handle, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int) -> int:
    """The calls differ only in their later parameters, and their names say how."""
    name = rt.request.name.removesuffix("_v2")
    words = iter(rt.request.words[6:])
    is_typed, is_batched, own_type = name.endswith("Ex"), "Batched" in name, _LETTERS.get(name[6])

    def integer() -> int:
        return (next(words) + 2**31) % 2**32 - 2**31

    def matrix() -> _Matrix:
        address, code = next(words), integer() if is_typed else own_type
        if code not in _TYPES:
            raise UnansweredError(f"{rt.line()}: {name} is not answered for cudaDataType {code}.")
        return _Matrix(address, _TYPES[code], integer(), next(words) if is_batched else 0)

    alpha, a, b, beta, c = next(words), matrix(), matrix(), next(words), matrix()
    batch = integer() if is_batched else 1
    compute = integer() if own_type is None else own_type
    scalar = (_TYPES | _COMPUTE).get(compute)
    if scalar is None or a.dtype != b.dtype:
        return Status.NOT_SUPPORTED
    rows = (k if flip_a else m), (n if flip_b else k), m
    if min(m, n, k, batch) < 0 or any(
        x.leading < max(r, 1) for x, r in zip((a, b, c), rows, strict=True)
    ):
        rt.device.report(
            "refused",
            "warning",
            f"this {name} returns CUBLAS_STATUS_INVALID_VALUE: its matrices have {rows} rows, "
            f"and the leading dimensions {a.leading, b.leading, c.leading}.",
            "cuBLAS is column-major, so each leading dimension is at least the count of rows.",
        )
        return Status.INVALID_VALUE
    is_tf32 = handle.math_mode == _TF32_MATH and a.dtype == FLOAT32
    narrow = a.dtype if a.dtype in (FLOAT16, BFLOAT16) or is_tf32 else _FAST.get(compute)
    scalars = [_scalar(rt, handle, address, scalar) for address in (alpha, beta)]

    def work(stream: Stream) -> None:
        left = a.view(rt, batch, k, m).mT if flip_a else a.view(rt, batch, m, k)
        right = b.view(rt, batch, n, k).mT if flip_b else b.view(rt, batch, k, n)
        factors = [read() for read in scalars]
        _multiply(rt, name, left, right, c.view(rt, batch, m, n), factors, narrow, stream)

    try:
        if rt.fault and rt.is_fault_known:
            raise rt.fault
        if m and n and batch:
            rt.enqueue(rt.stream(handle.stream), work)
    except (KernelError, Refused):
        return Status.EXECUTION_FAILED
    return Status.SUCCESS


def _scalar(rt: Runtime, handle: Handle, address: int, dtype: DType) -> Callable[[], Array]:
    """One on the host is read at the call, and one on the device when the GEMM runs."""
    if handle.scalars_are_on_device:
        return lambda: rt.device.view(address, dtype.itemsize, use="GEMM").view(dtype).copy()
    value = rt.process.read(address, dtype.itemsize).view(dtype)
    return lambda: value


def _multiply(
    rt: Runtime,
    name: str,
    a: Array,
    b: Array,
    c: Array,
    factors: list[Array],
    narrow: DType | None,
    stream: Stream,
) -> None:
    alpha, beta = factors
    batch, m, n = c.shape
    reads = [x for x in (a, b, *([c] if beta else [])) if x.size]

    def compute() -> None:
        if narrow is None or not a.size:
            sums = a.astype(_FLOAT64) @ b.astype(_FLOAT64)
        else:
            pairs = zip(a.astype(narrow), b.astype(narrow), strict=True)
            sums = np.stack([reference.matmul(*x, out_dtype=FLOAT32, gpu=rt.gpu) for x in pairs])
        wide = _FLOAT64 if alpha.dtype in (_FLOAT64, _INT32) else FLOAT32
        with np.errstate(all="ignore"):
            result = alpha.astype(wide) * sums.astype(wide)
            c[...] = result + beta.astype(wide) * c.astype(wide) if beta else result

    how = "in float64" if narrow is None else "with the tensor cores' bits and float32 sums"
    rt.session.answer(
        name,
        f"{m}x{n}x{a.shape[2]}" + f", {batch} times" * (batch > 1),
        f"cuBLAS was not simulated: {name} was answered from the reference, {how}. cuBLAS may add "
        "in another order, so the last bits may differ.",
        compute,
        settings=(alpha.tobytes(), beta.tobytes(), narrow),
        reads=reads,
        writes=[c],
        stream=stream,
        seconds=gemm_seconds(rt.gpu, 2 * batch * m * n * a.shape[2], narrow is not None),
    )
