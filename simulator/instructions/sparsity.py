"""Sparse tensor-core instructions: A stores two of every four elements, and metadata says which."""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.rare_fragments import metadata_places
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.instructions.decoder import Decoder
from tiletwin.simulator.ptx.syntax import Operand


class Sparsity:
    """How one instruction reads its metadata. A row of A is `stored_bytes` long as it is stored."""

    def __init__(
        self, d: Decoder, element_bits: int, stored_bytes: int, metadata: Operand, selector: Operand
    ) -> None:
        self.slot = d.source(metadata, "b32")
        self._unit_bits = 16 if element_bits > 8 else 8
        self._element_bits = element_bits
        self._is_ordered = "sp" not in d.instruction.modifiers or element_bits == 32
        choices = 32 * self._unit_bits // 8 // stored_bytes
        if d.integer(selector) not in range(choices):
            raise d.error(f"has the selector {d.integer(selector)}, but takes 0 to {choices - 1}.")
        self._places = metadata_places(self._unit_bits // 8, stored_bytes, d.integer(selector))

    def columns(self, metadata: Array) -> Array:
        """The k of each stored element [..., row, element], from one warp's registers."""
        lane, bit = self._places
        positions = (metadata[..., lane] >> bit & 3).astype(np.intp)
        self._check(positions[..., 0::2], positions[..., 1::2])
        units: Array = np.arange(positions.shape[-1]) // 2 * 4 + positions
        if self._element_bits == 32:
            return units[..., 0::2] // 2
        if self._element_bits == 4:
            units = (2 * units[..., None] + [0, 1]).reshape(*units.shape[:-1], -1)
        return units

    def _check(self, first: Array, second: Array) -> None:
        wrong = first >= second if self._is_ordered else first == second
        rule = "two rising positions" if self._is_ordered else "two different positions"
        if self._element_bits == 32:
            wrong, rule = (first % 2 == 1) | (second != first + 1), "0b0100 or 0b1110"
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0])
            raise Trap(
                "descriptor",
                f"row {place[-2]} of this sparse operand has the metadata "
                f"{int(4 * second[place] + first[place]):#06b}, whose meaning is undefined.",
                f"Give every four bits {rule}, even where the elements are zero.",
            )


def facing(a: Array, b: Array, c: Array, columns: Array) -> tuple[Array, Array, Array]:
    """Make each row of A a dense product of its own, with the elements of B that it meets.

    The shapes become [..., m, 1, k], [..., m, n, k] and [..., m, 1, n].
    """
    b, columns = b[..., None, :, :], columns[..., None, :]
    extra = b.ndim - columns.ndim
    met = np.take_along_axis(b[(None,) * -extra], columns[(None,) * extra], axis=-1)
    return a[..., None, :], met, c[..., None, :]
