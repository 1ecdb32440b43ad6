"""Where each dialect puts a weight's codes and scales, and how to bring them to one order.

That order is `Quantized`'s, and is called `rows` here: the weight is [..., N, K], 4-bit codes come
two a byte with the even one in the low nibble, and scales are row-major. The others differ so:

blocks  The 16 bytes of each block have an axis of their own.
tiled   Scales lie in 128×4 tiles, and the even code is in the high nibble.
words   Eight codes along K fill an int32. Eight zero points along N do too.
gptq    Everything is [K, N]. Codes are packed along K, and zero points, less one, along N.
awq     Everything is [K, N] and packed along N, a word holding columns 0, 2, 4, 6, 1, 3, 5, 7.
"""

import numpy as np

from tiletwin.checkpoints.container import CheckpointError
from tiletwin.checkpoints.dialects import Packing
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.scaling.quantized import pack_nibbles, unpack_nibbles

_AWQ_NIBBLE_OF_COLUMN = [0, 4, 1, 5, 2, 6, 3, 7]


def data_shape(stored: tuple[int, ...], packing: Packing) -> tuple[int, ...]:
    """Return the shape of the bytes that `read_codes` gives for a tensor of this shape."""
    if packing == "blocks":
        if len(stored) < 2 or stored[-1] != 16:
            raise CheckpointError(
                f"the blocks have shape {stored}, but gpt-oss stores [..., K / 32, 16]."
            )
        return (*stored[:-2], stored[-2] * 16)
    if len(stored) < 2 or (packing in ("gptq", "awq") and len(stored) > 2):
        raise CheckpointError(f"the elements have shape {stored}, but must be a matrix.")
    *batch, rows, columns = stored
    if packing == "gptq":
        return columns, rows * 4
    if packing == "awq":
        return columns * 8, (rows + 1) // 2
    return (*batch, rows, columns * 4) if packing == "words" else stored


def read_codes(stored: Array, packing: Packing) -> Array:
    """Bring 4-bit codes to our order, as bytes."""
    if packing == "awq":
        return pack_nibbles(_unpack_awq(stored).T)
    data = np.ascontiguousarray(stored.T if packing == "gptq" else stored).view(np.uint8)
    if packing == "tiled":
        return data << 4 | data >> 4
    return data.reshape(data_shape(stored.shape, packing))


def read_zero_points(stored: Array, packing: Packing) -> Array:
    """Unpack zero points to [..., N, groups], one a byte. N comes rounded up to eight."""
    if packing == "words" and stored.dtype == np.int8 and stored.ndim > 1:
        # Older versions of compressed-tensors left them signed and unpacked.
        padding = [(0, 0)] * (stored.ndim - 2) + [(0, -stored.shape[-2] % 8), (0, 0)]
        return np.pad(stored + 8, padding).view(np.uint8)
    if stored.dtype != np.int32 or stored.ndim < 2:
        raise CheckpointError(
            f"the zero points are {stored.dtype.name} of shape {stored.shape}, but must be a "
            "matrix of int32."
        )
    words = stored.swapaxes(-1, -2) if packing == "words" else stored
    return (_unpack_awq(words) if packing == "awq" else _unpack(words)).swapaxes(-1, -2)


def pack_zero_points(zero_points: Array) -> Array:
    """Pack a matrix of zero points into words."""
    padded = np.pad(zero_points, [(0, -len(zero_points) % 8), (0, 0)])
    return np.ascontiguousarray(pack_nibbles(padded.T)).view(np.int32).T


def _unpack(words: Array) -> Array:
    return unpack_nibbles(np.ascontiguousarray(words).view(np.uint8))


def _unpack_awq(words: Array) -> Array:
    rows, columns = words.shape
    nibbles = _unpack(words).reshape(rows, columns, 8)
    return nibbles[..., _AWQ_NIBBLE_OF_COLUMN].reshape(rows, columns * 8)
