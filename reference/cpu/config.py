"""The block sizes of a CPU matmul: a register tile for the microkernel, and a cache tile of B."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tiletwin.reference.base.arguments import check_count, check_name
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT16, FLOAT32, Array, DType, as_dtype
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.integers import cdiv, round_down, round_up

INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
FLOAT_TYPES = (FLOAT32, BFLOAT16, FLOAT16)
BYTE_TYPES = (INT8, UINT8)
CPU_OPERAND_TYPES = (*FLOAT_TYPES, *BYTE_TYPES)

TARGETS = ("avx2", "avx512", "neon", "neon_dotprod", "neoverse_n1", "neon_i8mm")
KIB = 1024


class GemmShape(NamedTuple):
    """A corner or an extent in the three axes of C[M, N] = A[M, K] · B[K, N]."""

    M: int
    N: int
    K: int


# Called with the corner and extent of a finished block, and the whole of C.
ElementwiseEpilogueFnType: TypeAlias = Callable[[GemmShape, GemmShape, Array], object]


class InnerKernelID(IntEnum):
    """The family of instructions that a microkernel uses, which fixes how B is packed."""

    DEFAULT = 0
    VNNI = 1
    NEON = 2
    I8MM = 3

    @property
    def interleave(self) -> int:
        """The steps of K that one instruction consumes, and which are therefore stored together."""
        return {InnerKernelID.VNNI: 4, InnerKernelID.I8MM: 8}.get(self, 1)

    @property
    def rows_per_vector(self) -> int:
        """The rows of C in one accumulator. I8MM's holds a 2 × 2 block."""
        return 2 if self is InnerKernelID.I8MM else 1

    @staticmethod
    def select(target: str, a_type: Any, b_type: Any) -> "InnerKernelID":
        """Pick the kernel that a target has for two operand types.

        >>> InnerKernelID.select("avx512", "uint8", "int8").name
        'VNNI'
        """
        target = _find_target(target)
        a, b = (as_dtype(t, "an operand type", CPU_OPERAND_TYPES) for t in (a_type, b_type))
        if target.startswith("avx"):
            return InnerKernelID.VNNI if (a, b) == (UINT8, INT8) else InnerKernelID.DEFAULT
        if target == "neon_i8mm" and (a, b) in ((UINT8, UINT8), (UINT8, INT8), (INT8, INT8)):
            return InnerKernelID.I8MM
        if target in ("neon_dotprod", "neoverse_n1") and a == b and a in BYTE_TYPES:
            return InnerKernelID.VNNI
        return InnerKernelID.NEON


