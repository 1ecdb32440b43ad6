"""The order in which a matmul adds up its products, as data.

A `Product` fixes the bits, in this order:

1. MX and NVFP4 operands are widened to bfloat16, unless the instruction is block-scaled (tcgen05).
   int4 is widened to 16 bits, and so are FP8 and int8 beside a 16-bit operand.
   Below sm_89, FP8 operands are widened to float16.
2. Each slice of K in its `Chains` is one chain of instructions from zero. With promotion, a fresh
   chain starts every `promotion_interval` from the slice's start, and is added into a float32
   total that starts at zero. Blockwise FP8 adds it as fma(chain, scale_a · scale_b, total).
   A chain of int8 is exact, and is rounded to float32 at its end.
3. Warp groups add their sums in float32 by halving: group i takes group i + h, for h = W/2 ... 1.
4. With split K, each CTA's sum is rounded to `split_k_reduction_type`, and these are added in
   rising order, each add rounded to that type.
5. If an operand has a tensor scale, the sum is multiplied by alpha = (m_a · m_b) / (d_a · d_b),
   three float32 operations. A scale is its operand's m or, if it divides, its d; the others are 1.
6. The sum is multiplied by the scale of b's whole row or tensor, and then by a's. If both are
   fp8_tensor, it is multiplied once, by their product.
7. The epilogue runs, then SwiGLU if there is an `order`, then the cast to `out_type`.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiletwin.reference.arithmetic.definition import Factors
from tiletwin.reference.arithmetic.sums import sum_products
from tiletwin.reference.arithmetic.table import INTEGER_ARITHMETIC, Arithmetic, find_arithmetic
from tiletwin.reference.base.arrays import to_numpy
from tiletwin.reference.base.element_types import (
    FLOAT16,
    FLOAT32,
    FP8_TYPES,
    INT8,
    Array,
    DType,
    narrow,
)
from tiletwin.reference.base.integers import cdiv, spans
from tiletwin.reference.base.progress import Tally
from tiletwin.reference.kernels.family import Product
from tiletwin.reference.problem import Operand
from tiletwin.reference.scaling.quantized import Quantized, widen

_LEAST_BAND = 64  # rows


@dataclass(frozen=True, kw_only=True)
class Summation:
    """All that decides the float32 sums of a[M, K] · b[N, K]ᵀ, and nothing about tiles or speed."""

    a: Factors
    b: Factors
    arithmetic: Arithmetic
    partitions: list[list[slice]]  # K, cut between CTAs and then between a CTA's warp groups
    reduction_type: DType  # in which the CTAs' sums are kept and added
    promotion_interval: int | None
    alpha: np.float32 | None  # the tensor scales, as one factor

    def sums(self, tally: Tally | None = None) -> Array:
        """Return the float32 values [M, N] that the epilogue starts from."""
        (m, k), n = self.a.elements.shape, len(self.b.elements)
        tally = tally or Tally(m * n * k)
        with np.errstate(all="ignore"):
            if sum(map(len, self.partitions)) == 1:
                sums = self._one_cta(self.partitions[0], tally)
            else:
                # Up to eight partial sums are held at once, so take an eighth of the rows.
                sums = np.empty((m, n), FLOAT32)
                for rows in spans(m, max(cdiv(m, 8), _LEAST_BAND)):
                    sums[rows] = replace(self, a=self.a.rows(rows))._all_ctas(tally)
            if self.alpha is not None:
                sums *= self.alpha
            if self.b.row_scales is not None:
                sums *= self.b.row_scales.T
            if self.a.row_scales is not None:
                sums *= self.a.row_scales
        return sums

    def _all_ctas(self, tally: Tally) -> Array:
        """With split K, each CTA's sum and each add between them is rounded."""
        partials = (self._one_cta(slices, tally) for slices in self.partitions)
        if len(self.partitions) > 1:
            partials = (narrow(partial, self.reduction_type) for partial in partials)
        return functools.reduce(np.add, partials)

    def _one_cta(self, slices: list[slice], tally: Tally) -> Array:
        """Add warp groups by halving, whose last add is the even groups' sum plus the odd ones'."""
        if len(slices) > 1:
            sums = self._one_cta(slices[0::2], tally)
            sums += self._one_cta(slices[1::2], tally)
            return sums
        a, b = (x.depths(slices[0].start, slices[0].stop) for x in (self.a, self.b))
        return sum_products(self.arithmetic, a, b, interval=self.promotion_interval, tally=tally)


def plan_summation(product: Product[Any], a: Operand, b: Operand) -> Summation:
    """Read the order of summation off a product's config."""
    problem, chains = product.problem, product.chains
    left = _factors(product, a, problem.m, k_is_last=True)
    right = _factors(product, b, problem.n, k_is_last=problem.transpose_b)
    if problem.merges_scales:
        with np.errstate(all="ignore"):
            merged = to_numpy(a.scales).reshape(()) * to_numpy(b.scales).reshape(())
        left = left._replace(row_scales=np.broadcast_to(merged, (problem.m, 1)))
        right = right._replace(row_scales=None)
    types = left.elements.dtype, right.elements.dtype
    arithmetic = INTEGER_ARITHMETIC
    if problem.a_type != INT8:
        arithmetic = find_arithmetic(problem.gpu, product.instruction, *types, kind=chains.kind)
    return Summation(
        a=left,
        b=right,
        arithmetic=arithmetic,
        partitions=chains.partitions,
        reduction_type=chains.reduction_type,
        promotion_interval=product.promotion_interval,
        alpha=_alpha(a, b),
    )


def _factors(product: Product[Any], x: Operand, rows: int, k_is_last: bool) -> Factors:
    """Return what the tensor cores are fed: [rows, K] elements, with any scales still to apply."""
    problem = product.problem
    if not isinstance(x, Quantized):
        elements = to_numpy(x) if k_is_last else to_numpy(x).T
    elif problem.widens and not product.chains.block_scaled:
        elements = widen(x, problem.a_type)
    else:
        elements = x.elements()
    if elements.dtype in FP8_TYPES and problem.gpu.capability < 89:
        elements = elements.astype(FLOAT16)
    factors = Factors(elements.reshape(rows, problem.k))
    if not isinstance(x, Quantized):
        return factors

    format, scales = x.block_format, x.block_scales()
    if format.scales_whole_rows:
        return factors._replace(row_scales=np.broadcast_to(scales.reshape(-1, 1), (rows, 1)))
    if not (problem.is_blockwise or product.chains.block_scaled):
        return factors
    if format.block_rows > 1:
        scales = scales.repeat(format.block_rows, axis=-2)[..., : x.shape[-2], :]
    return factors._replace(scales=scales.reshape(rows, scales.shape[-1]), block=format.block)


def _alpha(*operands: Operand) -> np.float32 | None:
    scaled = [x for x in operands if isinstance(x, Quantized) and x.tensor_scale is not None]
    multiplier = divisor = np.float32(1)
    with np.errstate(all="ignore"):
        for operand in scaled:
            if operand.tensor_scale_divides:
                divisor *= operand.tensor_scale_value()
            else:
                multiplier *= operand.tensor_scale_value()
        return multiplier / divisor if scaled else None
