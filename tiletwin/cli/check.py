"""`tiletwin check`: run a kernel in the simulator, and print its findings as a compiler would."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

if TYPE_CHECKING:
    from tiletwin.hw.program.source import Source
    from tiletwin.simulator import Run

_ARG_HELP = (
    "One for each parameter, in order: int32=7, null, a random array float32:64x32, x.npy or "
    "x.safetensors:NAME. "
    "After an array, add :zeros or :empty, and :box=8x32 and :swizzle=128 for a tensor map."
)
_LAUNCH_HELP = "A Python file to run. Its variables grid, block, args, ... describe the launch."


def check(
    kernel: Annotated[Path, typer.Argument(help="A .cu or .ptx file.")],
    entry: Annotated[str | None, Option(help="The kernel's name, if there are several.")] = None,
    grid: Annotated[str | None, Option(help="CTAs, such as 4 or 4x2.", show_default="1")] = None,
    block: Annotated[str | None, Option(help="Threads a CTA, such as 128 or 16x16.")] = None,
    cluster: Annotated[str | None, Option(help="CTAs a cluster.")] = None,
    shared_bytes: Annotated[int | None, Option(help="Dynamic shared memory.")] = None,
    args: Annotated[list[str] | None, Option("--arg", help=_ARG_HELP)] = None,
    launch: Annotated[Path | None, Option(help=_LAUNCH_HELP)] = None,
    defines: Annotated[list[str] | None, Option("-D", help="A macro: NAME or NAME=VALUE.")] = None,
    include_dirs: Annotated[
        list[Path] | None, Option("-I", help="A folder in which to look for headers.")
    ] = None,
    ctas: Annotated[
        list[str] | None, Option("--cta", help="Run only this CTA, such as 7,0.")
    ] = None,
    gpu: Annotated[str | None, Option(help="The GPU to simulate.", show_default="h100")] = None,
    seed: Annotated[int | None, Option(help="Decides the interleaving.", show_default="0")] = None,
    max_steps: Annotated[int | None, Option(help="The instructions that a CTA may run.")] = None,
    waive: Annotated[
        list[str] | None, Option(metavar="KIND[:FILE][:LINE]", help="Leave out these findings.")
    ] = None,
    trace: Annotated[
        Path | None, Option(help="Save a Chrome trace of the order of events.")
    ] = None,
) -> None:
    """Find a kernel's races, hangs, stray accesses and bank conflicts. Needs no GPU.

    Exits with 1 if there is an error among them.

    Example: tiletwin check scale.cu --grid 2 --block 64 --arg float32:128 --arg float32=0.5
    """
    from tiletwin import simulator
    from tiletwin.cli.check_launch import (
        argument_files,
        make_arguments,
        read_launch_file,
        read_sizes,
    )
    from tiletwin.cli.display import progress_bar
    from tiletwin.cli.files import check_output
    from tiletwin.reference.base.errors import InvalidValueError

    source = read_kernel(kernel, defines or [], include_dirs or [])
    if trace:
        inputs = [*map(Path, source.files), *argument_files(args or []), launch or kernel]
        check_output(trace, "--trace", ".json", inputs)
    options: dict[str, Any] = {"grid": 1, "args": []}
    options |= read_launch_file(launch) if launch else {}
    flags = {
        "entry": entry,
        "grid": read_sizes(grid, "--grid") if grid is not None else None,
        "block": read_sizes(block, "--block") if block is not None else None,
        "cluster": read_sizes(cluster, "--cluster") if cluster is not None else None,
        "shared_bytes": shared_bytes,
        "ctas": [read_sizes(cta, "--cta") for cta in ctas] if ctas else None,
        "gpu": gpu,
        "seed": seed,
        "max_steps": max_steps,
        "waive": waive or None,
    }
    options |= {name: value for name, value in flags.items() if value is not None}
    if args:
        options["args"], options["uninitialized"] = make_arguments(args)
    if "block" not in options and re.search(r"\bint\s+main\s*\(", source.text):
        raise InvalidValueError(
            f"{kernel} has a main(). To run it and check every launch, use: tiletwin run {kernel}"
        )
    if "block" not in options:
        raise InvalidValueError("the number of threads is not given. Add one, such as --block 128.")
    if "entry" not in options:
        options["entry"] = _only_entry(source, options.get("gpu", "h100"))

    with progress_bar("Simulating") as show:
        run = simulator.launch(source, **options, progress=show)
    _report(run)
    if trace:
        run.save_trace(trace)
        typer.echo(f"Open {trace} at ui.perfetto.dev. It shows order, not cycles.")
    if run.errors:
        raise typer.Exit(1)


def read_kernel(path: Path, defines: list[str], include_dirs: list[Path]) -> "Source":
    """Read a kernel's file with the -D and -I options of the command line."""
    from tiletwin.hw.program.source import read_source
    from tiletwin.reference.base.errors import InvalidValueError

    macros = {}
    for define in defines:
        name, equals, value = define.partition("=")
        if path.suffix.lower() == ".ptx" or not name.partition("(")[0].isidentifier():
            raise InvalidValueError(f"-D {define} is not NAME or NAME=VALUE for CUDA C++ source.")
        macros[name] = value if equals else "1"
    return read_source(path, include_dirs=include_dirs, defines=macros, keep_folder=True)


def _only_entry(source: "Source", gpu: str) -> str:
    from tiletwin.hw.program.symbols import TEMPLATE_ADVICE
    from tiletwin.reference.base.errors import InvalidValueError
    from tiletwin.reference.base.gpus import find_gpu
    from tiletwin.simulator.loader.linker import ptx_of
    from tiletwin.simulator.loader.names import entry_names
    from tiletwin.simulator.ptx.parser import parse

    entries = entry_names(parse(ptx_of(source, find_gpu(gpu))))
    if not entries:
        raise InvalidValueError(
            f"{source.name} has no kernel. Mark one __global__. {TEMPLATE_ADVICE}"
        )
    if len(entries) > 1:
        names = ", ".join(entries)
        raise InvalidValueError(f"{source.name} has the kernels {names}. Choose one with --entry.")
    return entries[0]


def _report(run: "Run") -> None:
    from tiletwin.simulator.core.findings import summary

    if run.output:
        typer.echo(run.output.removesuffix("\n"))
    for finding in run.findings:
        typer.echo(f"{finding}\n")
    tally = summary(run.findings, run.waived).capitalize()
    typer.echo(f"{tally} in {run.steps:,} warp instructions.")
