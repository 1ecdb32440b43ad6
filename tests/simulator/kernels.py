"""Small kernels written as `k(parameters) { body }`, with our PTX wrappers in reach."""

from dataclasses import replace

from tiletwin import simulator
from tiletwin.hw.program.source import KERNELS, Source

_HEADERS = tuple(
    (name, (KERNELS / name).read_text(encoding="utf-8"))
    for name in ("ptx.cuh", "mbarrier.cuh", "tma.cuh")
)
_PRELUDE = """
#include "mbarrier.cuh"
#include "tma.cuh"
#define MAP const __grid_constant__ TensorMap
#define tid threadIdx.x
#define PTX(...) asm volatile(__VA_ARGS__ : "memory")
INLINE uint32_t set_up(uint64_t& barrier, int arrivals) {
  if (tid == 0) mbarrier_init(shared_address(&barrier), arrivals), fence_proxy_async();
  __syncthreads();
  return shared_address(&barrier);
}
INLINE uint32_t address_in(int rank, const void* variable) {
  uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shared_address(variable)), "r"(rank));
  return remote;
}
"""  # noqa: E501


def source_of(kernel, before=""):
    text = f'#include "prelude.cuh"\n{before}\nextern "C" __global__ void {kernel}'
    source = Source(name="k.cu", text=text)
    return replace(source, headers=(*_HEADERS, ("prelude.cuh", _PRELUDE)))


def run(kernel, *args, before="", grid=1, block=32, side=simulator, **options):
    source = source_of(kernel, before)
    return side.launch(source, "k", grid=grid, block=block, args=args, **options)


def clean(kernel, *args, side=simulator, **options):
    """Run on either side. In the simulator, nothing may be found."""
    result = run(kernel, *args, side=side, **options)
    if side is simulator:
        assert not [f for f in result.findings if f.kind not in ("bank-conflict", "unspecified")]


def verdicts(kernel, *args, seeds=range(4), **options):
    """Return the (severity, kind) of all that is found, which no seed may change."""
    found = [
        {(f.severity, f.kind) for f in run(kernel, *args, seed=seed, **options).findings}
        for seed in seeds
    ]
    assert all(each == found[0] for each in found), found
    return found[0]


def quotes(finding, text):
    return any(text in line.text for line in finding.lines)
