"""Where a product goes: the sums, the result, and the epilogue that lies between them."""

import math
from functools import cache

import numpy as np

from tiletwin.hw.cpu import jit
from tiletwin.hw.cpu.finish import FINISH_PARAMETERS, Record, Steps, finish
from tiletwin.hw.cpu.targets import Target
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import to_numpy
from tiletwin.reference.base.element_types import FLOAT32, Array, DType
from tiletwin.reference.base.errors import InvalidTypeError
from tiletwin.reference.cpu.config import BYTE_TYPES, INT32, ElementwiseEpilogueFnType, GemmShape


class OutputArrays:
    """Owns the arrays that a call writes, and the routine that finishes each block of them.

    `routine` is that routine's address, or 0 when the microkernel's sums are already the result.
    `result` is a matrix, and `shaped` is the same memory with the caller's batch axes.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        operand_type: DType,
        epilogue: Epilogue | ElementwiseEpilogueFnType | None,
        target: Target,
    ) -> None:
        fused = epilogue if isinstance(epilogue, Epilogue) else None
        if not (epilogue is None or fused or callable(epilogue)):
            raise InvalidTypeError(
                f"epilogue is a {type(epilogue).__name__}, but must be an Epilogue, or a function "
                "that takes (offset, shape, c)."
            )
        if fused:
            fused.check(shape)
        sum_type, out_type = FLOAT32, operand_type
        if operand_type in BYTE_TYPES:
            sum_type, out_type = INT32, FLOAT32 if fused else INT32
        self.shaped = self.result = np.empty(shape, out_type)
        if len(shape) != 2:
            shape = math.prod(shape[:-1]), shape[-1]
            self.result = self.shaped.reshape(shape)
        in_place = out_type.itemsize == sum_type.itemsize
        self.sums = self.result.view(sum_type) if in_place else np.empty(shape, sum_type)
        self.routine = self.record = 0
        self._compiled: jit.Routine | None = None
        self._errors: list[BaseException] = []
        if fused or out_type != sum_type:
            self._compile_steps(fused or Epilogue(), target)
        if callable(epilogue):
            self._call_back(epilogue)

    def finish_all(self, k: int) -> None:
        """Finish the whole output as one block."""
        if self.routine:
            call = jit.signature(len(FINISH_PARAMETERS))(self.routine)
            call(self.record, 0, 0, 0, *self.sums.shape, k)

    def raise_callback_error(self) -> None:
        if self._errors:
            raise self._errors[0]

    def _compile_steps(self, epilogue: Epilogue, target: Target) -> None:
        bias = residual = None
        given = epilogue.part(slice(None)).scale if "scale" in epilogue.arrays else epilogue.scale
        with np.errstate(over="ignore"):
            scale = np.array(1 if given is None else given, FLOAT32, order="C", ndmin=2)
        if epilogue.bias is not None:
            bias = np.ascontiguousarray(to_numpy(epilogue.bias), FLOAT32)
        if epilogue.residual is not None:
            residual = with_contiguous_rows(to_numpy(epilogue.residual).reshape(self.result.shape))
        steps = Steps(
            self.sums.dtype,
            self.result.dtype,
            scale=epilogue.scale is not None,
            scale_varies=scale.shape[1] > 1,
            bias=bias is not None,
            relu=bool(epilogue.relu),
            residual_type=None if residual is None else residual.dtype,
        )
        record = Record(
            sums=self.sums.ctypes.data,
            sums_stride=self.sums.strides[0],
            out=self.result.ctypes.data,
            out_stride=self.result.strides[0],
            scale=scale.ctypes.data,
            scale_stride=scale.strides[0] if len(scale) > 1 else 0,
            bias=0 if bias is None else bias.ctypes.data,
            residual=0 if residual is None else residual.ctypes.data,
            residual_stride=0 if residual is None else residual.strides[0],
        )
        self._fields = jit.Fields(record)
        self._arrays = scale, bias, residual  # each may be a copy, which must outlast its address
        self._compiled = _finish_routine(steps, target)
        self.routine, self.record = self._compiled.address, self._fields.address

    def _call_back(self, callback: ElementwiseEpilogueFnType) -> None:
        compiled, result, errors = self._compiled, self.result, self._errors

        def finish_block(record: int, *block: int) -> None:
            try:
                if compiled:  # the callback sees the values after their cast
                    compiled.call(record, *block)
                if not errors:
                    callback(GemmShape(*block[:3]), GemmShape(*block[3:]), result)
            except BaseException as error:  # it cannot unwind through compiled code
                errors.append(error)

        self._callback = jit.wrap(finish_block, len(FINISH_PARAMETERS))
        self.routine = self._callback.address


def with_contiguous_rows(x: Array) -> Array:
    """Return `x` if the elements of a row are neighbours, and else a copy in which they are."""
    return x if x.strides[1] == x.itemsize else np.ascontiguousarray(x)


@cache
def _finish_routine(steps: Steps, target: Target) -> jit.Routine:
    return jit.load(finish(steps, target.config.simd_size), target)
