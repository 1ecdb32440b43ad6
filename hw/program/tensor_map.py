"""A tensor map as TMA reads it: NVIDIA's 128 bytes, and the rules that their fields must keep.

NVIDIA calls the layout opaque, but ptxas spells it out for `tensormap.replace`, and CuTe DSL writes
it without the driver. Axes are in the PTX's order, innermost first, which is the reverse of
numpy's. Messages use numpy's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES, LINE_BYTES, SWIZZLES

TENSOR_MAP_BYTES = 128
MAX_RANK = 5
MAX_BOX = 256
MAX_SIZE = 1 << 32
MAX_STRIDE = 1 << 40
MAX_ELEMENT_STRIDE = 8

# The bits of each element type, in the order of `tensormap.replace`'s codes. The last three are
# packed, and the last two of those are padded in shared memory, where 16 values take 16 bytes.
ELEMENT_BITS = {
    **{"u8": 8, "u16": 16, "u32": 32, "s32": 32, "u64": 64, "s64": 64, "f16": 16, "f32": 32},
    **{"f32.ftz": 32, "f64": 64, "bf16": 16, "tf32": 32, "tf32.ftz": 32},
    **{"b4x16": 4, "b4x16_p64": 4, "b6x16_p32": 6},
}
ELEMENTS = tuple(ELEMENT_BITS)
DRIVER_ELEMENTS = (*ELEMENTS[:8], "f64", "bf16", "f32.ftz", *ELEMENTS[11:])  # CUtensorMapDataType
# CUtensorMapSwizzle's modes, as a width in bytes and what stays together under it.
ATOMS = ("16B", "32B", "32B_flip_8B", "64B")
SWIZZLE_MODES = (*((width, "16B") for width in SWIZZLES), *((LINE_BYTES, x) for x in ATOMS[1:]))
L2_PROMOTIONS = (0, 64, 128, 256)

_STORED_ELEMENTS = tuple(name for name in ELEMENTS if "tf32" not in name)  # TF32 is a flag on f32
_PADDED_BOX, _PADDED_ALIGNMENT = 128, 32
_MAX_BOX_BYTES = 228 << 10


class Field(NamedTuple):
    """Some bits of the map, which is read as one little-endian integer."""

    start: int
    width: int

    def read(self, word: int) -> int:
        return word >> self.start & (1 << self.width) - 1

    def write(self, word: int, value: int) -> int:
        return word ^ (self.read(word) ^ value % (1 << self.width)) << self.start


# By the names that `tensormap.replace` gives them, where it has any.
FIELDS = {
    "global_address": Field(0, 64),
    "im2col": Field(64, 1),
    "rank": Field(68, 3),  # less one
    "elemtype": Field(71, 4),
    "interleave_layout": Field(75, 2),
    "swizzle_mode": Field(77, 2),
    "fill_mode": Field(79, 1),
    "tf32": Field(80, 1),
    "l2_promotion": Field(81, 2),
    "swizzle_atomicity": Field(83, 2),
    # The driver writes these two as well, but TMA works without them.
    "box_bytes": Field(512, 32),
    "swizzle_period": Field(576, 32),
}
# These have an entry for each axis, which is stored less one.
AXIS_FIELDS = {
    "global_dim": [Field(256 + 32 * axis, 32) for axis in range(MAX_RANK)],
    "element_stride": [Field(416 + 3 * axis, 3) for axis in range(MAX_RANK)],
    "box_dim": [Field(440 + 8 * axis, 8) for axis in range(MAX_RANK)],
}
# A stride counts 16 bytes, in a low and a high part.
_STRIDES = [(Field(96 + 32 * axis, 32), Field(224 + 4 * axis, 4)) for axis in range(MAX_RANK - 1)]


def replace_field(word: int, name: str, value: int, axis: int = 0) -> int:
    """Change one field of a map, as `tensormap.replace` does."""
    if name == "global_stride":
        low, high = _STRIDES[axis]
        return high.write(low.write(word, value >> 4), value >> 36)
    if name in AXIS_FIELDS:
        return AXIS_FIELDS[name][axis].write(word, value - 1)
    if name == "elemtype":
        if "tf32" in ELEMENTS[value]:
            word = FIELDS["tf32"].write(word, 1)
        value = _STORED_ELEMENTS.index(ELEMENTS[value].replace("tf32", "f32"))
    return FIELDS[name].write(word, value)


@dataclass(frozen=True, kw_only=True)
class TmaMap:
    """The fields of a tiled tensor map. Sizes count elements, which may be of 4 or 6 bits."""

    element: str  # one of ELEMENTS
    address: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, from the second axis on
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int  # none, 16 bytes or 32 bytes, as 0, 1 or 2
    swizzle_mode: int  # an index of SWIZZLE_MODES
    l2_promotion: int  # an index of L2_PROMOTIONS
    nan_fill: bool

    @classmethod
    def tiled(
        cls,
        *,
        element: str,
        address: int,
        sizes: Sequence[int],
        strides: Sequence[int],
        box: Sequence[int],
        element_strides: Sequence[int] | None = None,
        interleave: int = 0,
        swizzle_mode: int = 0,
        l2_promotion: int = 0,
        nan_fill: bool = False,
    ) -> "TmaMap":
        """Take the arguments of `cuTensorMapEncodeTiled`, which has one error for every rule."""
        steps = [1] * len(sizes) if element_strides is None else element_strides
        result = cls(
            element=element,
            address=address,
            sizes=tuple(map(int, sizes)),
            strides=tuple(map(int, strides)),
            box=tuple(map(int, box)),
            element_strides=tuple(map(int, steps)),
            interleave=interleave,
            swizzle_mode=swizzle_mode,
            l2_promotion=l2_promotion,
            nan_fill=bool(nan_fill),
        )
        result.check()
        return result

    def encode(self) -> bytes:
        """Return the bytes that the driver writes."""
        width, atom = SWIZZLE_MODES[self.swizzle_mode]
        values = {
            "global_address": self.address,
            "rank": len(self.sizes) - 1,
            "elemtype": ELEMENTS.index(self.element),
            "interleave_layout": self.interleave,
            "swizzle_mode": SWIZZLES.index(width),
            "fill_mode": self.nan_fill,
            "l2_promotion": self.l2_promotion,
            "swizzle_atomicity": ATOMS.index(atom),
            "box_bytes": self._whole_steps_bytes,
            "swizzle_period": 8 * width or CHUNK_BYTES,
        }
        lists = {
            "global_dim": self.sizes,
            "global_stride": self.strides,
            "box_dim": self.box,
            "element_stride": self.element_strides,
        }
        word = 0
        for name, value in values.items():
            word = replace_field(word, name, value)
        for name, entries in lists.items():
            for axis, entry in enumerate(entries):
                word = replace_field(word, name, entry, axis)
        return word.to_bytes(TENSOR_MAP_BYTES, "little")

    @classmethod
    def decode(cls, data: bytes) -> "TmaMap":
        """Read a map, and refuse one that the driver would not have encoded."""
        word = int.from_bytes(data, "little")
        values = {name: field.read(word) for name, field in FIELDS.items()}
        rank, swizzle = values["rank"] + 1, SWIZZLES[values["swizzle_mode"]]
        if values["im2col"]:
            raise InvalidValueError("it is an im2col map, and only tiled maps are modelled.")
        if values["elemtype"] >= len(_STORED_ELEMENTS) or rank > MAX_RANK:
            raise InvalidValueError("its bytes are not those of any tensor map.")
        element = _STORED_ELEMENTS[values["elemtype"]]
        atom = ATOMS[values["swizzle_atomicity"] if swizzle == LINE_BYTES else 0]
        lists = {
            name: [field.read(word) + 1 for field in fields[:rank]]
            for name, fields in AXIS_FIELDS.items()
        }
        return cls.tiled(
            element=element.replace("f32", "tf32") if values["tf32"] else element,
            address=values["global_address"],
            sizes=lists["global_dim"],
            strides=[x.read(word) << 4 | y.read(word) << 36 for x, y in _STRIDES[: rank - 1]],
            box=lists["box_dim"],
            element_strides=lists["element_stride"],
            interleave=values["interleave_layout"],
            swizzle_mode=SWIZZLE_MODES.index((swizzle, atom)),
            l2_promotion=values["l2_promotion"],
            nan_fill=bool(values["fill_mode"]),
        )

    @property
    def swizzle(self) -> int:
        return SWIZZLE_MODES[self.swizzle_mode][0]

    @property
    def atom(self) -> str:
        return SWIZZLE_MODES[self.swizzle_mode][1]

    @property
    def atom_bytes(self) -> int:
        return int(self.atom[:2])

    @property
    def is_padded(self) -> bool:
        return "_p" in self.element

    @property
    def _whole_steps_bytes(self) -> int:
        """The driver's measure of a box."""
        steps = zip(self.box, self.element_strides, strict=True)
        return self.bytes_of(math.prod(size // step for size, step in steps))

    def bytes_of(self, elements: int) -> int:
        """The room that elements take in global memory."""
        return elements * ELEMENT_BITS[self.element] // 8

    def check_gpu(self, gpu: Gpu) -> None:
        if gpu.capability < 100 and (ELEMENT_BITS[self.element] < 8 or self.atom != ATOMS[0]):
            raise InvalidValueError(
                f"a tensor map has elements of .{self.element} and atoms of {self.atom}, but the "
                f"{gpu.name} takes only whole bytes and atoms of 16B. Choose a Blackwell gpu."
            )

    def check(self) -> None:
        self._check_options()
        self._check_tensor()
        self._check_box()

    def _check_options(self) -> None:
        codes = {
            "interleave": (self.interleave, 3),
            "swizzle mode": (self.swizzle_mode, len(SWIZZLE_MODES)),
            "L2 promotion": (self.l2_promotion, len(L2_PROMOTIONS)),
        }
        for name, (code, count) in codes.items():
            if code not in range(count):
                raise InvalidValueError(
                    f"a tensor map's {name} is {code}, but must be 0 to {count - 1}."
                )
        if self.nan_fill and "f" not in self.element:
            raise InvalidValueError(
                f"a tensor map of .{self.element} has no NaN to fill with. Fill with zeros, or use "
                "a float type of 16 bits or more."
            )
        lacks_swizzle = self.interleave == 2 and self.swizzle != 32
        if self.interleave and (len(self.sizes) < 3 or lacks_swizzle):
            raise InvalidValueError(
                "an interleaved tensor map needs at least 3 axes, and a 32-byte interleave needs "
                "the 32-byte swizzle."
            )

    def _check_tensor(self) -> None:
        rank = len(self.sizes)
        if not 1 <= rank <= MAX_RANK or not all(1 <= size <= MAX_SIZE for size in self.sizes):
            raise InvalidValueError(
                f"a tensor map's array has shape {self.sizes[::-1]}, but TMA needs 1 to {MAX_RANK} "
                "axes, each of size 1 to 2**32."
            )
        if self.element == "b4x16" and self.sizes[0] % 2:
            raise InvalidValueError(
                f"a tensor map's rows have {self.sizes[0]} 4-bit values, but must fill whole bytes."
            )
        alignment = _PADDED_ALIGNMENT if self.is_padded or self.interleave == 2 else CHUNK_BYTES
        if self.address % alignment:
            raise InvalidValueError(
                f"a tensor map's array starts {self.address % alignment} bytes past a multiple of "
                f"{alignment}, but TMA needs it on one. Copy the array, or slice at an aligned "
                "column."
            )
        for axis, stride in enumerate(self.strides[::-1]):
            if stride % alignment or not 0 <= stride < MAX_STRIDE:
                raise InvalidValueError(
                    f"axis {axis} of a tensor map has a stride of {stride} bytes, but TMA needs a "
                    f"multiple of {alignment} from 0 to 2**40. Pad the rows, and pass a slice."
                )

    def _check_box(self) -> None:
        rank, box, steps = len(self.sizes), self.box[::-1], self.element_strides[::-1]
        if len(box) != rank or not all(1 <= size <= MAX_BOX for size in box):
            raise InvalidValueError(
                f"box is {box}, but needs a size from 1 to {MAX_BOX} for each of the array's "
                f"{rank} axes. Cover a larger tile with several copies."
            )
        if len(steps) != rank or not all(1 <= step <= MAX_ELEMENT_STRIDE for step in steps):
            raise InvalidValueError(
                f"element_strides is {steps}, but needs a step from 1 to {MAX_ELEMENT_STRIDE} for "
                f"each of the array's {rank} axes."
            )
        if self._whole_steps_bytes > _MAX_BOX_BYTES:
            raise InvalidValueError(
                f"box is {box}, which takes {self._whole_steps_bytes} bytes, but shared memory has "
                f"{_MAX_BOX_BYTES}. Cover the tile with several copies."
            )
        if self.is_padded:
            self._check_padded()
            return
        bits = ELEMENT_BITS[self.element]
        row = f"box is {box}, whose rows have {box[-1] * bits / 8:g} bytes"
        if box[-1] * bits % (8 * CHUNK_BYTES):
            raise InvalidValueError(
                f"{row}, but TMA needs a multiple of {CHUNK_BYTES}. Make the last size a multiple "
                f"of {8 * CHUNK_BYTES // bits}."
            )
        if 0 < self.swizzle < self.bytes_of(box[-1]) and not self.interleave:
            raise InvalidValueError(
                f"{row}, but a {self.swizzle}-byte swizzle takes at most {self.swizzle}. Make the "
                f"last size {8 * self.swizzle // bits}, and cover the tile with several copies."
            )

    def _check_padded(self) -> None:
        width = self.bytes_of(_PADDED_BOX)
        atoms = ("16B", "32B", "64B")[: 2 if self.element == "b4x16_p64" else 3]
        if self.box[0] != _PADDED_BOX or self.sizes[0] % _PADDED_BOX:
            raise InvalidValueError(
                f"a tensor map of .{self.element} has rows of {self.bytes_of(self.sizes[0])} bytes "
                f"and a box {self.bytes_of(self.box[0])} bytes wide, but needs a box of {width} "
                f"bytes ({_PADDED_BOX} values), and rows that are a multiple of that."
            )
        if self.swizzle not in (0, LINE_BYTES) or self.atom not in atoms:
            raise InvalidValueError(
                f"a tensor map of .{self.element} has a {self.swizzle}-byte swizzle with atoms of "
                f"{self.atom}, but needs none, or 128 bytes with atoms of {' or '.join(atoms)}."
            )
