"""FP4 and FP6 in shared memory, where 16 values start every 16 bytes, and in a byte each."""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES


def unpack_chunks(chunks: Array, bits: int) -> Array:
    """Give a byte each to the 16 elements of 4 or 6 bits that start every 16 bytes.

    >>> unpack_chunks(np.full(16, 0x21, np.uint8), 4)[:4].tolist()
    [1, 2, 1, 2]
    """
    stream = np.unpackbits(chunks.reshape(-1, CHUNK_BYTES), axis=1, bitorder="little")
    elements = stream[:, : 16 * bits].reshape(-1, 16, bits)
    return np.packbits(elements, axis=2, bitorder="little").reshape(chunks.shape)


def pack_chunks(elements: Array, bits: int) -> Array:
    """The reverse of `unpack_chunks`, with zeros in the gaps."""
    stream = np.unpackbits(elements.reshape(-1, 16, 1), axis=2, count=bits, bitorder="little")
    packed = np.packbits(stream.reshape(-1, 16 * bits), axis=1, bitorder="little")
    return np.pad(packed, [(0, 0), (0, CHUNK_BYTES - 2 * bits)]).reshape(elements.shape)
