"""Hypothesis strategies for matmul tests. Each shrinks toward a small, plain case.

An array is drawn as a family and a seed, not element by element, so a large one is as cheap to draw
and to shrink as a small one. The first family is small integers, whose sums can be checked by eye.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from hypothesis import strategies as st

from tiletwin.reference import quantize
from tiletwin.reference.base.arguments import as_triple, check_name
from tiletwin.reference.base.element_types import BFLOAT16, OPERAND_TYPES, Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import round_up
from tiletwin.reference.problem import BLOCKWISE_FORMATS
from tiletwin.reference.scaling.formats import FORMATS, find_format
from tiletwin.reference.scaling.quantized import Quantized
from tiletwin.testing.configs import configs
from tiletwin.testing.values import FAMILIES, hostile, hostile_quantized, names_a_format

__all__ = ["configs", "extents", "operand_pairs", "operands", "quantized", "shapes"]

Shape: TypeAlias = tuple[int, ...] | st.SearchStrategy[tuple[int, ...]]

_SEEDS = st.integers(0, 2**32 - 1)


def extents(
    tile: int, tiles: int = 3, *, multiple_of: int = 1, least: int = 1
) -> st.SearchStrategy[int]:
    """Lengths of up to `tiles` tiles and a little more, mostly at or beside the edge of one."""
    if min(tile, tiles, multiple_of) < 1 or least < 0:
        raise InvalidValueError(
            f"tile, tiles and multiple_of are {tile}, {tiles} and {multiple_of}, but each must be "
            f"1 or more; and least is {least}, but must be 0 or more."
        )
    # Half a tile is often a warp's share, and 8 and 16 are an instruction's.
    offsets = (0, 1, -1, multiple_of, -multiple_of, 8, 16, tile // 2)
    edges = {count * tile + offset for count in range(tiles + 1) for offset in offsets}
    lengths = sorted({round_up(max(least, edge), multiple_of) for edge in edges})
    anywhere = st.integers(lengths[0] // multiple_of, lengths[-1] // multiple_of)
    return st.one_of(
        anywhere.map(lambda count: count * multiple_of),  # first, so that shrinking ends here
        st.sampled_from(lengths),
        st.sampled_from([length for length in lengths if length >= tile - multiple_of]),
    )


def shapes(
    tile: tuple[int, int, int] = (128, 128, 64),
    stages: int = 4,
    *,
    tiles: int = 2,
    multiple_of: tuple[int, int, int] = (1, 1, 1),
    least: int = 1,
) -> st.SearchStrategy[tuple[int, int, int]]:
    """(M, N, K) for a kernel with this (BM, BN, BK) and a ring of this many stages.

    M and N reach just past `tiles` tiles. K clusters where the ring first wraps, and reaches the
    second wrap, where a barrier's phase flips back. With `least=0` there are empty shapes too.
    """
    tile, multiple_of = as_triple(tile, "tile"), as_triple(multiple_of, "multiple_of")
    if stages < 1:
        raise InvalidValueError(f"stages is {stages}, but must be 1 or more.")
    m, n = (extents(tile[i], tiles, multiple_of=multiple_of[i], least=least) for i in (0, 1))
    by_tile = extents(tile[2], stages + 1, multiple_of=multiple_of[2], least=least)
    by_lap = extents(stages * tile[2], 2, multiple_of=multiple_of[2], least=least)
    return st.tuples(m, n, by_tile | by_lap)


def operands(
    shape: Shape, dtype: Any = "bfloat16", families: Sequence[str] = FAMILIES
) -> st.SearchStrategy[Array]:
    """Hostile numpy arrays of one type, and of a shape or a strategy of shapes."""
    return st.builds(hostile, _shapes(shape), st.just(dtype), _families(families), _SEEDS)


@st.composite
def quantized(
    draw: st.DrawFn,
    shape: Shape,
    format: str | None = None,
    families: Sequence[str] = FAMILIES,
) -> Quantized:
    """`Quantized` tensors: hostile codes and scales, or what a recipe makes of hostile values."""
    sizes = draw(_shapes(shape))
    block_format = find_format(format or draw(st.sampled_from(list(FORMATS))))
    family, seed = draw(_families(families)), draw(_SEEDS)
    if draw(st.booleans()):
        recipe = draw(st.sampled_from(block_format.recipes))
        return quantize(hostile(sizes, "float32", family, seed), block_format.name, recipe)
    return hostile_quantized(sizes, block_format.name, family, seed)


@st.composite
def operand_pairs(
    draw: st.DrawFn,
    shape: Shape,
    a: Any = None,
    b: Any = None,
    *,
    transpose_b: bool = True,
    families: Sequence[str] = FAMILIES,
) -> tuple[Any, Any]:
    """(a, b) for an (M, N, K), or for a strategy of them. b is [N, K] unless not `transpose_b`.

    `a` and `b` each name an element type or a block-scaled format. One that is left out is chosen
    to pair with the other. Half the time both come from one family, as underflow and overflow need.
    """
    m, n, k = as_triple(draw(_shapes(shape)), "shape")
    if a is None:
        a = draw(st.sampled_from(OPERAND_TYPES)) if b is None else _activations_for(b)
    b = a if b is None else b
    if names_a_format(b) and not transpose_b:
        raise InvalidValueError(
            f"transpose_b is False, but the blocks of {b} run along K, so b is [N, K]. "
            "Leave transpose_b out."
        )
    family = draw(_families(families))
    b_families = families if draw(st.booleans()) else [family]

    def operand(shape: tuple[int, int], kind: Any, families: Sequence[str]) -> Any:
        return draw((quantized if names_a_format(kind) else operands)(shape, kind, families))

    b_shape = (n, k) if transpose_b else (k, n)
    return operand((m, k), a, [family]), operand(b_shape, b, b_families)


def _activations_for(b: Any) -> Any:
    if not names_a_format(b):
        return b
    return "fp8_1x128" if b.lower() in BLOCKWISE_FORMATS else BFLOAT16


def _shapes(shape: Shape) -> st.SearchStrategy[tuple[int, ...]]:
    return shape if isinstance(shape, st.SearchStrategy) else st.just(shape)


def _families(families: Sequence[str]) -> st.SearchStrategy[str]:
    names = [families] if isinstance(families, str) else families
    for name in names:
        check_name(name, "family", FAMILIES)
    return st.sampled_from(names)
