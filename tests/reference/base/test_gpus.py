"""The cards that tiletwin knows, by their names and by the driver's."""

import pytest

from tiletwin import reference, simulator
from tiletwin.reference import Evidence, find_arithmetic, find_gpu
from tiletwin.reference.base.gpus import ARCHITECTURES, name_of_product
from tiletwin.testing import assert_same_bits, hostile


@pytest.mark.parametrize(
    ("product", "name", "arch"),
    [
        ("NVIDIA H100 80GB HBM3", "h100", "sm_90a"),
        ("NVIDIA H100 PCIe", "h100pcie", "sm_90a"),
        ("NVIDIA H200 NVL", "h200", "sm_90a"),
        ("NVIDIA H20", "h20", "sm_90a"),
        ("NVIDIA GH200 480GB", "gh200", "sm_90a"),
        ("NVIDIA A100-SXM4-40GB", "a100", "sm_80"),
        ("NVIDIA A10", "a10", "sm_86"),
        ("NVIDIA L4", "l4", "sm_89"),
        ("Tesla T4", "t4", "sm_75"),
        ("NVIDIA GeForce RTX 5070 Ti", "rtx5070ti", "sm_120a"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtxpro6000", "sm_120a"),
        ("NVIDIA RTX 4000 Ada Generation", "rtx4000ada", "sm_89"),
        ("NVIDIA GB10", "gb10", "sm_121a"),
    ],
)
def test_a_card_is_known_by_the_drivers_name(product, name, arch):
    gpu = find_gpu(product)
    assert (gpu.name, gpu.arch) == (name, arch)
    assert name_of_product(product, gpu.capability) == name
    assert find_gpu(arch).capability == gpu.capability


def test_a_card_that_we_do_not_know_keeps_its_name():
    assert name_of_product("NVIDIA RTX A1000", 86) == "NVIDIA RTX A1000"


@pytest.mark.parametrize("gpu", [x for x in ARCHITECTURES if x.family_capability != x.capability])
def test_a_relative_runs_its_familys_kernels_unconfirmed(gpu):
    assert find_arithmetic(gpu, "mma", "bf16").evidence is Evidence.UNCONFIRMED
    x = hostile((16, 64), "bfloat16", "wide")
    expected = reference.matmul(x, x.T, gpu=f"sm_{gpu.family_capability}")
    assert_same_bits(simulator.matmul(x, x.T, gpu=gpu), expected)
