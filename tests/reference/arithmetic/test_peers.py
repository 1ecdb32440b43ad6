"""`mma` against MMA-Sim, an independent model, for every form that both have."""

import itertools

import numpy as np
import pytest

from tests.cases.arithmetic import accumulator_types, hostile_tiles
from tiletwin import reference
from tiletwin.reference.arithmetic.table import ELEMENT_TYPES
from tiletwin.reference.base.arrays import like
from tiletwin.reference.base.element_types import (
    E2M1,
    E2M3,
    E3M2,
    FLOAT16,
    FP8_TYPES,
    PTX_NAMES,
    bits,
)
from tiletwin.reference.scaling.quantized import pack_nibbles
from tiletwin.testing import FAMILIES, assert_same_bits, hostile_quantized

pytestmark = pytest.mark.peers

ARCHITECTURES = {
    "v100": "Volta",
    "t4": "Turing",
    "a100": "Ampere",
    "rtx3090": "Ampere",
    "l40s": "Ada Lovelace",
    "h100": "Hopper",
    "b200": "Blackwell",
    "rtx5090": "RTX Blackwell",
}
WIDE_PAIRS = [(t, t) for t in ELEMENT_TYPES if t.itemsize > 1]
FP8_PAIRS = list(itertools.product(FP8_TYPES, repeat=2))
NARROW_PAIRS = list(itertools.product([t for t in ELEMENT_TYPES if t.itemsize == 1], repeat=2))
DENSE = [
    (gpu, instruction, a, b, c)
    for gpu, instruction, pairs in [
        *((gpu, "mma", [(FLOAT16, FLOAT16)]) for gpu in ("v100", "t4")),
        *((gpu, "mma", WIDE_PAIRS) for gpu in ("a100", "rtx3090", "h100", "b200")),
        ("l40s", "mma", WIDE_PAIRS + FP8_PAIRS),
        ("h100", "wgmma", WIDE_PAIRS + FP8_PAIRS),
        ("b200", "tcgen05", WIDE_PAIRS + NARROW_PAIRS),
        ("rtx5090", "mma", WIDE_PAIRS + NARROW_PAIRS),
    ]
    for a, b in pairs
    for c in accumulator_types(a)
]
SCALED = [("mxf8f6f4", a, b, "mxfp8", 32) for a, b in NARROW_PAIRS] + [
    ("mxf4", E2M1, E2M1, "mxfp4", 32),
    ("mxf4nvf4", E2M1, E2M1, "mxfp4", 32),
    ("mxf4nvf4", E2M1, E2M1, "mxfp4", 16),
    ("mxf4nvf4", E2M1, E2M1, "nvfp4", 16),
]


def for_peer(x, axis, packed=False):
    """MMA-Sim takes one vector for each output, and FP6 and FP4 as the bytes of a register."""
    import torch

    if x.dtype == E2M1:
        x = pack_nibbles(bits(x)) if packed else bits(x) << 2
    elif x.dtype in (E2M3, E3M2):
        x = bits(x)
    return like(x if axis is None else np.expand_dims(x, axis).repeat(8, axis), torch.ones(()))


@pytest.mark.parametrize(("gpu", "instruction", "a_type", "b_type", "c_type"), DENSE, ids=str)
def test_dense_instructions_equal_mmasim(gpu, instruction, a_type, b_type, c_type):
    from mmasim.nv_ptx import sim

    k, d = {"v100": 4, "t4": 8}.get(gpu, 32 // a_type.itemsize), c_type.replace("float", "f")
    types = f"{d}.{PTX_NAMES[a_type]}.{PTX_NAMES[b_type]}"
    kind = {1: "f8f6f4", 2: "f16", 4: "tf32"}[a_type.itemsize]
    if instruction == "tcgen05":
        peer = sim.TCGen05MMA("Blackwell", f"m64n8k{k}.kind::{kind}.{types}")
    elif instruction == "wgmma":
        peer, kind = sim.WGMMA("Hopper", f"m64n8k{k}.{types}"), None
    else:
        kind = kind if (gpu, kind) == ("rtx5090", "f8f6f4") else None
        shape = f"m{8 if gpu == 'v100' else 16}n8k{k}" + (f".kind::{kind}" if kind else "")
        peer = sim.MMA(ARCHITECTURES[gpu], f"{shape}.{types}.{d}")
    a, b, c = hostile_tiles((8, 8, k), a_type, b_type, c_type)
    expected = peer.dpa(for_peer(a, 2), for_peer(b, 1), for_peer(c, None))
    assert_same_bits(reference.mma(a, b, c, gpu=gpu, instruction=instruction, kind=kind), expected)


@pytest.mark.parametrize(("gpu", "instruction"), [("b200", "tcgen05"), ("rtx5090", "mma")])
@pytest.mark.parametrize(("kind", "a_type", "b_type", "scales_of", "block"), SCALED, ids=str)
def test_block_scaled_instructions_equal_mmasim(
    gpu, instruction, kind, a_type, b_type, scales_of, block
):
    from mmasim.nv_ptx import sim

    packed = kind != "mxf8f6f4"
    k, scale = 64 if packed else 32, "ue4m3" if scales_of == "nvfp4" else "ue8m0"
    form = f"n8k{k}.kind::{kind}.block{block}.f32.{PTX_NAMES[a_type]}.{PTX_NAMES[b_type]}"
    if instruction == "tcgen05":
        peer = sim.TCGen05MMABlockScale("Blackwell", f"m128{form}.{scale}")
    else:
        peer = sim.MMABlockScale("RTX Blackwell", f"m16{form}.f32.{scale}")
    a, b, c = hostile_tiles((8, 8, k), a_type, b_type, "float32")
    for family in FAMILIES if packed else ["normal", "tiny", "bits"]:
        scale_a, scale_b = (
            hostile_quantized((len(a), 8, 128), scales_of, family, seed).scales[..., : k // block]
            for seed in (0, 1)
        )
        vectors = for_peer(a, 2, packed), for_peer(b, 1, packed), for_peer(c, None)
        expected = peer.dpa(*vectors, for_peer(scale_a, 2), for_peer(scale_b, 1))
        options = {"kind": kind, "scale_a": scale_a, "scale_b": scale_b}
        actual = reference.mma(a, b, c, gpu=gpu, instruction=instruction, **options)
        assert_same_bits(actual, expected)
