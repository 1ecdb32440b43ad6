"""The fused epilogue: finish a block of sums straight after its last K tile, still in cache."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

from tiletwin.hw.cpu.ir import Function, T, Type
from tiletwin.hw.cpu.multiply_add import WORD, load_float32, narrow
from tiletwin.reference.base.element_types import DType
from tiletwin.reference.cpu.config import INT32

FINISH_PARAMETERS = ("record", "m0", "n0", "k0", "rows", "cols", "depth")


@dataclass(frozen=True)
class Steps:
    """Which steps of an `Epilogue` are compiled in."""

    sum_type: DType
    out_type: DType
    scale: bool = False
    scale_varies: bool = False  # along a row
    bias: bool = False
    relu: bool = False
    residual_type: DType | None = None


class Record(NamedTuple, Generic[T]):
    """What those steps read and write. The output may be the sums' own memory."""

    sums: T
    sums_stride: T
    out: T
    out_stride: T
    scale: T  # float32
    scale_stride: T
    bias: T  # float32
    residual: T
    residual_stride: T


def finish(steps: Steps, lanes: int) -> Function:
    """Write the routine that applies the steps to one block of C, in `Epilogue.apply`'s order."""
    f = Function("finish", *FINISH_PARAMETERS)
    address, m0, n0, _, rows, cols, _ = f.arguments
    record = Record(*f.load_fields(address, len(Record._fields)))
    with f.loop(m0, m0 + rows) as m:
        for index, count in f.strips(cols, lanes):
            n, floats = n0 + index, Type("float", count)
            source = record.sums + m * record.sums_stride + n * WORD
            if steps.sum_type == INT32:
                x = f.load(source, Type("i32", count)).convert("sitofp", "float")
            else:
                x = f.load(source, floats)
            scales = record.scale + m * record.scale_stride
            if steps.scale_varies:
                x = x.apply("fmul", f.load(scales + n * WORD, floats))
            elif steps.scale:
                x = x.apply("fmul", f.load(scales, Type("float")).broadcast(count))
            if steps.bias:
                x = x.apply("fadd", f.load(record.bias + n * WORD, floats))
            if steps.relu:
                x = x.where(x.compare("fcmp ugt", 0), 0)  # "unordered or greater" keeps a NaN
            if (dtype := steps.residual_type) is not None:
                residual = record.residual + m * record.residual_stride + n * dtype.itemsize
                x = x.apply("fadd", load_float32(f, residual, dtype, count))
            out = record.out + m * record.out_stride + n * steps.out_type.itemsize
            f.store(narrow(x, steps.out_type), out)
    return f
