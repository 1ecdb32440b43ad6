"""Triton's PTX for sm_100a gives right answers, so two readings of the manual agree."""

import numpy as np
import pytest

from tests.cases.blackwell import make_operand
from tiletwin import hw, reference, simulator
from tiletwin.reference.base.element_types import BFLOAT16, E2M1, E4M3, E5M2, FLOAT16, FLOAT32
from tiletwin.reference.layouts.scale_tiles import tile_scales
from tiletwin.testing import assert_same_bits

pytestmark = pytest.mark.peers

NAMES = {BFLOAT16: "bf16", FLOAT16: "fp16", FLOAT32: "fp32", E4M3: "fp8e4nv", E5M2: "fp8e5"}
NAMES |= {np.dtype(np.uint8): "u8"}
ELEMENTS = {E4M3: "e4m3", E5M2: "e5m2", E2M1: "e2m1"}


def run_triton(name, grid, arguments, expected_instructions, *, ctas=1, stages=3, **constants):
    """An argument is an array, an integer, or (array, block) for a tensor descriptor."""
    import triton
    from triton.backends.compiler import GPUTarget

    from tests.simulator.instructions.blackwell import triton_kernels

    kernel = getattr(triton_kernels, name)
    signature = dict(zip(kernel.arg_names, map(type_of, arguments), strict=False))
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, argument in enumerate(arguments)
        if not isinstance(argument, tuple)
    }
    signature |= dict.fromkeys(constants, "constexpr")
    code = triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, aligned),
        target=GPUTarget("cuda", 100, 32),
        options={"num_warps": 4, "num_ctas": ctas, "num_stages": stages},
    )
    ptx, maps, args = code.asm["ptx"], iter(code.metadata.tensordesc_meta), []
    assert [text for text in expected_instructions if text not in ptx] == []
    for argument in arguments:
        if isinstance(argument, tuple):
            args += descriptor_arguments(argument[0], next(maps))
        else:
            args.append(np.int32(argument) if isinstance(argument, int) else argument)
    run = simulator.launch(
        ptx,
        name,
        grid=(grid[0] * ctas, grid[1]),
        block=128,
        cluster=(ctas, 1, 1),
        shared_bytes=code.metadata.shared,
        args=[*args, None, None],
        gpu="b200",
    )
    assert [str(finding) for finding in run.errors] == []


def type_of(argument):
    if isinstance(argument, tuple):
        array, block = argument
        return f"tensordesc<{NAMES[array.dtype]}{list(block)}>".replace(" ", "")
    return "i32" if isinstance(argument, int) else f"*{NAMES[argument.dtype]}"


def descriptor_arguments(array, meta):
    """The map, then its sizes and strides. Triton's box counts FP4 values where they are padded."""
    *outer, inner = meta["block_size"]
    box = (*outer, inner // 2 if meta["fp4_padded"] else inner)
    tensor_map = hw.TensorMap(array, box, [0, 32, 64, 128][meta["swizzle"]], meta["fp4_padded"])
    return [tensor_map, *np.int32(array.shape), *np.int64(array.strides) // array.itemsize]


def dense_problem(dtype, m, n, k):
    rng = np.random.default_rng(0)
    a, b = (make_operand(rng, None, dtype, shape) for shape in [(m, k), (k, n)])
    expected = reference.matmul(a, b, out_dtype=FLOAT32, gpu="b200")
    return a, b, np.zeros((m, n), FLOAT32), expected


@pytest.mark.parametrize(
    ("dtype", "block_m", "instructions"),
    [
        (BFLOAT16, 128, ["kind::f16", "32x32b"]),
        (FLOAT16, 64, ["kind::f16", "16x32bx2"]),
        (FLOAT32, 128, ["kind::tf32"]),
        (E4M3, 128, ["kind::f8f6f4"]),
    ],
    ids=str,
)
def test_a_dense_matmul_gives_the_references_bits(dtype, block_m, instructions):
    a, b, c, expected = dense_problem(dtype, 128, 128, 320)
    tile = {"BM": block_m, "BN": 64, "BK": 64}
    run_triton("pointer_matmul", (128 // block_m, 2), [a, b, c, 128, 320], instructions, **tile)
    assert_same_bits(c, expected)


@pytest.mark.parametrize("block_m", [256, 128])
def test_a_cta_pair_gives_the_references_bits(block_m):
    a, b, c, expected = dense_problem(BFLOAT16, 256, 64, 320)
    arguments = [(a, (block_m, 64)), (b, (64, 64)), c, 64, 320]
    tile = {"BM": block_m, "BN": 64, "BK": 64}
    instructions = ["tcgen05.mma.cta_group::2"]
    run_triton("tma_matmul", (256 // block_m, 1), arguments, instructions, ctas=2, **tile)
    assert_same_bits(c, expected)


@pytest.mark.parametrize(
    ("kind", "a_type", "b_type", "columns", "tiled", "instructions"),
    [
        ("mxfp8", E4M3, E4M3, 128, True, ["kind::mxf8f6f4", "tcgen05.cp"]),
        ("mxfp4", E2M1, E2M1, 128, True, ["kind::mxf4.", "tcgen05.cp"]),
        ("nvfp4", E2M1, E2M1, 256, True, ["kind::mxf4nvf4", "tcgen05.cp"]),
        ("mxfp8", E5M2, E4M3, 256, False, ["kind::mxf8f6f4"]),
        ("mxfp8", E4M3, E2M1, 128, False, ["kind::mxf8f6f4"]),
    ],
    ids=["mxfp8", "mxfp4", "nvfp4", "scales by tcgen05.st", "fp8 by padded fp4"],
)
def test_dot_scaled_gives_the_references_bits(kind, a_type, b_type, columns, tiled, instructions):
    rng, k = np.random.default_rng(0), 1024
    a, b = make_operand(rng, kind, a_type, (128, k)), make_operand(rng, kind, b_type, (columns, k))
    a, b = (reference.Quantized(format=x.format, data=x.data, scales=x.scales) for x in (a, b))
    depth, block = 256 if a_type == E2M1 else 128, a.block_format.block

    def scales_of(x):
        scales = x.scales if kind == "nvfp4" else x.scales.view(np.uint8)
        if not tiled:
            return scales
        bands = len(scales) // 128
        atoms = tile_scales(scales).reshape(1, bands, -1, 2, 256)
        return atoms, (1, bands, depth // block // 4, 2, 256)

    c = np.zeros((128, columns), FLOAT32)
    tiles = [(x.data, (len(x.data), depth // x.block_format.per_byte)) for x in (a, b)]
    run_triton(
        "scaled_matmul",
        (1, 1),
        [*tiles, scales_of(a), scales_of(b), c, k],
        instructions,
        stages=2,
        A_TYPE=ELEMENTS[a_type],
        B_TYPE=ELEMENTS[b_type],
        BLOCK=block,
        TILED=tiled,
        BN=columns,
        BK=depth,
    )
    assert_same_bits(c, reference.matmul(a, b, transpose_b=True, out_dtype=FLOAT32, gpu="b200"))


@pytest.mark.parametrize("rows", [128, 64])
def test_a_product_fed_back_through_tensor_memory_gives_the_references_bits(rows):
    a, b, c, first = dense_problem(FLOAT16, rows, 64, 64)
    instructions = ["+ 0 ], [ %r"]  # an A in tensor memory is an address, not a descriptor
    run_triton("chained_matmul", (1, 1), [a, b, c], instructions, BM=rows, SIZE=64)
    assert_same_bits(c, reference.matmul(first.astype(FLOAT16), b, out_dtype=FLOAT32, gpu="b200"))
