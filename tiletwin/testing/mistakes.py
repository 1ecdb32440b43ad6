"""The usual mistakes. Each yields its variants, as a description and the summation that results."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from tiletwin.reference.arithmetic.definition import Factors, accumulate
from tiletwin.reference.arithmetic.table import INSTRUCTIONS, find_arithmetic
from tiletwin.reference.base.arrays import to_numpy
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    E4M3,
    E8M0,
    FLOAT16,
    FLOAT32,
    Array,
    bits,
)
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.base.gpus import ARCHITECTURES
from tiletwin.reference.base.integers import cdiv, round_down, round_up, spans
from tiletwin.reference.base.progress import Tally
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.reference.calls.summation import Summation, plan_summation
from tiletwin.reference.kernels.family import Product
from tiletwin.reference.kernels.registry import configure
from tiletwin.reference.layouts.scale_tiles import tile_scales, tiled_size, untile_scales
from tiletwin.reference.problem import Operand
from tiletwin.reference.scaling.quantized import Quantized

Variants: TypeAlias = Iterator[tuple[str, Summation]]
Mistake: TypeAlias = Callable[[Product[Any], Operand, Operand, Summation], Variants]
Misreadings: TypeAlias = Iterator[tuple[str, Quantized]]

_TILE_DEPTHS = (8, 16, 32, 64, 128, 256)


def _swapped_nibbles(q: Quantized) -> Misreadings:
    if q.block_format.per_byte == 2:
        data = to_numpy(q.data)
        yield "the nibbles of {} are swapped", replace(q, data=data << 4 | data >> 4)


def _inverted_scale(q: Quantized) -> Misreadings:
    if q.tensor_scale is not None:
        flipped = replace(q, tensor_scale_divides=not q.tensor_scale_divides)
        yield "the tensor scale of {} is inverted", flipped
        with np.errstate(all="ignore"):
            reciprocal = np.asarray(1 / q.tensor_scales())
        yield "the tensor scale of {} is inverted", replace(q, tensor_scale=reciprocal)
        absent = replace(q, tensor_scale=None, tensor_scale_divides=False)
        yield "the tensor scale of {} is left out", absent
    scales = q.block_scales()
    with np.errstate(all="ignore"):
        inverted = (1 / scales.astype(FLOAT32)).astype(scales.dtype)
    yield "the block scales of {} are inverted", replace(q, scales=inverted)
    yield "the block scales of {} are left out", replace(q, scales=np.ones_like(scales))


def casts(scales: Array) -> Iterator[tuple[str, Array]]:
    """What float32 scales become in the types that they may pass through, if that changes them."""
    with np.errstate(all="ignore"):
        found = {f"rounded to {dtype}": scales.astype(dtype) for dtype in (BFLOAT16, FLOAT16, E4M3)}
        found["truncated to bfloat16"] = (bits(scales) & np.uint32(0xFFFF0000)).view(FLOAT32)
        found["cast to an integer"] = np.trunc(scales)
        for way, whole in (("up", np.ceil), ("down", np.floor)):
            power = np.exp2(whole(np.log2(scales.astype(np.float64))))
            found[f"rounded {way} to a power of two"] = power
        found["rounded to E8M0"] = scales.astype(E8M0)
        changed = {text: np.asarray(x).astype(FLOAT32) for text, x in found.items()}
    return ((text, x) for text, x in changed.items() if not np.array_equal(x, scales))


def _cast_scale(q: Quantized) -> Misreadings:
    if q.tensor_scale is not None:
        for text, scale in casts(np.asarray(q.tensor_scale_value())):
            yield f"the tensor scale of {{}} is {text}", replace(q, tensor_scale=scale)
    if not q.block_format.is_microscaled:
        for text, scales in casts(q.block_scales().astype(FLOAT32)):
            yield f"the scales of {{}} are {text}", replace(q, scales=scales.astype(q.scale_type))


def _wrong_scale_layout(q: Quantized) -> Misreadings:
    if q.block_format.scales_whole_rows:
        return
    plain = q.block_scales().reshape(-1, q.scales.shape[-1])

    def with_scales(flat: Array) -> Quantized:
        return replace(q, scales=flat.ravel()[: plain.size].reshape(q.scales.shape))

    if plain.dtype in (E8M0, E4M3):
        padded = np.pad(bits(plain).ravel(), (0, tiled_size(*plain.shape) - plain.size))
        text = "the scales of {} are untiled, but were read in the 128×4 tiled layout"
        yield text, with_scales(untile_scales(padded, plain.shape))
        text = "the scales of {} are in the 128×4 tiled layout, but were read as untiled"
        yield text, with_scales(tile_scales(plain))
    text = "the scales of {} are row-major, but were read as column-major"
    yield text, with_scales(plain.reshape(plain.shape[::-1]).T)


def _in_either_operand(misread: Callable[[Quantized], Misreadings]) -> Mistake:
    """Make a mistake in the first operand, in the second, and in both."""

    def mistake(product: Product[Any], a: Operand, b: Operand, right: Summation) -> Variants:
        a_name, b_name = ("x", "w") if product.problem.order else ("a", "b")
        in_a, in_b = (list(misread(x)) if isinstance(x, Quantized) else [] for x in (a, b))
        for text, wrong_a in in_a:
            yield text.format(a_name), plan_summation(product, wrong_a, b)
        for text, wrong_b in in_b:
            yield text.format(b_name), plan_summation(product, a, wrong_b)
        for (text, wrong_a), (other_text, wrong_b) in itertools.product(in_a, in_b):
            if text == other_text:
                yield text.format("both operands"), plan_summation(product, wrong_a, wrong_b)

    return mistake


def _rounded_operands(product: Product[Any], a: Operand, b: Operand, right: Summation) -> Variants:
    """Tensor cores drop the 13 low bits of a float32. Most libraries round them away first."""
    if right.a.elements.dtype != FLOAT32:
        return

    def to_tf32(x: Array, ties_away: bool) -> Array:
        word = bits(x)
        half = np.uint32(0x1000) if ties_away else 0xFFF + (word >> 13 & 1)
        return np.where(np.isfinite(x), (word + half) & np.uint32(0xFFFFE000), word).view(FLOAT32)

    for way, ties_away in (("as cvt.rna does", True), ("with ties to even", False)):
        left, other = (Factors(to_tf32(x.elements, ties_away)) for x in (right.a, right.b))
        text = f"rounded to TF32, {way}, where the tensor core alone truncates"
        yield f"the operands are {text}", replace(right, a=left, b=other)
        yield f"only the first operand is {text}", replace(right, a=left)
        yield f"only the second operand is {text}", replace(right, b=other)


def _narrowed_operands(product: Product[Any], a: Operand, b: Operand, right: Summation) -> Variants:
    """Multiply in 16 bits, as autocast does, or a kernel that applies every scale beforehand."""
    problem = product.problem
    is_quantized = isinstance(a, Quantized) or isinstance(b, Quantized)
    if not is_quantized and problem.a_type != FLOAT32:
        return
    values = [to_numpy(x.dequantize() if isinstance(x, Quantized) else x) for x in (a, b)]
    for dtype in (BFLOAT16, FLOAT16):
        with np.errstate(all="ignore"):
            left, other = (x.astype(dtype) for x in values)
        plain = check_matmul(left, other, gpu=problem.gpu, transpose_b=problem.transpose_b)
        text = f"first {'multiplied by their scales and ' * is_quantized}rounded to {dtype}"
        yield f"the operands are {text}", plan_summation(plain, left, other)


class _InFloat16(Summation):
    """A summation whose instructions keep their accumulator in float16."""

    def _one_cta(self, slices: list[slice], tally: Tally) -> Array:
        a, b = (x.depths(slices[0].start, slices[-1].stop) for x in (self.a, self.b))
        sums = np.zeros((len(a.elements), len(b.elements)), FLOAT16)
        for rows, columns in itertools.product(*(spans(size, 64) for size in sums.shape)):
            tile = sums[rows, columns]
            tile[...] = accumulate(self.arithmetic, a.rows(rows), b.rows(columns), tile)
        return sums.astype(FLOAT32)


def _float16_sums(product: Product[Any], a: Operand, b: Operand, right: Summation) -> Variants:
    if right.a.scales is not None:
        return
    types = right.a.elements.dtype, right.b.elements.dtype
    whole = replace(_InFloat16(**vars(right)), partitions=[[slice(0, product.problem.k)]])
    for instruction in dict.fromkeys((product.instruction, "mma")):
        with suppress(TiletwinError):  # these operands have no such instruction
            half = find_arithmetic(product.problem.gpu, instruction, *types, accumulator=FLOAT16)
            yield "the accumulator is float16", replace(whole, arithmetic=half)


def _dropped_tail(product: Product[Any], a: Operand, b: Operand, right: Summation) -> Variants:
    for stop in sorted({round_down(product.problem.k - 1, depth) for depth in _TILE_DEPTHS})[::-1]:
        if stop > 0:
            partitions = [
                [slice(min(part.start, stop), min(part.stop, stop)) for part in parts]
                for parts in right.partitions
            ]
            text = f"the K tail is dropped: only the first {stop} of {product.problem.k} are summed"
            yield text, replace(right, partitions=partitions)


def _split_k(product: Product[Any], a: Operand, b: Operand, right: Summation) -> Variants:
    k = product.problem.k
    if right.partitions != [[slice(0, k)]]:
        yield "split-K is not used", replace(right, partitions=[[slice(0, k)]])
    grain = max(right.arithmetic.depth, right.a.block)  # no kernel cuts inside either
    lengths = {
        round_up(cdiv(k, count), max(depth, grain))
        for count, depth in itertools.product((*range(2, 9), 16), _TILE_DEPTHS)
    }
    for length in sorted((length for length in lengths if 0 < length < k), reverse=True):
        parts = spans(k, length)
        text = f"split-K into {len(parts)} slices of {length}"
        for dtype in dict.fromkeys([FLOAT32, product.problem.out_type]):
            split = replace(right, partitions=[[part] for part in parts], reduction_type=dtype)
            yield f"{text}, added in order in {dtype.name}", split
        if len(parts) in (4, 8):
            yield f"{text}, added by halving", replace(right, partitions=[parts])


def _promotion(product: Product[Any], a: Operand, b: Operand, right: Summation) -> Variants:
    if right.a.scales is not None:
        return  # the scales say where a chain must end
    if right.promotion_interval:
        text = "there is no promotion, as with use_fast_accum=True"
        yield text, replace(right, promotion_interval=None)
    for interval in (32, 64, 128, 256, 512, 1024):
        if interval != right.promotion_interval and interval < product.problem.k:
            text = f"the promotion interval is {interval}: a fresh sum starts that often"
            yield text, replace(right, promotion_interval=interval)


def _other_gpu(product: Product[Any], a: Operand, b: Operand, right: Summation) -> Variants:
    """Try each other GPU's default kernel, and then its every instruction with no other change."""
    problem, seen = product.problem, set()
    for gpu in ARCHITECTURES:
        candidates = []
        with suppress(TiletwinError):  # it cannot multiply these operands
            moved = configure(replace(problem, gpu=gpu))
            if not problem.is_blockwise and gpu.capability != problem.gpu.capability:
                candidates.append((moved.instruction, plan_summation(moved, a, b)))
        types = right.a.elements.dtype, right.b.elements.dtype
        for instruction in INSTRUCTIONS:
            with suppress(TiletwinError):
                other = find_arithmetic(gpu, instruction, *types, kind=right.arithmetic.kind)
                candidates.append((instruction, replace(right, arithmetic=other)))
                if not problem.is_blockwise:
                    unpromoted = replace(right, arithmetic=other, promotion_interval=None)
                    candidates.append((instruction, unpromoted))
        for instruction, summation in candidates:
            key = (_adding(summation), summation.promotion_interval, str(summation.partitions))
            if _adding(summation) != _adding(right) and key not in seen:
                seen.add(key)
                yield f"the arithmetic is that of {instruction} on the {gpu.name}", summation


def _adding(summation: Summation) -> tuple[object, ...]:
    return summation.arithmetic.adder, summation.arithmetic.method, summation.a.elements.dtype


MISTAKES: dict[str, Mistake] = {
    "swapped nibbles": _in_either_operand(_swapped_nibbles),
    "an inverted scale": _in_either_operand(_inverted_scale),
    "a rounded scale": _in_either_operand(_cast_scale),
    "an untiled scale": _in_either_operand(_wrong_scale_layout),
    "operands rounded to TF32": _rounded_operands,
    "operands rounded to 16 bits": _narrowed_operands,
    "a float16 accumulator": _float16_sums,
    "a dropped K tail": _dropped_tail,
    "split-K": _split_k,
    "another promotion interval": _promotion,
    "another GPU's arithmetic": _other_gpu,
}
