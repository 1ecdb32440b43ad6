"""A quantized weight on disk: work its format out from its scales and the config, and decode it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NoReturn, TypeAlias

import numpy as np

from tiletwin.checkpoints import packing
from tiletwin.checkpoints.container import CheckpointError, Entry
from tiletwin.checkpoints.dialects import EXPONENTS, FLOATS, INT4_ORDERS, Dialect
from tiletwin.checkpoints.model_config import ModelConfig
from tiletwin.reference.base.element_types import E4M3, E5M2, E8M0, FLOAT32, Array
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.layouts.scale_tiles import untile_scales
from tiletwin.reference.scaling.quantized import Quantized, unpack_nibbles

Block: TypeAlias = tuple[int, int]  # the rows and columns that share a scale

ALL = 1 << 60  # a side longer than any matrix's, and a multiple of every format's

# The formats for each element type under float scales, the coarsest first.
_FORMATS: dict[str, dict[str, Block]] = {
    "fp8": {
        "fp8_tensor": (ALL, ALL),
        "fp8_row": (1, ALL),
        "fp8_128x128": (128, 128),
        "fp8_1x128": (1, 128),
    },
    "int8": {"int8_row": (1, ALL)},
    "int4": {"int4_1x128": (1, 128), "int4_1x64": (1, 64), "int4_1x32": (1, 32)},
}


@dataclass(frozen=True)
class RefusedEntry:
    """A weight that cannot be decoded, and why."""

    name: str
    data: Entry
    reason: str

    @property
    def parts(self) -> list[Entry]:
        return [self.data]

    def read(self) -> NoReturn:
        raise CheckpointError(f"{self.name!r}: {self.reason}")


@dataclass(frozen=True, kw_only=True)
class WeightScales:
    """All of a weight but its codes."""

    format: str | None  # None if no format of ours has its blocks
    shape: tuple[int, ...]
    block: Block
    scales: Array
    zero_points: Array | None = None
    tensor_scale: float | Array | None = None
    group_index: Array | None = None

    def spread(self, grid: Array, block: Block) -> Array:
        """Repeat the scales or the zero points, so that there is one for each smaller block."""
        rows = np.arange(0, self.shape[-2], block[0]) // self.block[0]
        columns = np.arange(0, self.shape[-1], block[1]) // self.block[1]
        columns = columns if self.group_index is None else self.group_index
        return grid.take(rows, axis=-2).take(columns, axis=-1)


@dataclass(frozen=True, kw_only=True)
class QuantizedEntry:
    """The tensors of a quantized weight."""

    name: str
    dialect: Dialect
    config: ModelConfig = field(repr=False)
    data: Entry
    scales: Entry
    tensor_scale: Entry | None
    shape: Entry | None
    zero_points: Entry | None
    group_index: Entry | None
    calibrated: Mapping[str, Entry]  # the activations' scales, by their endings

    @property
    def parts(self) -> list[Entry]:
        others = (self.tensor_scale, self.shape, self.zero_points, self.group_index)
        return [self.data, self.scales, *filter(None, others)]

    def read(self) -> Quantized | Array:
        try:
            scaling, data = self.read_scaling(), self.data.read()
            if self.dialect.element in ("fp4", "int4"):
                data = packing.read_codes(data, self.dialect.packing)
                data = data[..., : cdiv(scaling.shape[-1], 2)]
            return self._quantized(scaling, data) if scaling.format else self._values(scaling, data)
        except TiletwinError as error:
            raise CheckpointError(f"{self.name!r}: {error}") from None

    def read_scaling(self) -> WeightScales:
        """Read and check all but the codes, which are most of the bytes."""
        *batch, width = packing.data_shape(self.data.shape, self.dialect.packing)
        if self.dialect.element == "int4":
            return self._int4_scaling((*batch, 2 * width))
        if self.dialect.element == "fp4":
            return self._fp4_scaling((*batch, 2 * width))
        return self._byte_scaling((*batch, width))

    def _fp4_scaling(self, shape: tuple[int, ...]) -> WeightScales:
        format, size, dtype = ("nvfp4", 16, E4M3) if self.tensor_scale else ("mxfp4", 32, E8M0)
        scales = self._untiled_scales(shape, size)
        _find_block(scales.shape, shape, [(1, size)])
        scaling = WeightScales(
            format=format, shape=shape, block=(1, size), scales=scales.view(dtype)
        )
        if self.tensor_scale is None:
            return scaling
        return replace(scaling, tensor_scale=_read_tensor_scale(self.tensor_scale, shape))

    def _byte_scaling(self, shape: tuple[int, ...]) -> WeightScales:
        """FP8 and int8 come with a scale for each tensor, row, group or block."""
        scales = _as_grid(self._untiled_scales(shape, 32), shape)
        scales = scales.view(E8M0) if self.scales.code in EXPONENTS else scales
        blocks = [*(self.config.blocks or [(128, 128)]), (ALL, ALL), (1, ALL)]
        blocks += [*self.config.groups, (1, 128), (1, 32)]
        is_mx = scales.dtype == E8M0 and scales.shape == _grid(shape, (1, 32))
        if is_mx and self.dialect.element == "fp8":
            format = "mxfp8_e5m2" if self.data.dtype == E5M2 else "mxfp8"
            return WeightScales(format=format, shape=shape, block=(1, 32), scales=scales)
        block = _find_block(scales.shape, shape, blocks)
        scaling = WeightScales(format=None, shape=shape, block=block, scales=scales.astype(FLOAT32))
        return scaling if self.data.dtype == E5M2 else self._with_format(scaling)

    def _int4_scaling(self, shape: tuple[int, ...]) -> WeightScales:
        shape = self._int4_shape(shape)
        scales, k = self.scales.read(), shape[-1]
        scales = _as_grid(scales, shape) if self.dialect.packing == "words" else scales.T
        count = scales.shape[-1] if scales.ndim else 0
        exact = [(1, k // count)] if count and k and k % count == 0 else []
        blocks = [*self.config.groups, (1, ALL), *exact]
        block = _find_block(scales.shape, shape, blocks)
        scaling = WeightScales(
            format=None,
            shape=shape,
            block=(1, ALL) if block[1] > k else block,
            scales=scales,
            zero_points=self._read_zero_points(scales.shape),
            group_index=self._read_group_index(k, block[1], count),
        )
        return self._with_format(scaling) if scaling.group_index is None else scaling

    def _int4_shape(self, padded: tuple[int, ...]) -> tuple[int, ...]:
        """Return the weight's shape, and refuse other widths and orders under the same names."""
        if self.shape is None:
            order, bits = self.config.int4_order, self.config.word("bits", "w_bit")
            if order not in INT4_ORDERS:
                raise CheckpointError(
                    f"the config says that it is packed for {order!r}, but tiletwin reads GPTQ's "
                    "own order and AWQ's gemm."
                )
            if bits not in ("", "4") and not self.config.word("dynamic"):
                raise CheckpointError(f"it has {bits} bits, but tiletwin reads 4-bit integers.")
            return padded
        shape = tuple(int(size) for size in self.shape.read().reshape(-1))
        # Stacked experts may each have the shape of one matrix.
        shape = (*padded[:-2], *shape[-2:])
        if len(shape) != len(padded) or (*shape[:-1], cdiv(shape[-1], 8) * 8) != padded:
            raise CheckpointError(
                f"its shape is {shape}, but as 4-bit integers its words hold {padded}. "
                "tiletwin reads no other width."
            )
        return shape

    def _read_zero_points(self, grid: tuple[int, ...]) -> Array | None:
        if self.zero_points is None:
            schemes = [scheme for scheme in self.config.schemes if scheme.get("type") == "int"]
            if schemes and all(scheme.get("symmetric") is False for scheme in schemes):
                raise CheckpointError("the config says asymmetric, but it has no zero points.")
            return None
        zero_points = packing.read_zero_points(self.zero_points.read(), self.dialect.packing)
        if zero_points.shape != (*grid[:-2], cdiv(grid[-2], 8) * 8, grid[-1]):
            raise CheckpointError(
                f"the zero points have shape {self.zero_points.shape}, which does not fit scales "
                f"of shape {self.scales.shape} at 4 bits each. tiletwin reads no other width."
            )
        zero_points = zero_points[..., : grid[-2], :]
        if not self.stores_zero_points_less_one:
            return zero_points
        if not self.config.quantization and zero_points.size and (zero_points == 8).all():
            raise CheckpointError(
                "its zero points look like gptq_v2's, which differ from GPTQ's by one, and no "
                "config says which they are. Pass the model's folder."
            )
        return np.asarray((zero_points + 1) & 15)

    @property
    def stores_zero_points_less_one(self) -> bool:
        return self.dialect.packing == "gptq" and INT4_ORDERS[self.config.int4_order]

    def _read_group_index(self, k: int, size: int, count: int) -> Array | None:
        """Return each column's group, unless the groups simply follow one another."""
        if self.group_index is None:
            return None
        index: Array = self.group_index.read()
        if index.shape == (k,) and index.dtype.kind == "i":
            # compressed-tensors leaves -1 throughout where it did not shuffle.
            if (index == np.arange(k) // size).all() or (index == -1).all():
                return None
            if ((index >= 0) & (index < count)).all():
                return index
        raise CheckpointError(
            f"{self.group_index.name!r} must give each of {k} columns one of {count} groups."
        )

    def _untiled_scales(self, shape: tuple[int, ...], size: int) -> Array:
        scales: Array = self.scales.read()
        if self.dialect.packing == "tiled":
            scales = untile_scales(scales, _grid(shape, (1, size)))
        return scales

    def _with_format(self, scaling: WeightScales) -> WeightScales:
        """Choose the coarsest format whose blocks each lie inside one of the weight's."""
        for format, block in _FORMATS[self.dialect.element].items():
            if all(side % part == 0 for side, part in zip(scaling.block, block, strict=True)):
                return replace(scaling, format=format)
        return scaling

    def _quantized(self, scaling: WeightScales, data: Array) -> Quantized:
        assert scaling.format
        scales, zero_points = scaling.scales, scaling.zero_points
        if block := _FORMATS.get(self.dialect.element, {}).get(scaling.format):
            scales = scaling.spread(scales, block)
            zero_points = None if zero_points is None else scaling.spread(zero_points, block)
        elif self.scales.code == "U8":
            scales = scales.view(np.uint8)  # as stored
        return Quantized(
            format=scaling.format,
            data=data,
            scales=scales,
            shape=scaling.shape,
            zero_points=zero_points,
            tensor_scale=scaling.tensor_scale,
            tensor_scale_divides=self.dialect.tensor_scale_divides,
        )

    def _values(self, scaling: WeightScales, data: Array) -> Array:
        if self.dialect.element == "int4":
            values = unpack_nibbles(data)[..., : scaling.shape[-1]].astype(FLOAT32)
            zero_points = scaling.zero_points
            values -= 8 if zero_points is None else scaling.spread(zero_points, (1, 1))
        else:
            values = (data.view(E4M3) if data.dtype == np.uint8 else data).astype(FLOAT32)
        with np.errstate(all="ignore"):
            values *= scaling.spread(scaling.scales, (1, 1))
        return values


def read_floats(entry: Entry) -> Array:
    """Read a tensor that must hold floats, as a flat array of float32."""
    if entry.code not in FLOATS:
        raise CheckpointError(f"{entry.name!r} is {entry.code}, but must be float32.")
    return entry.read().astype(FLOAT32).reshape(-1)


def _read_tensor_scale(entry: Entry, shape: tuple[int, ...]) -> float | Array:
    """Read one tensor scale, or one for each of the stacked matrices."""
    values, batch = read_floats(entry), shape[:-2]
    # Where gate and up are stacked, each may have its own copy of the scale.
    if batch and entry.shape == (*batch, 2) and (values[::2] == values[1::2]).all():
        values = values[::2]
    if values.size not in (1, math.prod(batch)):
        raise CheckpointError(
            f"{entry.name!r} has shape {entry.shape}, but must be one float32 for each matrix."
        )
    for value in values:
        if not 0 < value < math.inf:
            raise CheckpointError(f"tensor_scale is {value}, but must be positive and finite.")
    return float(values[0]) if values.size == 1 else values.reshape(batch)


def _grid(shape: tuple[int, ...], block: Block) -> tuple[int, ...]:
    return (*shape[:-2], cdiv(shape[-2], block[0]), cdiv(shape[-1], block[1]))


def _as_grid(scales: Array, shape: tuple[int, ...]) -> Array:
    """Give scales an axis for each of the weight's. Writers drop or add axes of length one."""
    *batch, rows, k = shape
    if scales.size == 1:
        return np.broadcast_to(scales.reshape(()), (*batch, 1, 1))
    if scales.shape in ((*batch,), (*batch, 1)):
        return scales.reshape(*batch, 1, 1)
    # Stacked experts may be [K, N], so the scales of square ones could belong to either side.
    if scales.shape == (*batch, rows) and not (batch and rows == k):
        return scales[..., None]
    if scales.ndim == len(shape) + 2 and scales.shape[-3] == scales.shape[-1] == 1:
        return scales[..., 0, :, 0]  # ModelOpt's blocks
    return scales


def _find_block(grid: tuple[int, ...], shape: tuple[int, ...], blocks: list[Block]) -> Block:
    """Return the first of the blocks that gives a weight of this shape its grid of scales."""
    for block in blocks:
        if _grid(shape, block) == grid:
            return block
    raise CheckpointError(
        f"scales have shape {grid}, but a weight of shape {shape} needs "
        f"{' or '.join(dict.fromkeys(str(_grid(shape, block)) for block in blocks))}."
    )
