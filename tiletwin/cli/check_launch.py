"""The launch that `tiletwin check` runs: from flags, or from a short Python file."""

import math
import re
import runpy
import traceback
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from tiletwin.cli.files import read_array
from tiletwin.hw.program.launches import TensorMap
from tiletwin.reference.base.element_types import E8M0, Array, DType, as_dtype
from tiletwin.reference.base.errors import InvalidValueError

MAX_RANDOM_ELEMENTS = 1 << 28

# The keywords of `simulator.launch` that a launch file may set.
LAUNCH_VARIABLES = (
    *("entry", "grid", "block", "cluster", "shared_bytes", "args", "ctas"),
    *("gpu", "seed", "max_steps", "uninitialized", "buffers", "overlaps_previous", "waive"),
)
_FILE = re.compile(
    r"(?P<path>.+\.(?:npy|(safetensors)))(?(2)(?::(?P<name>[^:=]+)(?![^:]))?)(?P<options>:.*)?",
    re.IGNORECASE,
)
# numpy reads `int` and `float` as 64 bits, which is not what a CUDA programmer means.
_C_TYPES = {
    "int": "int32",
    "unsigned": "uint32",
    "uint": "uint32",
    "float": "float32",
    **{f"{sign}{bits}": f"int{bits}" for sign in "si" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "f64": "float64",
}


def read_launch_file(path: Path) -> dict[str, Any]:
    """Run the user's Python file, and return the variables of it that describe a launch."""
    if not path.is_file():
        raise InvalidValueError(f"the launch file {path} does not exist. Check the path.")
    try:
        variables = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:  # an exit with 0 would pass for a clean kernel
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(path)]
        place = f"{path}{lines[-1] if lines else ''}"
        raise InvalidValueError(f"{place}: {type(error).__name__}: {error}") from None
    return {name: variables[name] for name in LAUNCH_VARIABLES if name in variables}


def read_sizes(text: str, what: str) -> tuple[int, ...]:
    """Read a shape or an index. `what` names it in an error.

    >>> read_sizes("16x8", "--block"), read_sizes("7,0", "--cta")
    ((16, 8), (7, 0))
    """
    if not re.fullmatch(r"\d{1,18}([x,]\d{1,18})*", text):
        raise InvalidValueError(f"{what} is {text!r}, but must be sizes such as 128 or 16x8.")
    return tuple(map(int, re.split("[x,]", text)))


def make_arguments(specs: list[str]) -> tuple[list[object], list[Array]]:
    """Return a kernel's arguments, and those of its arrays that count as uninitialised.

    >>> make_arguments(["int32=7", "null", "f16:1x2:zeros"])
    ([np.int32(7), None, array([[0., 0.]], dtype=float16)], [])
    """
    rng = np.random.default_rng(0)
    arguments: list[object] = []
    empty = []
    for spec in specs:
        if spec == "null":
            arguments.append(None)
        elif ":" not in spec and "=" in spec and not _FILE.fullmatch(spec):
            arguments.append(_scalar(spec))
        else:
            array, options = _array(spec, rng)
            arguments.append(_tensor_map(array, options, spec) if "box" in options else array)
            empty += [array] if "empty" in options else []
    return arguments, empty


def argument_files(specs: list[str]) -> list[Path]:
    return [Path(file["path"]) for file in map(_FILE.fullmatch, specs) if file]


def _element_type(name: str, spec: str) -> DType:
    dtype = as_dtype(_C_TYPES.get(name, name), f"the type in --arg {spec}")
    if dtype.kind not in "biuf" and dtype.type.__module__ != ml_dtypes.__name__:
        raise InvalidValueError(f"--arg {spec} names {dtype}. Use a type such as int32 or float32.")
    return dtype


def _scalar(spec: str) -> np.generic:
    name, _, text = spec.partition("=")
    dtype = _element_type(name, spec)
    try:
        value: np.generic = dtype.type(int(text, 0) if dtype.kind in "biu" else float(text))
    except (ValueError, OverflowError):
        raise InvalidValueError(f"--arg {spec}: {text!r} is no value of {dtype.name}.") from None
    return value


def _array(spec: str, rng: np.random.Generator) -> tuple[Array, dict[str, str]]:
    if file := _FILE.fullmatch(spec):
        array = read_array(Path(file["path"]), file["name"])
        return array, _options(file["options"], ("box", "swizzle"), spec)
    made = re.fullmatch(r"(\w+):([^:]*)(:.*)?", spec)
    if made is None:
        raise InvalidValueError(
            f"--arg {spec} is none of: a scalar int32=7, an array float32:64x32, a file, or null."
        )
    dtype, shape = _element_type(made[1], spec), read_sizes(made[2], f"the shape in --arg {spec}")
    options = _options(made[3], ("zeros", "empty", "box", "swizzle"), spec)
    is_random = "zeros" not in options and "empty" not in options
    if is_random and math.prod(shape) > MAX_RANDOM_ELEMENTS:
        raise InvalidValueError(
            f"--arg {spec} is over {MAX_RANDOM_ELEMENTS} random elements. Add :zeros, which takes "
            "memory only where it is touched."
        )
    try:
        return _random(rng, shape, dtype) if is_random else np.zeros(shape, dtype), options
    except (MemoryError, ValueError) as error:
        raise InvalidValueError(
            f"--arg {spec} cannot be made ({error}). Make it smaller."
        ) from None


def _random(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    """Normal floats, or integers that are small enough to index most arrays."""
    if dtype.kind in "biu":
        return rng.integers(0, 2 if dtype.kind == "b" else 16, shape, np.uint8).astype(dtype)
    values = rng.standard_normal(shape, np.float32)
    return (np.abs(values) if dtype == E8M0 else values).astype(dtype)


def _options(text: str | None, allowed: tuple[str, ...], spec: str) -> dict[str, str]:
    options = dict(part.partition("=")[::2] for part in (text or "").split(":")[1:])
    if strange := [name for name in options if name not in allowed]:
        raise InvalidValueError(f"--arg {spec} has {strange[0]!r}. Use {', '.join(allowed)}.")
    if "swizzle" in options and "box" not in options:
        raise InvalidValueError(f"--arg {spec} has a swizzle but no box. Add one, as in :box=8x32.")
    return options


def _tensor_map(array: Array, options: dict[str, str], spec: str) -> TensorMap:
    box = read_sizes(options["box"], f"the box in --arg {spec}")
    swizzle = options.get("swizzle", "0")
    if swizzle not in ("0", "32", "64", "128"):
        raise InvalidValueError(f"the swizzle in --arg {spec} must be 0, 32, 64 or 128.")
    return TensorMap(array, box, int(swizzle))
