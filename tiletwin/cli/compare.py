"""`tiletwin compare`: one matmul on every side that this machine has."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np
import typer

from tiletwin import hw, reference, simulator
from tiletwin.checkpoints import Checkpoint
from tiletwin.checkpoints.weights import QuantizedEntry
from tiletwin.cli.display import duration, print_table, progress_bar
from tiletwin.cli.files import read_array, split_tensor_name
from tiletwin.hw.lowering.matmul import require_kernels
from tiletwin.recorded import Recording, digest
from tiletwin.recorded.problems import COMPARE, compare_operands
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    OPERAND_TYPES,
    Array,
    as_dtype,
    bits,
)
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.reference.problem import Problem

SIMULATOR_LIMIT = 2**37  # multiply-adds, which is under a minute

_FILE_HELP = "as x.npy, x.safetensors or x.safetensors:NAME."
_OPTIONS = {
    "transpose_b=True": "--transpose-b",
    "Pass transpose_b=False": "Leave --transpose-b out",
    "out_dtype": "--out-dtype",
    "Convert one of them": "Round both with --dtype",
}


def compare(
    a: Annotated[str | None, typer.Argument(help=f"A, [M, K], {_FILE_HELP}")] = None,
    b: Annotated[str | None, typer.Argument(help=f"B, [K, N], {_FILE_HELP}")] = None,
    transpose_b: Annotated[bool, typer.Option("--transpose-b", help="B is [N, K].")] = False,
    dtype: Annotated[str | None, typer.Option(help="Round the operands to this type.")] = None,
    out_dtype: Annotated[str, typer.Option(help="The output's type.")] = "float32",
    gpu: Annotated[
        str | None, typer.Option(help="The GPU to model.", show_default="this one, or h100")
    ] = None,
    seed: Annotated[int, typer.Option(help="How the simulator interleaves warps.")] = 0,
) -> None:
    """Run one matmul on every side available, and compare the bits. Exits with 1 on a mismatch.

    With no files it multiplies a seeded problem, for which an H100's digest is on record.
    """
    if a and not b:
        raise reference.InvalidValueError(f"only {a} is given. Pass both A and B, or neither.")
    if a and b:
        left, right = _load(a, dtype), _load(b, dtype)
    else:
        left, right = (_rounded(x, dtype, "an operand") for x in compare_operands())
        right = right.T if transpose_b else right
    present = _present_gpu()
    model = reference.find_gpu(gpu or (present if isinstance(present, reference.Gpu) else "h100"))
    keywords: dict[str, Any] = {"transpose_b": transpose_b, "out_dtype": out_dtype}
    problem = _problem(left, right, model, keywords)
    shape = f"{problem.m} × {problem.n} × {problem.k}"
    typer.echo(f"{shape}, {left.dtype} in, {problem.out_type} out, as on the {model.name}\n")

    for note in _notes(problem, (left, right) if dtype is None else ()):
        typer.echo(f"note: {note}\n")
    table = _Table()
    expected = table.run("reference", reference.matmul, left, right, gpu=model, **keywords)
    if problem.m * problem.n * problem.k > SIMULATOR_LIMIT:
        table.skip("simulator", f"M × N × K is over {SIMULATOR_LIMIT:,}; use simulator.matmul")
    else:
        table.run("simulator", simulator.matmul, left, right, gpu=model, seed=seed, **keywords)
    is_recorded = not a and (left.dtype, problem.out_type) == (BFLOAT16, FLOAT32)
    if isinstance(present, reference.Gpu) and present.capability == model.capability:
        table.run("hw", lambda *args, progress: hw.matmul(*args, **keywords), left, right)
    elif is_recorded and model.capability == 90:
        table.add("hw (recorded on an H100)", "", Recording.load().digests[COMPARE])
    else:
        table.skip("hw", present if isinstance(present, str) else f"the GPU is {present.name}")

    table.print()
    typer.echo(_distance(left, right.swapaxes(-1, -2) if transpose_b else right, expected))
    if not table.all_equal:
        raise typer.Exit(1)


class _Table:
    """The sides' results. The first is the one that the others must equal."""

    def __init__(self) -> None:
        self.rows: list[tuple[str, str, str, str]] = []
        self.notes: list[str] = []
        self.all_equal = True

    def run(self, side: str, matmul: Callable[..., Array], *args: Array, **keywords: Any) -> Any:
        start = time.perf_counter()
        try:
            with progress_bar(side) as progress:
                result = matmul(*args, progress=progress, **keywords)
        except hw.UnavailableError as error:
            return self.skip(side, str(error))
        self.add(side, duration(time.perf_counter() - start), digest(result))
        return result

    def add(self, side: str, seconds: str, found: str) -> None:
        equal = not self.rows or found == self.rows[0][2]
        self.all_equal &= equal
        self.rows.append((side, seconds, found, "equal" if equal else "DIFFERENT"))

    def skip(self, side: str, reason: str) -> None:
        self.rows.append((side, "", "", "not run"))
        self.notes.append(f"{side} was not run: {reason}")

    def print(self) -> None:
        print_table(("side", "time", "digest", "bits"), self.rows)
        typer.echo("\n".join(["", "Times include any compiling.", *self.notes]))


