import pytest

from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.cpu import InnerKernelID, KernelConfig


@pytest.mark.parametrize(
    ("target", "hints", "rows", "cols", "lanes", "kib"),
    [
        ("avx2", {"kernel_type_m": 8}, 4, 24, 8, 256),
        ("avx512", {}, 6, 64, 16, 512),
        ("avx512", {"kernel_type_m": 32}, 8, 48, 16, 512),
        ("avx512", {"kernel_type_m": 33}, 6, 64, 16, 512),
        ("neoverse_n1", {"k": 100}, 8, 8, 4, 512),
        ("neoverse_n1", {"k": 8192}, 4, 16, 4, 512),
        ("neon", {"kernel_type_m": 32}, 8, 8, 4, 512),
        ("neon", {"kernel_type_m": 33}, 6, 16, 4, 512),
        ("neon_i8mm", {"kernel_id": InnerKernelID.I8MM}, 4, 24, 4, 512),
    ],
)
def test_each_target_has_its_register_tile(target, hints, rows, cols, lanes, kib):
    assert KernelConfig.for_target(target, **hints) == KernelConfig(
        kernel_rows=rows, kernel_cols=cols, simd_size=lanes, pack_bytes=1024 * kib
    )


@pytest.mark.parametrize(
    ("target", "a", "b", "name", "number", "interleave"),
    [
        ("avx2", "float32", "float32", "DEFAULT", 0, 1),
        ("avx2", "uint8", "int8", "VNNI", 1, 4),
        ("avx512", "int8", "int8", "DEFAULT", 0, 1),
        ("neon", "int8", "int8", "NEON", 2, 1),
        ("neon_dotprod", "uint8", "uint8", "VNNI", 1, 4),
        ("neon_dotprod", "uint8", "int8", "NEON", 2, 1),
        ("neon_i8mm", "uint8", "int8", "I8MM", 3, 8),
        ("neon_i8mm", "int8", "uint8", "NEON", 2, 1),
    ],
)
def test_the_target_and_types_pick_the_kernel(target, a, b, name, number, interleave):
    kernel_id = InnerKernelID.select(target, a, b)
    assert (kernel_id.name, kernel_id, kernel_id.interleave) == (name, number, interleave)


def test_a_cache_tile_is_whole_groups_deep():
    config = KernelConfig.for_target("avx2")
    assert config.tile_n_k(100, 50000, "int8", InnerKernelID.VNNI) == (24, 10920)
    assert config.tile_n_k(100, 5, "int8", InnerKernelID.VNNI) == (120, 8)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kernel_cols": 20}, "kernel_cols is 20.*Use 24"),
        ({"kernel_rows": 0}, "kernel_rows is 0"),
        ({"simd_size": 2.0}, "simd_size is 2.0"),
        ({"pack_bytes": 8}, "pack_bytes is 8, too few"),
    ],
)
def test_an_impossible_config_is_refused(fields, message):
    usual = {"kernel_rows": 4, "kernel_cols": 24, "simd_size": 8}
    with pytest.raises(TiletwinError, match=message):
        KernelConfig(**usual | fields).tile_n_k(1, 1, "float32")


def test_a_target_is_named_in_any_case():
    assert KernelConfig.for_target("AVX2") == KernelConfig.for_target("avx2")
    assert InnerKernelID.select("AVX512", "uint8", "int8") is InnerKernelID.VNNI


def test_an_unknown_target_is_refused_with_the_choices():
    with pytest.raises(TiletwinError, match="avx2, avx512"):
        KernelConfig.for_target("sse2")
