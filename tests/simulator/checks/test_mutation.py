"""Every wait, fence and barrier in our kernels is needed, and the simulator can tell."""

import re
from functools import partial

import pytest

from tests.simulator.mutation import findings_without, mutants_of, survivors, sweep
from tiletwin import simulator
from tiletwin.hw.program.source import KERNELS
from tiletwin.reference import MatmulConfig
from tiletwin.testing import hostile, hostile_quantized


def product(m, n, k, gpu="h100", *, a="bfloat16", b="bfloat16", sm_count=1, seed=0, **config):
    """A matmul whose CTAs take several tiles, and go round their rings more than once."""
    left, right = (
        (hostile if kind in ("bfloat16", "e4m3") else hostile_quantized)((rows, k), kind, "normal")
        for rows, kind in ((m, a), (n, b))
    )
    config = MatmulConfig(transpose_b=True, **config)
    return partial(simulator.matmul, left, right, config, gpu=gpu, sm_count=sm_count, seed=seed)


WGMMA = {"mma_shape": (64, 128, 16), "num_pipeline_stages": 2, "c_type": "float32"}
FP8 = {"a_type": "e4m3", "mma_shape": (64, 32, 32), "num_pipeline_stages": 2}
MMA_SYNC = {"block_tile_shape": (32, 128, 32), "warp_tile_shape": (16, 64, 32), "c_type": "float32"}
WARP_SPLIT = {"block_tile_shape": (32, 32, 32), "num_warp_k_partitions": 4}

CALLS = {
    "wgmma": lambda seed: product(128, 128, 192, seed=seed, pdl_level=1, **WGMMA),
    "cluster": lambda seed: product(
        256, 128, 192, seed=seed, sm_count=2, cluster_shape=(2, 1, 1), **WGMMA
    ),
    "cluster sum": lambda seed: product(
        64, 128, 320, seed=seed, num_k_partitions=2, cluster_shape=(1, 1, 2), **WGMMA
    ),
    "stream-K": lambda seed: product(
        192, 128, 256, seed=seed, sm_count=2, pdl_level=1, tile_schedule="stream_k", **WGMMA
    ),
    "ping-pong": lambda seed: product(
        256, 128, 256, seed=seed, num_consumer=2, tile_schedule="ping_pong", **WGMMA
    ),
    "held tile": lambda seed: product(
        192, 256, 128, seed=seed, mma_shape=(64, 256, 16), num_pipeline_stages=2
    ),
    "groups": lambda seed: partial(
        simulator.grouped_matmul,
        hostile((40, 256), "bfloat16", "normal"),
        hostile((2, 256, 128), "bfloat16", "normal"),
        [20, 40],
        MatmulConfig(num_consumer=2, pdl_level=1, **WGMMA),
        sm_count=1,
        seed=seed,
    ),
    "promoted": lambda seed: product(128, 32, 384, a="e4m3", b="e4m3", seed=seed, **FP8),
    "blockwise": lambda seed: product(
        192, 32, 1152, a="fp8_1x128", b="fp8_128x128", seed=seed, **FP8
    ),
    "widening": lambda seed: product(
        16,
        128,
        768,
        b="mxfp4",
        seed=seed,
        mma_shape=(64, 16, 16),
        AB_swapped=True,
        k_group_size=4,
        num_pipeline_stages=2,
    ),
    "multistage": lambda seed: product(32, 128, 192, seed=seed, pdl_level=1, **MMA_SYNC),
    "warp split": lambda seed: product(32, 32, 512, "a100", seed=seed, **WARP_SPLIT),
    "copy": lambda seed: partial(
        simulator.matmul, hostile((40, 72), "e4m3"), hostile((72, 80), "e4m3"), seed=seed
    ),
    "quantize": lambda seed: partial(
        simulator.quantize, hostile((128, 128), "bfloat16", "normal"), "fp8_128x128", seed=seed
    ),
}

# How a kernel spells a wait, a fence or a barrier. The files of wrappers only define them.
STATEMENT = re.compile(
    r"^(?!INLINE)[^/]*\b(__sync\w+|\w*(wait|fence|commit|cluster_sync)\w*|\w+\.release)(<.*>)?\("
)


def statements():
    """Every such line of the kernels that are not Blackwell's, which have a sweep of their own."""
    for path in sorted(KERNELS.rglob("*.cu*")):
        if "blackwell" not in str(path.relative_to(KERNELS)):
            for number, text in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
                if STATEMENT.search(text):
                    yield path.name, number


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_removal_is_reported(seed):
    results = sweep([call(seed) for call in CALLS.values()])
    unreported = [mutant for mutant, findings in results.items() if not findings]
    assert [str(mutant) for mutant in unreported] == []
    tried = {
        (line.file.rpartition("/")[2], line.line)
        for mutant in results
        for line in mutant.where.chain()
    }
    assert [place for place in statements() if place not in tried] == []


@pytest.mark.parametrize("name", ["wgmma", "multistage"])
def test_every_removal_from_the_two_main_kernels_is_reported(name):
    assert [str(mutant) for mutant in survivors([CALLS[name](0)])] == []


@pytest.mark.parametrize(
    "text, severity, kind",
    [
        ("wait_full", "error", "race"),
        ("wait_empty", "error", "race"),
        ("wgmma_wait<1>", "error", "race"),
        ("fence_proxy_async", "error", "race"),
        ("ring.full(), TILE_BYTES", "error", "deadlock"),
        ("__syncwarp", "warning", "race"),
    ],
)
def test_a_removal_is_reported_as_what_it_is(text, severity, kind):
    call = CALLS["wgmma"](0)
    mutants, usual = mutants_of(call)
    assert not usual
    findings = findings_without(next(m for m in mutants if m.mentions(text)), call)
    assert (severity, kind) in {(finding.severity, finding.kind) for finding in findings}
