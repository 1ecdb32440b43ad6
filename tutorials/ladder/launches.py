"""From a learner's file to a launch: its constants, its operands, and the answer it should give."""

from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from tiletwin import hw, reference, simulator
from tiletwin.reference import InvalidValueError, tile_scales

from .steps import Shape, Step

ROW_BYTES = 128  # of every box that TMA moves, and so of its swizzle
OUT_BOX = (16, 64)
LARGEST_TILE = 256
SCALE_BLOCK = 128


@dataclass(frozen=True)
class Problem:
    """The operands of one product, as `reference.matmul` takes them."""

    step: Step
    shape: Shape
    a: Any
    b: Any

    @classmethod
    def random(cls, step: Step, shape: Shape) -> "Problem":
        (m, n, k), rng = shape, np.random.default_rng(0)
        if step.inputs == "float32":
            # These sums of eighths are exact, so every order of adding them has the same bits.
            a, b = (rng.integers(-50, 51, size).astype("f4") / 8 for size in ((m, k), (k, n)))
            return cls(step, shape, a, b)
        a, b = (rng.standard_normal((rows, k), np.float32) for rows in (m, n))
        if step.inputs == "bfloat16":
            return cls(step, shape, a.astype(bfloat16), b.astype(bfloat16))
        # Blocks of unlike sizes, so that a scale from the wrong place shows.
        for x in (a, b):
            x *= rng.uniform(0.1, 2, (len(x), k // 32)).repeat(32, axis=1)
        formats = ("mxfp8", "mxfp8") if step.inputs == "mxfp8" else ("fp8_1x128", "fp8_128x128")
        return cls(step, shape, *map(reference.quantize, (a, b), formats))

    @property
    def options(self) -> dict[str, Any]:
        if self.step.inputs == "float32":
            return {}
        return {"transpose_b": True, "out_dtype": "bfloat16", "gpu": self.step.gpu}

    def expected(self) -> Any:
        return reference.matmul(self.a, self.b, **self.options)

    def arrays(self) -> dict[str, Any]:
        """The kernel's arrays in their order. C is all NaNs, so that what is not written shows."""
        out_type = np.float32 if self.step.inputs == "float32" else bfloat16
        c = np.full(self.shape[:2], np.nan, out_type)
        if not isinstance(self.a, reference.Quantized):
            return {"a": self.a, "b": self.b, "c": c}
        scales = [np.ascontiguousarray(x.scales) for x in (self.a, self.b)]
        if self.step.inputs == "mxfp8":
            scales = [tile_scales(x).view(np.uint32).reshape(-1, 128) for x in scales]
        a, b = (x.data.view(np.uint8) for x in (self.a, self.b))
        return {"a": a, "b": b, "a_scales": scales[0], "b_scales": scales[1], "c": c}


def blank_arrays(step: Step, shape: Shape) -> dict[str, Any]:
    """Zeros in place of `Problem.arrays`, which are enough to predict a time and cost nothing."""
    m, n, k = shape
    shapes = {"a": (m, k), "b": (k, n) if step.inputs == "float32" else (n, k), "c": (m, n)}
    blocks = k // SCALE_BLOCK
    if step.inputs == "mxfp8":
        shapes |= {"a_scales": (m * blocks // 128, 128), "b_scales": (n * blocks // 128, 128)}
    else:
        shapes |= {"a_scales": (m, blocks), "b_scales": (n // SCALE_BLOCK, blocks)}
    smallest = Problem.random(step, (SCALE_BLOCK,) * 3).arrays()
    return {name: np.zeros(shapes[name], x.dtype) for name, x in smallest.items()}


@dataclass(frozen=True)
class Kernel:
    """A compiled attempt at a step, with the constants that say how to launch it."""

    step: Step
    source: hw.Source
    constants: dict[str, int] = field(compare=False)

    @classmethod
    def read(cls, step: Step, kernel: Path | hw.Source) -> "Kernel":
        """The constants may be any C++ expressions, so a kernel of ours reports their values."""
        names = ("BM", "BN", "THREADS", *step.constants)
        lines = "".join(
            f"  to[{i}] = {name};  // this step's file must define {name}\n"
            for i, name in enumerate(names)
        )
        source = hw.read_source(kernel)
        probe = f'\n\nextern "C" __global__ void ladder_constants(int* to) {{\n{lines}}}\n'
        source = replace(source, text=source.text + probe)
        values = np.zeros(len(names), np.int32)
        simulator.launch(
            source, "ladder_constants", grid=1, block=1, args=[values], gpu=step.gpu, checks=False
        )
        constants = {"SHARED_BYTES": 0, "CLUSTER": 1} | dict(
            zip(names, values.tolist(), strict=True)
        )
        for name, most in (("BM", LARGEST_TILE), ("BN", LARGEST_TILE), ("CLUSTER", 2)):
            if constants[name] < 1 or most % constants[name]:
                raise InvalidValueError(
                    f"{name} is {constants[name]}, but must be a power of two, up to {most}."
                )
        return cls(step, source, constants)

    def small_shapes(self) -> tuple[Shape, Shape]:
        """A deep shape and a wide one, as small as this kernel's tile allows."""
        step, bm, bn = self.step, self.constants["BM"], self.constants["BN"]
        if step.has_edges:
            return (bm + 3, bn + 5, 50), (bm + 1, 2 * bn + 1, 7)
        if step.inputs == "float32":
            return (bm, bn, 128), (2 * bm, 3 * bn, 64)
        if step.inputs != "bfloat16":
            bm, bn = max(bm, SCALE_BLOCK), max(bn, SCALE_BLOCK)
        if step.is_persistent:  # 18 rows of tiles are more than one band
            return (2 * bm, 2 * bn, 384 if step.inputs == "bfloat16" else 640), (
                18 * bm,
                2 * bn,
                128,
            )
        return (bm, bn, 640 if step.inputs == "bfloat16" else 896), (2 * bm, 3 * bn, 256)

    def launch(self, shape: Shape, arrays: dict[str, Any], sms: int) -> dict[str, Any]:
        """The arguments of `simulator.launch`, `simulator.profile` and `hw.launch`."""
        (m, n, _), step = shape, self.step
        bm, bn, cluster = (self.constants[name] for name in ("BM", "BN", "CLUSTER"))
        depth = ROW_BYTES // arrays["a"].itemsize
        boxes = {"a": (bm, depth), "b": (bn // cluster, depth), "c": OUT_BOX}
        args = arrays | {x: hw.TensorMap(arrays[x], boxes[x], ROW_BYTES) for x in step.maps}
        if step.inputs == "mxfp8":
            args |= {x: hw.TensorMap(arrays[x], (1, 128)) for x in ("a_scales", "b_scales")}
        return {
            "kernel": self.source,
            "entry": "matmul",
            "grid": sms - sms % cluster if step.is_persistent else (ceil(n / bn), ceil(m / bm)),
            "block": self.constants["THREADS"],
            "args": [*args.values(), *map(np.int32, shape)],
            "shared_bytes": self.constants["SHARED_BYTES"],
            "cluster": cluster if cluster > 1 else None,
        }
