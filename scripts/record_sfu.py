"""Record the special function unit's tables on a GPU, or check the models on all 2³² inputs.

python -m scripts.record_sfu record reference/arithmetic/sfu_tables.npz
python -m scripts.record_sfu check ex2 rcp tanh
"""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from tiletwin import hw
from tiletwin.reference.arithmetic import sfu

INSTRUCTIONS = {"ex2": "ex2.approx.ftz.f32", "rcp": "rcp.approx.ftz.f32", "tanh": "tanh.approx.f32"}
KERNEL = """
extern "C" __global__ void sweep(float* results, unsigned first) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  asm("INSTRUCTION %0, %1;" : "=f"(results[index]) : "f"(__uint_as_float(first + index)));
}
"""
CHUNK = 1 << 17  # inputs that the model takes at once, so that its temporaries stay in cache


def measure(name, binade):
    """Run the instruction on the 2²³ floats whose sign and exponent bits are `binade`."""
    results = np.empty(sfu.FRACTIONS, np.float32)
    kernel = KERNEL.replace("INSTRUCTION", INSTRUCTIONS[name])
    first = np.uint32(binade << sfu.FRACTION_BITS)
    hw.launch(kernel, "sweep", grid=sfu.FRACTIONS // 256, block=256, args=[results, first])
    return results.view(np.uint32)


def record(path):
    tables = {}
    for name in ("ex2", "rcp"):
        rounded = sfu.correctly_rounded(name, np.arange(sfu.FRACTIONS))
        ulps = measure(name, sfu.BINADE_OF_ONE).view(np.int32) - rounded.view(np.int32)
        if np.abs(ulps).max() > 127:
            sys.exit(f"{name} is up to {np.abs(ulps).max()} ulps off, too far for a byte.")
        tables[name] = ulps.astype(np.int8)
    for binade in sfu.TANH_BINADES:
        results = measure("tanh", binade).view(np.int32)
        while np.array_equal(results[0::2], results[1::2]):  # the input's last bit is ignored
            results = results[0::2]
        tables[f"tanh_{binade}"] = np.diff(results, prepend=np.int32(0))
    np.savez_compressed(path, version=sfu.TABLE_VERSION, **tables)


def disagreements(name, binade):
    """Describe where the model and the GPU differ within one binade, if they do."""
    measured = measure(name, binade)
    inputs = np.arange(sfu.FRACTIONS, dtype=np.uint32) | np.uint32(binade << sfu.FRACTION_BITS)
    chunks = inputs.view(np.float32).reshape(-1, CHUNK)
    modelled = np.concatenate([getattr(sfu, name)(chunk) for chunk in chunks]).view(np.uint32)
    wrong = np.flatnonzero(measured != modelled)
    if not wrong.size:
        return None
    examples = (
        f"{name}({inputs[i]:08x}) is {measured[i]:08x}, not {modelled[i]:08x}"
        for i in wrong[[0, wrong.size // 2, -1]]
    )
    return f"{wrong.size} wrong: {'; '.join(examples)}"


def check(name):
    with ThreadPoolExecutor(min(16, os.cpu_count())) as pool:
        reports = [text for text in pool.map(partial(disagreements, name), range(512)) if text]
    verdict = f"{len(reports)} of 512 binades differ" if reports else "all 2³² inputs agree"
    print(*reports, f"{INSTRUCTIONS[name]}: {verdict}", sep="\n", flush=True)
    return not reports


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("record").add_argument("path")
    commands.add_parser("check").add_argument("names", nargs="+", choices=INSTRUCTIONS)
    arguments = parser.parse_args()
    if arguments.command == "record":
        record(arguments.path)
    elif not all([check(name) for name in arguments.names]):  # noqa: C419  (check every one)
        sys.exit(1)


if __name__ == "__main__":
    main()
