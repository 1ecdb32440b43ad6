"""Run random kernels on a GPU and in the simulator, and compare every bit of their results.

    python -m tests.simulator.differential.comparison 0 2000 FOLDER

prints the seeds that differ. It leaves their PTX and the GPU's digests in FOLDER, with a sample of
all the kernels for machines that have no GPU: copy that file over `h100_sample.json.xz`.
"""

import hashlib
import importlib.util
import json
import lzma
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np

from tests.simulator.differential import programs
from tests.simulator.differential.programs import LANES, ROWS
from tiletwin import hw, simulator
from tiletwin.hw.compiler import assemble

SAMPLE = Path(__file__).parent / "h100_sample.json.xz"
SAMPLE_VERSION = 1
BATCH = 20  # kernels compiled together. Every tenth batch is Triton's.
DTYPES = (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)


def arrays(seed):
    """Ordinary numbers, but for a quarter of the lanes of half of the kernels."""
    rng = np.random.RandomState(seed)
    floats = []
    for dtype in DTYPES:
        x, limits = rng.uniform(-2, 4, (2 * ROWS, LANES)), ml_dtypes.finfo(dtype)
        if seed % 2:
            edges = [0, np.inf, np.nan, 1, 1e4, limits.max, limits.tiny, limits.tiny / 7]
            x[:, ::4] = rng.choice(np.array(edges, float), x[:, ::4].shape) * np.sign(x[:, ::4])
        # Versions of ml_dtypes round a float64 differently, so bfloat16 goes by way of float32.
        floats.append(x.astype(np.float32 if dtype is ml_dtypes.bfloat16 else dtype).astype(dtype))
    shifts = rng.randint(0, 32, (2 * ROWS, LANES), np.int32)
    return [*floats, rng.randint(-(2**31), 2**31, shifts.shape, np.int32) >> shifts]


def run(side, kernel, seed, threads, shared_bytes=None, **options):
    """Return the arrays after a launch, and what the launch returned. Any NaN counts as one."""
    data = arrays(seed)
    args = [*data, np.int32(50), np.float32(0.3), *[None] * (0 if shared_bytes is None else 2)]
    options |= {"grid": 1, "block": threads, "shared_bytes": shared_bytes or 0}
    outcome = side.launch(kernel, f"k{seed}", args=args, **options)
    for x in data[:-1]:
        x[x != x] = np.nan
    return data, outcome


def digest(data):
    return hashlib.sha256(b"".join(x.tobytes() for x in data)).hexdigest()[:16]


def without_lines(ptx):
    return re.sub(r"(?m)^\s*(\.loc\s|\.file|//).*\n", "", ptx.partition("\t.section\t.debug")[0])


def compile_cuda(seeds):
    """Yield what the GPU runs, the PTX of one kernel alone, and how to launch it."""
    source = programs.CUDA_HEADER + "".join(map(programs.cuda_kernel, seeds))
    ptx = without_lines(assemble(hw.read_source(source), "sm_90a").ptx)
    for seed in seeds:
        others = rf"(?ms)^\.visible \.entry k(?!{seed}\().*?^\}}\n(?=\s*(\.visible|\.func|\Z))"
        yield source, re.sub(others, "", ptx), {"seed": seed, "threads": LANES}


def compile_triton(seeds):
    import triton
    from triton.backends.compiler import GPUTarget

    pointers = dict(zip(programs.TYPES, ["fp32", "fp64", "fp16", "bf16", "i32"], strict=True))
    signature = {f"{t}_in": f"*{name}" for t, name in pointers.items()} | {
        "n": "i32",
        "scale": "fp32",
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.py")
        path.write_text(programs.TRITON_HEADER + "".join(map(programs.triton_kernel, seeds)))
        spec = importlib.util.spec_from_file_location("kernels", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        for seed in seeds:
            source = triton.compiler.ASTSource(getattr(module, f"k{seed}"), signature)
            warps = 1 + seed // 2 % 2
            kernel = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps})
            ptx = without_lines(kernel.asm["ptx"])
            launch = {"seed": seed, "threads": 32 * warps, "shared_bytes": kernel.metadata.shared}
            yield ptx, ptx, launch


def verdict(record):
    """Whether the simulator "agrees", "differs", or differs and "notes" that a GPU might."""
    data, outcome = run(simulator, record["ptx"], **record["launch"], assemble=False)
    if digest(data) == record["digest"]:
        return "agrees"
    return "notes" if any(x.kind == "unspecified" for x in outcome.findings) else "differs"


def compare(first):
    """Return a record of each kernel in a batch, with the simulator's verdict."""
    compile = compile_triton if first // BATCH % 10 == 9 else compile_cuda
    records = [
        {"ptx": ptx, "launch": launch, "digest": digest(run(hw, kernel, **launch)[0])}
        for kernel, ptx, launch in compile(range(first, first + BATCH))
    ]
    return [record | {"verdict": verdict(record)} for record in records]


def save(path, records):
    path.write_bytes(
        lzma.compress(json.dumps({"version": SAMPLE_VERSION, "kernels": records}).encode())
    )


def load(path=SAMPLE):
    content = json.loads(lzma.decompress(path.read_bytes()))
    assert content["version"] == SAMPLE_VERSION
    return content["kernels"]


if __name__ == "__main__":
    start, stop, folder = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    with ProcessPoolExecutor() as pool:
        records = [x for batch in pool.map(compare, range(start, stop, BATCH)) for x in batch]
    save(folder / SAMPLE.name, [x for x in records if x["verdict"] == "agrees"][::25])
    wrong = [record for record in records if record["verdict"] != "agrees"]
    save(folder / "differences.json.xz", wrong)
    for record in wrong:
        print(record["launch"]["seed"], record["verdict"])
    print(f"{len(records) - len(wrong)} of {len(records)} agree.")
    sys.exit(any(record["verdict"] == "differs" for record in wrong))
