import pytest

from tiletwin.reference.base.element_types import BFLOAT16, E2M1, E4M3, E8M0
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.kernels.blackwell import BlockScaledMatmulConfig, BlockScaledSmem
from tiletwin.reference.kernels.blackwell.descriptors import InstructionDescriptor

# The words are those in the PTX that Triton 3.6 emits.
SEEN = [
    (0x08200490, "f16", BFLOAT16, BFLOAT16, {}),
    (0x10210490, "f16", BFLOAT16, BFLOAT16, {"m": 256, "b_is_mn_major": True}),
    (0x08200010, "f8f6f4", E4M3, E4M3, {}),
    (0x08A00000, "mxf8f6f4", E4M3, E4M3, {"scale_type": E8M0}),
    (0x68A00030, "mxf8f6f4", E4M3, E4M3, {"scale_type": E8M0, "a_scale_id": 3, "b_scale_id": 3}),
    (0x08A01400, "mxf8f6f4", E4M3, E2M1, {"scale_type": E8M0}),
    (0x08A00480, "mxf4", E2M1, E2M1, {"scale_type": E8M0}),
    (0x08200480, "mxf4nvf4", E2M1, E2M1, {"scale_type": E4M3}),
]


@pytest.mark.parametrize(("word", "kind", "a_type", "b_type", "more"), SEEN)
def test_tritons_descriptors_encode_and_decode(word, kind, a_type, b_type, more):
    fields = {"kind": kind, "m": 128, "n": 128, "a_type": a_type, "b_type": b_type} | more
    assert InstructionDescriptor(**fields).encode() == word
    assert InstructionDescriptor.decode(word, kind) == InstructionDescriptor(**fields)


def test_the_plan_gives_the_descriptors_that_triton_uses():
    config = BlockScaledMatmulConfig(scaling_kind="mxfp4", mma_shape=(128, 128), cta_group=1)
    smem = BlockScaledSmem(config)
    assert smem.instruction_descriptor.encode() == 0x08A00480
    assert smem.operand_descriptor.encode("tcgen05") == 0x4000404000000000


@pytest.mark.parametrize(
    ("word", "kind", "message"),
    [
        (0x08200494, "f16", "sparse"),
        (0x88A00480, "mxf4", "K of 96"),
        (0x08A01680, "mxf4", "type code 5"),
    ],
)
def test_a_descriptor_outside_the_model_is_refused(word, kind, message):
    with pytest.raises(InvalidValueError, match=message):
        InstructionDescriptor.decode(word, kind)
