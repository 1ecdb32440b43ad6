"""Record the special function unit on a GPU, or check the simulator against that on any machine.

python -m scripts.record_sfu tables reference/arithmetic/sfu_tables.npz
python -m scripts.record_sfu checksums tests/data/h100_sfu_checksums.npz
python -m scripts.record_sfu check tests/data/h100_sfu_checksums.npz [INSTRUCTION ...]

A checksum covers the 2²³ inputs that share their top nine bits, so 512 cover all 2³².
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from tiletwin import hw
from tiletwin.reference.arithmetic import sfu
from tiletwin.reference.arithmetic.interpolator import (
    SEGMENT_BITS,
    SUM_BITS,
    TABLE_VERSION,
    squares,
)
from tiletwin.simulator import alu

FLUSHING = ("ex2", "rcp", "sqrt", "rsqrt", "lg2", "sin", "cos")
INSTRUCTIONS = (
    *(f"{name}.approx{flush}.f32" for name in FLUSHING for flush in (".ftz", "")),
    *(f"div.{how}{flush}.f32" for how in ("approx", "full") for flush in (".ftz", "")),
    *("tanh.approx.f32", "rcp.approx.ftz.f64", "rsqrt.approx.ftz.f64", "rsqrt.approx.f64"),
)
CHECKSUMS_VERSION = 1
KERNELS = """
unsigned apply(unsigned x) { asm("INSTRUCTION" : "+r"(x)); return x; }
extern "C" __global__ void results(unsigned* x) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  x[index] = apply(x[index]);
}
extern "C" __global__ void checksums(unsigned long long* sums) {
  unsigned long long sum = 0;
  for (unsigned low = threadIdx.x; low < 1 << 23; low += blockDim.x)
    sum += apply(blockIdx.x << 23 | low) * (2ull * low + 1);
  atomicAdd(sums + blockIdx.x, sum);
}
"""
# A float64 form gets the input in both of its words, and gives the XOR of its result's.
WIDE = (
    "{.reg .b64 x; .reg .b32 low; mov.b64 x, {%0, %0}; NAME x, x; mov.b64 {low, %0}, x;"
    " xor.b32 %0, %0, low;}"
)
# A division gets the input as its divisor. An odd multiple of it takes every dividend once too.
SCRAMBLER = 0x9E3779B1
QUOTIENT = f"{{.reg .b32 a; mul.lo.u32 a, %0, {SCRAMBLER}; NAME %0, a, %0;}}"
CHUNK = 1 << 14  # inputs that the model takes at once, so that its temporaries stay in cache


def kernels(name):
    line = WIDE if "f64" in name else QUOTIENT if "div" in name else "NAME %0, %0;"
    return KERNELS.replace("INSTRUCTION", line.replace("NAME", name))


def modelled(name, x):
    """What the kernels' `apply` gives for an array of uint32."""
    run = alu.lanewise(name)
    if "f64" in name:
        y = run(x.astype(np.uint64) << 32 | x)
        return (y >> 32 ^ y).astype(np.uint32)
    return run(x * SCRAMBLER, x) if "div" in name else run(x)


def modelled_checksum(name, binade):
    total = 0
    for start in range(0, sfu.FRACTIONS, CHUNK):
        low = np.arange(start, start + CHUNK, dtype=np.uint64)
        with np.errstate(all="ignore"):
            y = modelled(name, (low | binade << sfu.FRACTION_BITS).astype(np.uint32))
        total += int((y * (2 * low + 1)).sum())
    return total % 2**64


def record_checksums(path):
    sums = {name: np.zeros(512, np.uint64) for name in INSTRUCTIONS}
    for name in INSTRUCTIONS:
        hw.launch(kernels(name), "checksums", grid=512, block=1024, args=[sums[name]])
    np.savez_compressed(path, version=CHECKSUMS_VERSION, **sums)


def check(path, names):
    agrees = True
    with np.load(path) as recorded, ProcessPoolExecutor() as pool:
        for name in names or INSTRUCTIONS:
            sums = np.fromiter(pool.map(partial(modelled_checksum, name), range(512)), np.uint64)
            wrong = np.flatnonzero(sums != recorded[name]).tolist()
            print(name, f"differs in binades {wrong}" if wrong else "agrees on all 2³²", flush=True)
            agrees &= not wrong
    return agrees


