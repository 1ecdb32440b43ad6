"""A call as plain data: what to compile, how to launch it, and on which bytes.

A program names its arrays and holds no pointer. The driver binds the names to GPU memory and the
simulator binds them to numpy arrays, so both run the very same launches.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Integral
from typing import TypeAlias

import numpy as np

from tiletwin.hw.program.source import Source
from tiletwin.hw.program.tensor_map import (
    ATOMS,
    ELEMENT_BITS,
    ELEMENTS,
    L2_PROMOTIONS,
    SWIZZLE_MODES,
    TmaMap,
)
from tiletwin.reference.base.arrays import AnyArray
from tiletwin.reference.base.element_types import BFLOAT16, Array, DType
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import round_up
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.reference.layouts.swizzle import swizzle_period

Dim3: TypeAlias = tuple[int, int, int]

VECTOR_BYTES = 16  # the unit of TMA, of cp.async and of the widest load


@dataclass(frozen=True)
class View:
    """A strided window on one of a call's named arrays. A kernel receives its address."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    offset: int = 0  # bytes from the named array's first element
    misalignment: int = 0  # the named array's address, modulo 16

    @classmethod
    def dense(cls, name: str, dtype: DType, shape: tuple[int, ...]) -> "View":
        strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
        return cls(name, dtype, shape, tuple(strides))

    @classmethod
    def of(cls, name: str, array: Array) -> "View":
        misalignment = array.ctypes.data % VECTOR_BYTES
        return cls(name, array.dtype, array.shape, array.strides, 0, misalignment)

    @property
    def span(self) -> range:
        """The offsets between which the window's bytes lie."""
        reach = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(step for step in reach if step < 0)
        return range(low, low + sum(map(abs, reach)) + self.dtype.itemsize)

    @property
    def T(self) -> "View":
        """Transpose a matrix, or each matrix of a stack."""
        (*stack, rows, columns), (*steps, pitch, size) = self.shape, self.strides
        return replace(self, shape=(*stack, columns, rows), strides=(*steps, size, pitch))

    @property
    def is_aligned(self) -> bool:
        """Whether rows are contiguous and start on 16 bytes, as TMA and cp.async demand."""
        *outer, inner = self.strides
        return (
            inner == self.dtype.itemsize
            and (self.misalignment + self.offset) % VECTOR_BYTES == 0
            and all(stride > 0 and stride % VECTOR_BYTES == 0 for stride in outer)
        )

    @property
    def is_matrix(self) -> bool:
        """Whether the leading axes can be walked with one stride, as the rows of a matrix."""
        axes = [axis for axis in zip(self.shape[:-1], self.strides, strict=False) if axis[0] != 1]
        steps = itertools.pairwise(axes)
        return 0 in self.shape or all(outer == size * inner for (_, outer), (size, inner) in steps)

    @property
    def is_walkable(self) -> bool:
        """Whether a lowering takes it as it is: as a matrix, or b's arrays as stacks of them."""
        if self.name.partition(".")[0] != "b":
            return self.is_matrix
        return replace(self, shape=self.shape[:-1], strides=self.strides[:-1]).is_matrix

    def as_stack(self) -> "View":
        """Flatten all but the last two axes, and tidy each matrix as `as_matrix` does."""
        matrix = replace(self, shape=self.shape[-2:], strides=self.strides[-2:]).as_matrix()
        steps = [step for n, step in zip(self.shape[:-2], self.strides, strict=False) if n != 1]
        step = steps[-1] if steps else round_up(len(matrix.span), VECTOR_BYTES)
        shape = (math.prod(self.shape[:-2]), *matrix.shape)
        return replace(self, shape=shape, strides=(step, *matrix.strides))

    @property
    def matrix_stride(self) -> np.int64:
        """Elements from one matrix of a stack to the next."""
        return self.stride(0) if len(self.shape) == 3 else np.int64(0)

    def as_matrix(self) -> "View":
        """Flatten the leading axes. An axis of size 1 gets the stride that suits TMA."""
        *leading, columns = self.shape or (1,)
        size, rows = self.dtype.itemsize, math.prod(leading)
        inner = self.strides[-1] if columns != 1 else size
        strides = [stride for n, stride in zip(leading, self.strides, strict=False) if n != 1]
        outer = strides[-1] if strides else round_up(max(columns, 1) * size, VECTOR_BYTES)
        return replace(self, shape=(rows, columns), strides=(outer, inner))

    def broadcasting(self) -> "View":
        """Let each axis of size 1 serve every index."""
        axes = zip(self.shape, self.strides, strict=True)
        return replace(self, strides=tuple(stride * (size > 1) for size, stride in axes))

    def with_padding(self) -> "View":
        """Take in the bytes between rows, which in a scratch array a kernel may write too."""
        return replace(self, shape=(*self.shape[:-1], self.strides[-2] // self.dtype.itemsize))

    def stride(self, axis: int) -> np.int64:
        """An axis's stride in elements, as a kernel argument."""
        return np.int64(self.strides[axis] // self.dtype.itemsize)


@dataclass(frozen=True)
class Scalar:
    """A float32 argument that may change from call to call with no new program."""

    name: str


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A kernel argument that describes `array` to TMA, as a `CUtensorMap` does.

    `box` is the tile that one copy moves, in the array's axis order. `swizzle` is 0, 32, 64 or 128
    bytes, and `atom` is what stays together under the widest. A copy takes every n-th element along
    an axis whose `element_strides` is n, and fills what is outside the array with zeros, or with
    NaNs under `nan_fill`.

    `element` is the PTX type of the elements, if it is not the array's own. With a 4-bit or 6-bit
    type, the array is uint8 and `box` counts its bytes, but the kernel's coordinates count values.
    `fp4_padded` is short for "b4x16_p64", under which every 8 bytes land in 16 of shared memory.
    """

    array: AnyArray | View
    box: tuple[int, ...]
    swizzle: int = 0
    fp4_padded: bool = False
    _: KW_ONLY
    element: str | None = None
    element_strides: tuple[int, ...] | None = None
    nan_fill: bool = False
    atom: str = "16B"
    l2_promotion: int = 128

    def at(self, address: int) -> TmaMap:
        """Check the map, and give its fields for an array that starts at `address`."""
        array, element = self.array, self._element()
        steps = (1,) * len(array.shape) if self.element_strides is None else self.element_strides
        for name, sizes in (("box", self.box), ("element_strides", steps)):
            if not isinstance(sizes, Sequence) or not all(isinstance(x, Integral) for x in sizes):
                raise InvalidTypeError(f"{name} is {sizes!r}, but must be a tuple of integers.")
        if array.shape and array.shape[-1] > 1 and array.strides[-1] != array.dtype.itemsize:
            raise InvalidValueError(
                f"a tensor map's last axis has a stride of {array.strides[-1]} bytes, but TMA "
                "needs it contiguous. Transpose the array and the box, or copy the array."
            )
        swizzle_period(self.swizzle)
        if (self.swizzle, self.atom) not in SWIZZLE_MODES:
            raise InvalidValueError(
                f"atom is {self.atom!r} with a swizzle of {self.swizzle}, but must be '16B', or "
                f"one of {ATOMS[1:]} with a swizzle of 128."
            )
        if self.l2_promotion not in L2_PROMOTIONS:
            raise InvalidValueError(
                f"l2_promotion is {self.l2_promotion!r}, but must be one of {L2_PROMOTIONS} bytes."
            )

        def in_elements(sizes: Sequence[int]) -> list[int]:
            inner = [8 * array.dtype.itemsize * int(x) // ELEMENT_BITS[element] for x in sizes[-1:]]
            return [*inner, *sizes[-2::-1]]

        return TmaMap.tiled(
            element=element,
            address=address,
            sizes=in_elements(array.shape),
            strides=array.strides[-2::-1],
            box=in_elements(self.box),
            element_strides=steps[::-1],
            swizzle_mode=SWIZZLE_MODES.index((self.swizzle, self.atom)),
            l2_promotion=L2_PROMOTIONS.index(self.l2_promotion),
            nan_fill=self.nan_fill,
        )

    def _element(self) -> str:
        """A reduction goes by the type, so only what TMA has no name for travels as bare bits."""
        dtype = self.array.dtype
        if dtype.itemsize not in (1, 2, 4, 8) or dtype.hasobject:
            raise InvalidTypeError(
                f"a tensor map's array is {dtype}, but TMA moves numbers of 1, 2, 4 or 8 bytes."
            )
        bits = 8 * dtype.itemsize
        named = "b4x16_p64" if self.fp4_padded and self.element is None else self.element
        if named is None:
            kind = "bf" if dtype == BFLOAT16 else {"i": "s", "f": "f"}.get(dtype.kind, "u")
            return f"{kind}{bits}" if f"{kind}{bits}" in ELEMENTS else f"u{bits}"
        if named not in ELEMENTS or (self.fp4_padded and named != "b4x16_p64"):
            raise InvalidValueError(
                f"element is {named!r}, but must be one of {ELEMENTS}, without fp4_padded."
            )
        if max(ELEMENT_BITS[named], 8) != bits:
            raise InvalidTypeError(
                f"a tensor map's array is {dtype}, but for elements of .{named} it must be "
                f"uint{max(ELEMENT_BITS[named], 8)}, or another type of that size."
            )
        return named


# A tuple is a C struct passed by value, each member on its natural alignment.
Argument: TypeAlias = "View | TensorMap | Scalar | np.generic | tuple[Argument, ...] | None"


def alignment_of(dtype: DType) -> int:
    """Where a scalar may start in a struct. A complex number is CUDA's, and a record is a struct.

    >>> alignment_of(np.dtype("complex64")), alignment_of(np.dtype("int16, 3float32"))
    (8, 4)
    """
    if dtype.names:
        return max(alignment_of(dtype[name].base) for name in dtype.names)
    return dtype.itemsize if dtype.kind == "c" else dtype.alignment


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One kernel launch."""

    source: Source
    entry: str
    grid: Dim3
    block: Dim3
    args: tuple[Argument, ...]
    shared_bytes: int = 0
    cluster: Dim3 | None = None
    overlaps_previous: bool = False  # programmatic dependent launch
    buffers: tuple[Buffer, ...] = ()  # names for dynamic shared memory, which findings quote

    @property
    def array_names(self) -> list[str]:
        """The named arrays that this launch can reach."""
        return list(dict.fromkeys(view.name for view in _views(self.args)))


def _views(argument: Argument) -> Iterator[View]:
    if isinstance(argument, tuple):
        for member in argument:
            yield from _views(member)
    elif isinstance(argument, TensorMap):
        yield argument.array
    elif isinstance(argument, View):
        yield argument


@dataclass
class Program:
    """The launches of one call, in stream order, and the scratch arrays that pass between them."""

    launches: list[Launch] = field(default_factory=list)
    scratch_bytes: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, View] = field(default_factory=dict)

    def output(self, name: str, dtype: DType, shape: tuple[int, ...]) -> View:
        """Ask for a new dense array, which the call returns under `name`."""
        self.outputs[name] = View.dense(name, dtype, shape)
        return self.outputs[name]

    def scratch(self, purpose: str, dtype: DType, shape: tuple[int, ...]) -> View:
        """Reserve an uninitialised array whose rows start on 16 bytes."""
        name = f"scratch {len(self.scratch_bytes)}: {purpose}"
        pitch = round_up(max(shape[-1], 1), VECTOR_BYTES // dtype.itemsize)
        self.scratch_bytes[name] = math.prod(shape[:-1]) * pitch * dtype.itemsize
        return replace(View.dense(name, dtype, (*shape[:-1], pitch)), shape=shape)


# Checks a call and lowers it, given the GPU and a view or scalar for each of the call's names.
# Every view `is_walkable`.
Lower: TypeAlias = Callable[[Gpu, Mapping[str, View | Scalar]], Program]
