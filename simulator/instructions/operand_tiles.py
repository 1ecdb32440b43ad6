"""Read a tensor core's operand through its descriptor."""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.descriptors import Major, MatrixDescriptor
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.core.doubts import Doubt
from tiletwin.simulator.core.tiles import OperandTile
from tiletwin.simulator.machine.shared_memory import SharedMemory
from tiletwin.simulator.machine.warp import WarpAccess


def read_operand(
    shared: SharedMemory,
    descriptor: MatrixDescriptor,
    rows: int,
    itemsize: int,
    major: Major,
    access: WarpAccess,
    name: str,
) -> Array:
    """Return the 32 bytes [..., row, 32] of each row of the operand called `name`."""
    operand = OperandTile(descriptor, rows, itemsize, major, name)
    chunks = operand.chunks
    if access.masks_of is None:
        access.warp.machine.checks.feed(shared, operand, access)
    pieces = shared.read(chunks.ravel(), CHUNK_BYTES, access)
    lines = pieces.reshape(*pieces.shape[:-2], len(chunks), -1)
    if major == "k":
        return lines
    return np.ascontiguousarray(lines.view(f"u{itemsize}")[..., :rows].swapaxes(-1, -2)).view(
        np.uint8
    )


def undefined_rows(
    shared: SharedMemory,
    descriptor: MatrixDescriptor,
    rows: int,
    itemsize: int,
    major: Major,
    access: WarpAccess,
) -> Doubt | None:
    """Which rows of the operand that `access` has just read have undefined bits, if any do."""
    origin, access.undefined = access.undefined, None
    if origin is None:
        return None
    masks = read_operand(shared, descriptor, rows, itemsize, major, access.for_masks(origin), "")
    return Doubt(np.asarray(masks.any(axis=-1)), origin._replace(is_copy=False))
