"""The order in which a matmul adds up its products, as data. `problem` spells the rules out."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from tiletwin.reference.arithmetic import definition
from tiletwin.reference.arithmetic.sums import sum_products
from tiletwin.reference.arithmetic.table import Arithmetic, find_arithmetic
from tiletwin.reference.base.arrays import to_numpy
from tiletwin.reference.base.element_types import FLOAT16, FLOAT32, FP8_TYPES, Array, DType, narrow
from tiletwin.reference.base.integers import cdiv, spans
from tiletwin.reference.base.progress import Progress, Tally
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.problem import Operand, Problem
from tiletwin.reference.scaling.quantized import Quantized, widen

_LEAST_BAND = 64  # rows


@dataclass(frozen=True, kw_only=True)
class Summation:
    """All that decides the float32 sums of a[M, K] · b[N, K]ᵀ, and nothing about tiles or speed."""

    a: definition.Operand
    b: definition.Operand
    arithmetic: Arithmetic
    partitions: list[list[slice]]  # K, cut between CTAs and then between a CTA's warp groups
    reduction_type: DType  # in which the CTAs' sums are kept and added
    promotion_interval: int | None
    alpha: np.float32 | None  # the tensor scales, as one factor

    def sums(self, progress: Progress | None = None) -> Array:
        """Return the float32 values [M, N] that the epilogue starts from."""
        (m, k), n = self.a.elements.shape, len(self.b.elements)
        tally = Tally(m * n * k, progress)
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
        tally.finish()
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


def plan_summation(problem: Problem, a: Operand, b: Operand) -> Summation:
    """Read the order of summation off a problem's config."""
    config, can_split = problem.config, isinstance(problem.config, MatmulConfig)
    left = _factors(problem, a, problem.m, k_is_last=True)
    right = _factors(problem, b, problem.n, k_is_last=problem.transpose_b)
    types = left.elements.dtype, right.elements.dtype
    kind = None if can_split else config.mma_kind
    return Summation(
        a=left,
        b=right,
        arithmetic=find_arithmetic(problem.gpu, problem.instruction, *types, kind=kind),
        partitions=config.k_slices(problem.k) if can_split else [[slice(0, problem.k)]],
        reduction_type=config.split_k_reduction_type if can_split else FLOAT32,
        promotion_interval=problem.promotion_interval,
        alpha=_alpha(a, b),
    )


def _factors(problem: Problem, x: Operand, rows: int, k_is_last: bool) -> definition.Operand:
    """Return what the tensor cores are fed: [rows, K] elements, with any scales still to apply."""
    if not isinstance(x, Quantized):
        elements = to_numpy(x) if k_is_last else to_numpy(x).T
        if elements.dtype in FP8_TYPES and problem.gpu.capability < 89:
            elements = elements.astype(FLOAT16)
        return definition.Operand(elements.reshape(rows, problem.k))

    if not problem.is_blockwise and getattr(problem.config, "scaling_kind", None) is None:
        return definition.Operand(widen(x).reshape(rows, problem.k))
    format, scales = x.block_format, x.block_scales()
    if format.block_rows > 1:
        scales = scales.repeat(format.block_rows, axis=-2)[..., : x.shape[-2], :]
    return definition.Operand(
        x.elements().reshape(rows, problem.k), scales.reshape(rows, scales.shape[-1]), format.block
    )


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
