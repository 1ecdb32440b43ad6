"""Split K: the main kernel writes bare partial sums, and a second kernel finishes them."""

from dataclasses import replace

import numpy as np

from tiletwin.hw.lowering.groups import groups_argument
from tiletwin.hw.lowering.operands import Views
from tiletwin.hw.lowering.output import Output, cuda_type, pair_rows
from tiletwin.hw.program.launches import Launch, Program, View
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.element_types import FLOAT32
from tiletwin.reference.base.integers import cdiv, round_up
from tiletwin.reference.kernels.family import Chains
from tiletwin.reference.layouts.fragments import WARP_THREADS

THREADS = 256


def partial_output(program: Program, final: Output, chains: Chains) -> Output:
    """Reserve the workspace, [partitions · M, N], and return it as an output with no epilogue."""
    problem, dtype = final.problem, chains.reduction_type
    rows = len(chains.partitions) * problem.m
    flat = program.scratch("partial sums", dtype, (rows * problem.n,))
    a, b = (
        replace(operand, tensor_scale=None, row_scales=None)
        for operand in (final.views.a, final.views.b)
    )
    out = View.dense(flat.name, dtype, (rows, problem.n))
    return Output(replace(problem, order=None), Views(a=a, b=b, out=out, ends=final.views.ends))


def lower_reduce(program: Program, final: Output, partials: View | None) -> None:
    """Add up the partial sums and run the epilogue. With no partials, every sum is zero."""
    problem = final.problem
    dtype = partials.dtype if partials else FLOAT32
    columns = View.dense("", dtype, (problem.n,))
    columns = pair_rows(problem, columns, -1) if final.gated else columns.as_matrix()
    strides = (problem.m * problem.n, problem.n, columns.stride(1), columns.stride(0))
    count = np.int32(partials.shape[0] // problem.m if partials else 0)
    program.launches.append(
        Launch(
            source=our_source(
                "passes/reduce.cu", final.epilogue_defines() | {"PARTIAL": cuda_type(dtype)}
            ),
            entry="reduce_partitions",
            grid=(cdiv(problem.m * round_up(final.out.shape[1], WARP_THREADS), THREADS), 1, 1),
            block=(THREADS, 1, 1),
            args=(
                (partials, *map(np.int64, strides), count),
                final.argument(),
                groups_argument(problem, final.views.ends),
            ),
        )
    )