def _notes(problem: Problem, as_saved: tuple[Array, ...]) -> Iterator[str]:
    """Say why equal bits here may not be the bits of the user's own matmul."""
    if as_saved and problem.a_type == FLOAT32:
        for dtype in (BFLOAT16, FLOAT16):
            with np.errstate(all="ignore"):
                twins = [x.astype(dtype).astype(FLOAT32) for x in as_saved]
            if all(map(partial(np.array_equal, equal_nan=True), as_saved, twins)):
                yield (
                    f"both operands are float32, but hold only {dtype} values. They are multiplied "
                    f"as TF32, which adds in other steps. For {dtype}'s bits, add --dtype {dtype}."
                )
                break
    if problem.gpu.capability != problem.gpu.family_capability:
        yield f"the {problem.gpu.name}'s arithmetic is unconfirmed, and taken from its family's."


def _present_gpu() -> reference.Gpu | str:
    try:
        return require_kernels(hw.current_gpu())
    except hw.UnavailableError as error:
        return str(error)


def _problem(a: Array, b: Array, gpu: reference.Gpu, keywords: dict[str, Any]) -> Problem:
    """Check the call, and word a refusal in the command's own options."""
    try:
        return check_matmul(a, b, gpu=gpu, **keywords).problem
    except reference.TiletwinError as error:
        message = str(error)
        for python, option in _OPTIONS.items():
            message = message.replace(python, option)
        raise type(error)(message) from None


def _load(path: str, dtype: str | None) -> Array:
    file, name = split_tensor_name(path)
    array = read_array(file, name)
    if (
        name
        and array.itemsize == 1
        and isinstance(Checkpoint(file).entries.get(name), QuantizedEntry)
    ):
        typer.echo(
            f"note: {path} has scales beside it, which are left out: only its codes are "
            "multiplied. For its values, pass Checkpoint's Quantized to matmul.\n"
        )
    if array.dtype.type is np.void and not array.dtype.names:
        # numpy.save keeps only the size of bfloat16 and E4M3, so the bytes need their name back.
        named = BFLOAT16 if array.itemsize == 2 else as_dtype(dtype or "float32", "--dtype")
        if named.itemsize != array.itemsize:
            raise reference.InvalidTypeError(
                f"{path} holds untyped {array.itemsize}-byte elements. Name their type, "
                "as in --dtype e4m3."
            )
        array = array.view(named)
    if array.dtype not in OPERAND_TYPES and (dtype is None or array.dtype.kind != "f"):
        fix = "If these are the bits of floats, save a view of them in that type, and not a cast"
        if array.dtype.kind == "f":
            fix = "Round it with --dtype bfloat16, float16, tf32, e4m3 or e5m2"
        raise reference.InvalidTypeError(
            f"{path} holds {array.dtype}, which this command does not multiply. {fix}."
        )
    return _rounded(array, dtype, path)


def _rounded(array: Array, dtype: str | None, name: str) -> Array:
    if dtype is None:
        return array
    with np.errstate(all="ignore"):
        rounded = array.astype(as_dtype(dtype, "--dtype", OPERAND_TYPES))
        lost = np.count_nonzero(np.isfinite(array) & ~np.isfinite(rounded))
    if lost:
        typer.echo(
            f"warning: {lost:,} values of {name} are too large for {rounded.dtype}, and became "
            "NaN or infinity. Scale them down first.",
            err=True,
        )
    return rounded


def _distance(a: Array, b: Array, result: Array) -> str:
    """Say how far the textbook answer is from the tensor cores'."""
    with np.errstate(all="ignore"):
        exact = a.astype(np.float64) @ b.astype(np.float64)
        finite = np.isfinite(exact) & np.isfinite(result.astype(np.float64))
        exact, result = exact[finite], result[finite]
        differing = np.count_nonzero(bits(exact.astype(result.dtype)) != bits(result))
    gap = np.abs(exact - result.astype(np.float64)).max(initial=0)
    return (
        f"A float64 product, rounded to {result.dtype}, has other bits in {differing:,} of "
        f"{result.size:,} finite outputs.\nIt is off by at most {gap:.2g}, "
        f"where the largest output is {np.abs(exact).max(initial=0):.3g}."
    )
