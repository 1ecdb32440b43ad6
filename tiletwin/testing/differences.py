"""Say how two arrays of one shape and type differ: how many, by how much, and where."""

import ml_dtypes
import numpy as np

from tiletwin.reference.base.element_types import Array, bits
from tiletwin.reference.base.integers import round_down

_TILE_SIZES = (8, 16, 32, 64, 128, 256)
_EXAMPLES = 3
_LEAST_FOR_A_FACTOR = 4  # different values. Fewer could share one by chance


def describe(actual: Array, expected: Array) -> list[str]:
    """Return the lines of a report on arrays that differ somewhere."""
    wrong = bits(actual) != bits(expected)
    count = np.count_nonzero(wrong)
    lines = [f"{count} of {wrong.size} elements differ ({count / wrong.size:.2%})"]
    lines.append(f"Size: {_how_much(actual[wrong], expected[wrong])}.")
    if wrong.ndim and count > 1:
        lines.append(f"Where: {_where(wrong.reshape(-1, wrong.shape[-1]))}.")
    for position in np.flatnonzero(wrong)[:_EXAMPLES]:
        index = tuple(map(int, np.unravel_index(position, wrong.shape)))
        lines.append(f"  {list(index)} is {_show(actual, index)}, not {_show(expected, index)}")
    return lines


def ulps_apart(x: Array, y: Array) -> Array:
    """Count the steps from one representable value to the next that lead from x to y.

    >>> ulps_apart(np.float16([1, -0.0, -6e-8]), np.float16([1.001, 0, 6e-8])).tolist()
    [1, 0, 2]
    """
    first, second = _rank(x), _rank(y)
    return np.maximum(first, second) - np.minimum(first, second)


def _rank(x: Array) -> Array:
    """Number the values of a type in rising order. Both zeros get the same number."""
    if x.dtype.kind in "iub":
        return x.astype(np.uint64) ^ np.uint64(1 << 63 if x.dtype.kind == "i" else 0)
    limits = ml_dtypes.finfo(x.dtype)
    codes, sign_bit = bits(x).astype(np.uint64), np.uint64(1 << limits.bits - 1)
    if limits.min > 0:  # E8M0 has no sign
        return codes
    return np.where(codes & sign_bit, sign_bit - (codes ^ sign_bit), sign_bit + codes)


def _how_much(actual: Array, expected: Array) -> str:
    with np.errstate(invalid="ignore"):
        actual_nan, expected_nan = np.isnan(actual), np.isnan(expected)
    numbers = ~(actual_nan | expected_nan)
    ulps = ulps_apart(actual[numbers], expected[numbers])
    parts = []
    if ulps.any():
        largest, median = ulps.max(), int(np.median(ulps[ulps > 0]))
        parts.append("1 ulp" if largest == 1 else f"up to {largest} ulps (median {median})")
    for mask, text in [
        (ulps == 0, "in the sign of a zero"),
        (actual_nan & ~expected_nan, "NaN where a number is expected"),
        (expected_nan & ~actual_nan, "not NaN where one is expected"),
        (actual_nan & expected_nan, "in the bits of a NaN"),
    ]:
        if mask.any():
            parts.append(f"{np.count_nonzero(mask)} {text}")
    if not bits(actual).any() and ulps.any():
        parts.append("all of them are zero, as if never written")
    return "; ".join(parts)


def _where(wrong: Array) -> str:
    """Name the simplest region that holds every difference. Leading axes count as rows."""
    (height, width), (rows, columns) = wrong.shape, np.nonzero(wrong)
    extent = f"{_range('row', rows)}, {_range('column', columns)}"
    if height == 1:
        return _range("column", columns)
    if rows.min() == rows.max():
        return f"one row: {extent}"
    if columns.min() == columns.max() and width > 1:
        return f"one column: {extent}"

    for size in _TILE_SIZES:
        last_row, last_column = round_down(height, size), round_down(width, size)
        bottom = rows >= last_row if last_row else np.zeros(len(rows), bool)
        right = columns >= last_column if last_column else np.zeros(len(rows), bool)
        if (bottom | right).all():
            edge = "bottom" if bottom.all() else "right" if right.all() else "bottom and right"
            return f"the {edge} edge, past the last whole tile of {size}: {extent}"
        corners = [(axis.min() // size, axis.max() // size) for axis in (rows, columns)]
        if size < max(height, width) and all(first == last for first, last in corners):
            return f"one {size}×{size} tile, number ({corners[0][0]}, {corners[1][0]}): {extent}"
    in_rows, in_columns = (np.count_nonzero(wrong.any(axis=axis)) for axis in (1, 0))
    return f"spread over {in_rows} of {height} rows and {in_columns} of {width} columns: {extent}"


def _range(name: str, indices: Array) -> str:
    first, last = indices.min(), indices.max()
    return f"{name} {first}" if first == last else f"{name}s {first} to {last}"


def _show(x: Array, index: tuple[int, ...]) -> str:
    return f"{x[index]!s} (0x{bits(x)[index]:0{2 * x.itemsize}x})"


def common_factor(actual: Array, expected: Array) -> float | None:
    """Return the one factor that turns `expected` into `actual`, if there is one and it is not 1.

    Each side has been rounded once, and the sums may have been added in another order. The
    allowance for that is small beside the error that the factor explains.

    >>> common_factor(np.float16([3, -6, 0, 12, 15]), np.float16([1, -2, 0, 4, 5]))
    3.0
    """
    if actual.dtype.kind in "iubc":
        return None
    limits = ml_dtypes.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        x, y = (array.astype(np.float64).ravel() for array in (actual, expected))
        usable = np.isfinite(x) & np.isfinite(y) & (y != 0)
        if len(np.unique(y[usable][:1000])) < _LEAST_FOR_A_FACTOR:
            return None
        factor = float(np.median(x[usable] / y[usable]))
        if factor == 0 or abs(factor - 1) <= 4 * float(limits.eps):
            return None
        noise = min(abs(factor), abs(factor - 1)) * np.median(np.abs(y[usable])) / 256
        noise += float(limits.smallest_subnormal) * max(1, abs(factor))
        close = np.abs(x - factor * y) <= 2 * float(limits.eps) * np.abs(x) + noise
        overflows = ~np.isfinite(x) & ~(np.abs(factor * y) < float(limits.max))
    return factor if np.all(close | overflows | ~np.isfinite(y)) else None
