"""Lower a call to `quantize`: one launch, and two before it where it needs a tensor scale."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tiletwin.hw.program.launches import Argument, Launch, Program, Scalar, View
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT16, FLOAT32, ptx_name
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.scaling.formats import UINT8
from tiletwin.reference.scaling.request import QuantizeRequest

RUN = 16  # values along K that a thread owns in each of its rows
MAX_AXIS = 2**31 - 1024  # indices along an axis are 32-bit, and a tile may overhang the edge

_INPUT_NAMES = {FLOAT32: "f32", FLOAT16: "f16", BFLOAT16: "bf16"}


@dataclass(frozen=True)
class Tile:
    """The part of a matrix that one CTA reads. It changes the speed, never the bytes."""

    threads: int
    lanes_per_row: int
    passes: int

    @property
    def defines(self) -> dict[str, int | str]:
        return {
            "THREADS": self.threads,
            "RUN": RUN,
            "LANES_PER_ROW": self.lanes_per_row,
            "PASSES": self.passes,
        }

    def count(self, rows: int, k: int) -> int:
        """Count the tiles that cover a matrix."""
        tile_rows = self.threads // self.lanes_per_row * self.passes
        return cdiv(rows, tile_rows) * cdiv(k, self.lanes_per_row * RUN)


SQUARE_TILE = Tile(threads=256, lanes_per_row=8, passes=4)  # 128×128: one tall block
WIDE_TILE = Tile(threads=128, lanes_per_row=32, passes=4)  # 16×512: long reads of each row
NARROW_TILE = Tile(threads=128, lanes_per_row=8, passes=2)  # 32×128: for a short or strided K
_LEAST_WIDE_K = 2048  # below this, a wide tile's overhang would idle too many lanes


def lower_quantize(
    request: QuantizeRequest, gpu: Gpu, views: Mapping[str, View | Scalar]
) -> Program:
    """Return the launches that quantize the view "x", by any tensor scale in "given"."""
    format, given, x = request.format, views.get("given"), views["x"]
    assert isinstance(x, View)
    x = x.as_matrix()
    rows, k = x.shape
    _check_limits(gpu, rows, k)

    program = Program()
    data = program.output("data", request.data_dtype, request.data_shape)
    scales = program.output("scales", request.scale_dtype, request.scales_shape)
    zero_points = None
    if request.has_zero_points:
        zero_points = program.output("zero_points", UINT8, request.scales_shape)
    defines: dict[str, int | str] = {
        "Element": ptx_name(format.element).upper(),
        "ScaleBits": f"uint{8 * request.scale_dtype.itemsize}_t",
        "RECIPE": request.recipe.upper(),
        "Input": _INPUT_NAMES[x.dtype],
        "WHOLE_ROWS": format.scales_whole_rows,
        "PER_TENSOR": format.per_tensor,
        "BLOCK": format.block or RUN,
        "BLOCK_ROWS": format.block_rows,
        "LOADS_VECTORS": k % RUN == 0 and x.is_aligned,
        "STORES_VECTORS": k % RUN == 0,
    }
    if format.scales_whole_rows and not format.per_tensor:
        _lower_rows(program, x, data, scales, defines)
        return program
    found = None
    if given is None and (format.has_tensor_scale or format.per_tensor):
        stored = scales if format.per_tensor else program.output("tensor_scale", FLOAT32, ())
        found = _lower_tensor_scale(program, x, stored, defines)
    if rows == 0 or k == 0:
        return program

    if format.block_rows > 1:
        tile, layer_rows = SQUARE_TILE, request.shape[-2]
    else:
        is_wide = k >= _LEAST_WIDE_K and x.strides[1] == x.dtype.itemsize
        tile, layer_rows = WIDE_TILE if is_wide else NARROW_TILE, rows
    pointer = given if isinstance(given, View) else None
    value = given if isinstance(given, Scalar) else np.float32(1)
    program.launches.append(
        Launch(
            source=our_source("quantize/quantize.cu", defines | tile.defines),
            entry="quantize",
            grid=(rows // layer_rows * tile.count(layer_rows, k), 1, 1),
            block=(tile.threads, 1, 1),
            args=(data, scales, zero_points, _as_struct(x, layer_rows), found, pointer, value),
        )
    )
    return program


def _lower_rows(
    program: Program, x: View, data: View, scales: View, defines: dict[str, int | str]
) -> None:
    """Give each row a CTA, whose threads take a few runs each."""
    rows, k = x.shape
    threads = next((count for count in (32, 128) if k <= 4 * count * RUN), 256)
    if rows:
        program.launches.append(
            Launch(
                source=our_source("quantize/rows.cu", defines | Tile(threads, threads, 1).defines),
                entry="quantize_rows",
                grid=(rows, 1, 1),
                block=(threads, 1, 1),
                args=(data if k else None, scales, _as_struct(x, rows)),
            )
        )


def _lower_tensor_scale(
    program: Program, x: View, stored: View, defines: dict[str, int | str]
) -> View:
    """Add the launches that find a tensor scale, and return where they leave it."""
    tile = SQUARE_TILE  # the largest, so that the last kernel has the fewest maxima to read
    source = our_source("quantize/tensor_scale.cu", defines | tile.defines)
    count = tile.count(*x.shape)
    maxima = program.scratch("tile maxima", FLOAT32, (count,))
    found = program.scratch("tensor scale, both ways up", FLOAT32, (2,))

    def launch(entry: str, ctas: int, *args: Argument) -> None:
        grid, block = (ctas, 1, 1), (tile.threads, 1, 1)
        program.launches.append(
            Launch(source=source, entry=entry, grid=grid, block=block, args=args)
        )

    if count:
        launch("find_tile_maxima", count, maxima, _as_struct(x, x.shape[0]))
    launch("choose_tensor_scale", 1, found, stored, maxima if count else None, np.int32(count))
    return found


def _as_struct(x: View, layer_rows: int) -> Argument:
    """Spell a view as the kernels' `Matrix`."""
    return (x, *map(np.int64, x.strides), np.uint32(layer_rows), np.uint32(x.shape[1]))


def _check_limits(gpu: Gpu, rows: int, k: int) -> None:
    if gpu.capability < 80:
        raise InvalidValueError(
            f"the {gpu.name} is {gpu.arch}, but the quantizing kernels need sm_80 or later. "
            "reference.quantize gives the same bytes."
        )
    if max(rows, k) > MAX_AXIS:
        raise InvalidValueError(
            f"x has {rows} rows of {k} values, and the limit for each is {MAX_AXIS}. "
            "Reshape it, or quantize it in parts."
        )