@dataclass(frozen=True, kw_only=True)
class KernelConfig:
    """The block of C that stays in registers, and the cache set aside for a tile of B.

    A step of K loads `kernel_cols / simd_size` vectors of B and `kernel_rows` values of A, and
    multiplies every pair. So the more of the register file holds C, the fewer loads a product.
    """

    kernel_rows: int
    kernel_cols: int
    simd_size: int  # elements of C in a vector
    pack_bytes: int = 512 * KIB

    def __post_init__(self) -> None:
        for field in fields(self):
            check_count(getattr(self, field.name), field.name)
        self.check_inner_size(self.kernel_cols, "kernel_cols")

    @classmethod
    def for_target(
        cls,
        target: str,
        kernel_id: InnerKernelID = InnerKernelID.DEFAULT,
        *,
        kernel_type_m: int = 0,
        k: int = 0,
    ) -> "KernelConfig":
        """Return a target's usual config. `kernel_type_m` and `k` are hints, 0 when unknown.

        >>> KernelConfig.for_target("avx512")
        KernelConfig(kernel_rows=6, kernel_cols=64, simd_size=16, pack_bytes=524288)
        """
        target = _find_target(target)
        if target == "avx2":
            return cls(kernel_rows=4, kernel_cols=24, simd_size=8, pack_bytes=256 * KIB)
        if target == "avx512":
            rows, vectors = (8, 3) if 0 < kernel_type_m <= 32 else (6, 4)
            return cls(kernel_rows=rows, kernel_cols=16 * vectors, simd_size=16)
        if kernel_id == InnerKernelID.I8MM:
            rows, vectors = 4, 6
        elif target == "neoverse_n1":
            rows, vectors = (4, 4) if k > 0 and k % 4096 == 0 else (8, 2)
        else:
            rows, vectors = (6, 4) if kernel_type_m > 32 else (8, 2)
        return cls(kernel_rows=rows, kernel_cols=4 * vectors, simd_size=4)

    def pack_size(self, b_type: Any) -> int:
        """Count the elements of B that fit the budget."""
        return self.pack_bytes // as_dtype(b_type, "b_type", CPU_OPERAND_TYPES).itemsize

    def tile_n_k(
        self, n: int, k: int, b_type: Any, kernel_id: InnerKernelID = InnerKernelID.DEFAULT
    ) -> tuple[int, int]:
        """Choose the cache tile: as deep as the budget allows, then as wide as is left.

        Depth comes first because C is loaded and stored once for each tile along K.

        >>> KernelConfig.for_target("avx2").tile_n_k(100, 3000, "float32")
        (24, 2730)
        """
        budget, cols, group = self.pack_size(b_type), self.kernel_cols, kernel_id.interleave
        if budget < cols * group:
            raise InvalidValueError(
                f"pack_bytes is {self.pack_bytes}, too few for the smallest tile of B "
                f"({group} × {cols} elements). Raise it, or lower kernel_cols."
            )
        tile_k = min(round_down(budget // cols, group), round_up(max(k, 1), group))
        return cols * min(budget // tile_k // cols, cdiv(max(n, 1), cols)), tile_k

    def check_tile_n_k(self, tile_n_k: tuple[int, int], interleave: int) -> None:
        """Refuse a cache tile that would split a panel, or the steps of one instruction."""
        if np.shape(tile_n_k) != (2,):
            raise InvalidTypeError(f"tile_n_k is {tile_n_k!r}, but must be (tile_n, tile_k).")
        tile_n, tile_k = tile_n_k
        check_count(tile_n, "tile_n")
        check_count(tile_k, "tile_k")
        if tile_n % self.kernel_cols or tile_k % interleave:
            raise InvalidValueError(
                f"tile_n_k is {tile_n_k}, but must be multiples of kernel_cols "
                f"({self.kernel_cols}) and of the kernel's interleave ({interleave}). Use "
                f"{(round_up(tile_n, self.kernel_cols), round_up(tile_k, interleave))}."
            )

    def check_inner_size(self, inner_size: int, what: str = "inner_size") -> None:
        """Refuse a panel that is not a whole number of vectors wide."""
        check_count(inner_size, what)
        if inner_size % self.simd_size:
            raise InvalidValueError(
                f"{what} is {inner_size}, but must be a multiple of the vector width, "
                f"simd_size = {self.simd_size}. Use {round_up(inner_size, self.simd_size)}."
            )


def check_operands(
    a_shape: tuple[int, ...], a_type: DType, k_n: tuple[int, ...], b_type: DType
) -> None:
    """Refuse operands that cannot be multiplied. `k_n` is B's extent, however it is stored."""
    if a_type != b_type and not (a_type in BYTE_TYPES and b_type in BYTE_TYPES):
        raise InvalidTypeError(
            f"a is {a_type.name} and b is {b_type.name}, but they must be one float type, or both "
            "8-bit integers. Convert one of them."
        )
    if a_shape[1] != k_n[0]:
        raise InvalidValueError(
            f"a has K = {a_shape[1]}, but b has K = {k_n[0]} and N = {k_n[1]}. B is [K, N], or "
            "[N, K] with transpose_b=True."
        )


def check_is_config(config: object) -> None:
    if not isinstance(config, KernelConfig):
        raise InvalidTypeError(
            f"config is {config!r}, but must be a KernelConfig, such as "
            "KernelConfig.for_target('avx2')."
        )


def as_kernel_id(value: Any) -> InnerKernelID:
    """Read an id, or its number."""
    if value not in list(InnerKernelID):
        names = ", ".join(f"InnerKernelID.{known.name}" for known in InnerKernelID)
        raise InvalidValueError(f"kernel_id is {value!r}, but must be one of {names}.")
    return InnerKernelID(value)


def _find_target(target: str) -> str:
    name = str(target).lower()
    check_name(name, "target", TARGETS)
    return name
