"""The multiply-add of each operand type, behind one shape: a 32-bit word in each lane.

A word holds one float32, four bytes, two int16 or one int32, all from consecutive steps of K. Every
instruction multiplies the words of two vectors and adds into a 32-bit lane, so one packer and one
microkernel serve them all.
"""

from dataclasses import dataclass

import numpy as np

from tiletwin.hw.cpu.ir import Function, Type, Value
from tiletwin.hw.cpu.targets import Target
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT16, FLOAT32, DType
from tiletwin.reference.cpu.config import FLOAT_TYPES, INT8, UINT8

WORD = 4  # bytes
SIGN_BITS = 0x80808080  # of the four bytes in a word
_NAN = 0x7FFFFFFF


@dataclass(frozen=True)
class MultiplyAdd:
    """How a target multiplies words.

    A byte dot product fixes the signedness of A once B's is known. If A has the other kind, its
    top bits are flipped (`flips_a`), which shifts every element by 128. The sums are then off by
    just what a row of zeros would give after the same flip, and that is subtracted.
    """

    target: Target
    instruction: str
    interleave: int  # steps of K in a word
    b_is_signed: bool = True
    flips_a: bool = False

    @staticmethod
    def of(target: Target, a_type: DType, b_type: DType) -> "MultiplyAdd":
        on_x86 = target.machine == "x86_64"
        if b_type in FLOAT_TYPES:
            return MultiplyAdd(target, "fma", 1)
        if not target.has_byte_dot:
            # AVX2's byte multiply saturates, so exact sums need bytes widened to 16 bits.
            return MultiplyAdd(target, "pmaddwd", 2) if on_x86 else MultiplyAdd(target, "mla", 1)
        signed = b_type == INT8
        if on_x86:  # one operand is unsigned and the other signed
            return MultiplyAdd(target, "vpdpbusd", 4, signed, flips_a=a_type == b_type)
        return MultiplyAdd(
            target, "sdot" if signed else "udot", 4, signed, flips_a=a_type != b_type
        )

    @property
    def lanes(self) -> int:
        return self.target.config.simd_size

    @property
    def is_float(self) -> bool:
        return self.instruction == "fma"

    @property
    def word(self) -> Type:
        return Type("float" if self.is_float else "i32")

    @property
    def vector(self) -> Type:
        return Type(self.word.element, self.lanes)

    @property
    def packed_type(self) -> DType:
        """The type of an element of B inside a word."""
        if self.is_float:
            return FLOAT32
        return np.dtype(f"i{WORD // self.interleave}") if self.b_is_signed else UINT8

    def load_widened(self, function: Function, address: Value, dtype: DType, count: int) -> Value:
        """Load elements of an operand, as the bits that they have inside a word."""
        if self.is_float:
            return load_float32(function, address, dtype, count).convert("bitcast", "i32")
        extend = "zext" if dtype == UINT8 else "sext"
        elements = function.load(address, Type("i8", count))
        return elements.convert(extend, f"i{32 // self.interleave}")

    def multiply_add(self, total: Value, a: Value, b: Value) -> Value:
        """Return `total + a · b` in each lane."""
        call, vector, bits = total.function.intrinsic, self.vector, 32 * self.lanes
        if self.instruction == "fma":
            return call(f"fma.{vector.suffix}", vector, a, b, total)
        if self.instruction == "mla":
            return total + a * b
        part, parts = f"i{32 // self.interleave}", self.lanes * self.interleave
        a, b = a.convert("bitcast", part, parts), b.convert("bitcast", part, parts)
        if self.instruction == "pmaddwd":
            name = "x86.avx512.pmaddw.d.512" if bits == 512 else "x86.avx2.pmadd.wd"
            return total + call(name, vector, a, b)
        if self.instruction == "vpdpbusd":
            unsigned, signed = (a, b) if self.b_is_signed else (b, a)
            return call(f"x86.avx512.vpdpbusd.{bits}", vector, total, unsigned, signed)
        return call(f"aarch64.neon.{self.instruction}.v4i32.v16i8", vector, total, a, b)


def load_float32(function: Function, address: Value, dtype: DType, count: int) -> Value:
    """Load floats of any width as float32, which is exact."""
    if dtype == FLOAT16:
        return function.load(address, Type("half", count)).convert("fpext", "float")
    if dtype == BFLOAT16:  # the top half of a float32
        halves = function.load(address, Type("i16", count))
        return (halves.convert("zext", "i32") << 16).convert("bitcast", "float")
    return function.load(address, Type("float", count))


def narrow(x: Value, dtype: DType) -> Value:
    """Return the bits of float32 rounded to an output type, to nearest even and with one NaN.

    Which operand's NaN an instruction passes on depends on the CPU and on register allocation.
    """
    is_number, bits = x.compare("fcmp ord", x), x.convert("bitcast", "i32")
    if dtype == FLOAT16:
        bits = x.convert("fptrunc", "half").convert("bitcast", "i16")
    elif dtype == BFLOAT16:
        bits = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).convert("trunc", "i16")
    return bits.where(is_number, _NAN >> 32 - 8 * dtype.itemsize)