def fit_segment(x, low, high):
    """Find c₀, c₁ and c₂ that put each sum in [low, high]: least squares, then a short climb."""
    square = squares()[x].astype(np.int64)
    weight = 1 / (high - low + 2.0**14)
    terms = np.stack([np.ones(len(x)), x, square], axis=1) * weight[:, None]
    estimate = np.linalg.lstsq(terms, ((low + high) / 2 - low[0]) * weight)[0][1:]

    def room(c):
        rest = c[0] * x + c[1] * square
        return (high - rest).min() - (low - rest).max()

    for step in (16, 8, 4, 2, 1):  # the hardware's coefficients are short, so try coarse ones first
        best, previous = tuple(step * round(c / step) for c in estimate), None
        while room(best) < 0 and best != previous:
            near = [
                (best[0] + i * step, best[1] + j * step)
                for i in (0, -1, 1)
                for j in (0, -1, 1, -2, 2)
            ]
            best, previous = max(near, key=room), best
        if room(best) >= 0:
            return (low - best[0] * x - best[1] * square).max(), *best
    sys.exit("No quadratic fits these results, so this GPU's unit is not built like an H100's.")


def fit_table(position, low, high):
    order = np.argsort(position, kind="stable")
    cuts = np.flatnonzero(np.diff(position[order] >> SEGMENT_BITS)) + 1
    x = position % (1 << SEGMENT_BITS)
    return np.array([fit_segment(x[at], low[at], high[at]) for at in np.split(order, cuts)])


def sums_behind(y):
    """The least and the greatest sum that the interpolator cuts to each float32."""
    above = np.nextafter(y, np.float32(np.inf))
    low, high = (np.ceil(v.astype(np.float64) * 2.0**SUM_BITS).astype(np.int64) for v in (y, above))
    return low, high - 1


def on_gpu(name, x):
    results, flush = x.astype(np.float32), "" if name == "tanh" else ".ftz"
    kernel = kernels(f"{name}.approx{flush}.f32")
    hw.launch(kernel, "results", grid=len(x) // 256, block=256, args=[results.view(np.uint32)])
    return results


def evidence(name, measure=on_gpu):
    """Positions in one table, with the bounds on the sum there that the GPU's results set."""
    position = np.arange(sfu.FRACTIONS)
    x = 1 + position / sfu.FRACTIONS
    if name in ("ex2", "rcp"):
        y = measure(name, x - 1 if name == "ex2" else x)
        return position * (1 if name == "ex2" else 2), *sums_behind(y)
    if name in ("sqrt", "rsqrt"):  # rsqrt(1) is a special case
        y, first = measure(name, np.hstack([x, 2 * x])), name == "rsqrt"
        return np.arange(len(y))[first:], *sums_behind(y[first:])
    if name == "sin":  # an angle in the middle of each position
        turns = (position + 0.5) / (4 * sfu.FRACTIONS)
        angles = (turns / sfu.TURNS_PER_RADIAN).astype(np.float32)
        position = sfu.in_fixed_turns(angles).astype(np.int64)
        inside = position < sfu.FRACTIONS
        return position[inside], *sums_behind(measure(name, angles)[inside])
    if name == "lg2":  # the results on both sides of 1 show different bits of the same sums
        above, below = sums_behind(measure(name, x)), sums_behind(-measure(name, x / 2))
        low = np.maximum(above[0], (1 << SUM_BITS) + ~(below[1] | 31))
        high = np.minimum(above[1] | 31, (1 << SUM_BITS) + ~below[0])
        return position[1:], low[1:], high[1:]
    arguments = [
        np.ldexp(x[:: (sfu.FRACTIONS >> SEGMENT_BITS) // count], binade - sfu.BINADE_OF_ONE)
        for binade, count in sfu.TANH_SEGMENTS.items()
    ]
    y = measure(name, np.hstack(arguments))
    return np.arange(len(y)), *sums_behind(y)


def record_tables(path):
    names = ("ex2", "rcp", "sqrt", "rsqrt", "lg2", "sin", "tanh")
    tables = {name: fit_table(*evidence(name)) for name in names}
    np.savez_compressed(path, version=TABLE_VERSION, **tables)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=("tables", "checksums", "check"))
    parser.add_argument("path")
    parser.add_argument("names", nargs="*", metavar="INSTRUCTION")
    arguments = parser.parse_args()
    if arguments.command == "check":
        sys.exit(not check(arguments.path, arguments.names))
    {"tables": record_tables, "checksums": record_checksums}[arguments.command](arguments.path)


if __name__ == "__main__":
    main()
