import pytest

from tiletwin.bench import cpu
from tiletwin.hw.cpu.targets import TARGETS
from tiletwin.reference.cpu import GemmShape


def test_a_row_compares_speeds_and_counts_two_operations_a_product():
    row = cpu.Row("float32", GemmShape(1000, 1000, 500), 1, "numpy", seconds=2, peer_seconds=3)
    assert (row.ratio, row.giga_ops) == (1.5, 0.5)


def test_each_case_is_set_against_its_peer():
    assert [(row.case, row.shape, row.peer) for row in cpu.measure(1, [32], seconds_each=0)] == [
        ("float32", (32, 32, 32), "numpy"),
        ("uint8 × int8", (32, 32, 32), "our float32"),
        ("float32, B packed", cpu.FEW_ROWS, "numpy"),
        ("float32", cpu.FEW_ROWS, "numpy"),
        ("float32", cpu.ONE_ROW, "numpy"),
    ]


def test_a_blas_with_only_avx2_is_not_raced_with_avx512(monkeypatch):
    monkeypatch.setattr(cpu, "host_targets", lambda: (TARGETS["avx512"], TARGETS["avx2"]))
    for theirs, ours in [("SkylakeX", "avx512"), ("Haswell", "avx2")]:
        libraries = [{"user_api": "blas", "architecture": theirs}]
        monkeypatch.setattr(cpu, "threadpool_info", libraries.copy)
        assert cpu.engine().target.name == ours


def test_a_result_with_other_bits_is_not_timed(monkeypatch):
    monkeypatch.setattr(cpu.Engine, "matmul", lambda _, a, b, threads: 2 * a @ b)
    with pytest.raises(AssertionError, match="differ"):
        next(cpu.measure(1, [32], seconds_each=0))
