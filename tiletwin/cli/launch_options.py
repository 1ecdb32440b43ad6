"""The options by which `check` and `profile` are told of a kernel and its launch."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from tiletwin.hw.program.source import Source

_ARG_HELP = (
    "One for each parameter, in order: int32=7, null, a random array float32:64x32, x.npy or "
    "x.safetensors:NAME. "
    "After an array, add :zeros or :empty, and :box=8x32 and :swizzle=128 for a tensor map."
)
_LAUNCH_HELP = "A Python file to run. Its variables grid, block, args, ... describe the launch."

Kernel = Annotated[Path, Argument(help="A .cu or .ptx file.")]
Entry = Annotated[str | None, Option(help="The kernel's name, if there are several.")]
Grid = Annotated[str | None, Option(help="CTAs, such as 4 or 4x2.", show_default="1")]
Block = Annotated[str | None, Option(help="Threads a CTA, such as 128 or 16x16.")]
Cluster = Annotated[str | None, Option(help="CTAs a cluster.")]
SharedBytes = Annotated[int | None, Option(help="Dynamic shared memory.")]
Args = Annotated[list[str] | None, Option("--arg", help=_ARG_HELP)]
LaunchFile = Annotated[Path | None, Option(help=_LAUNCH_HELP)]
Defines = Annotated[list[str] | None, Option("-D", help="A macro: NAME or NAME=VALUE.")]
IncludeDirs = Annotated[
    list[Path] | None, Option("-I", help="A folder in which to look for headers.")
]
Gpu = Annotated[str | None, Option(help="The GPU to simulate.", show_default="h100")]


def read_launch(
    source: "Source",
    launch: Path | None,
    args: list[str] | None,
    sizes: Mapping[str, str | None],
    **flags: object,
) -> dict[str, Any]:
    """Return the keywords of `simulator.launch`: the launch file's, and over them the flags."""
    from tiletwin.cli.check_launch import make_arguments, read_launch_file, read_sizes
    from tiletwin.reference.base.errors import InvalidValueError

    options: dict[str, Any] = {"grid": 1, "args": []}
    options |= read_launch_file(launch) if launch else {}
    options |= {name: read_sizes(x, f"--{name}") for name, x in sizes.items() if x is not None}
    options |= {name: value for name, value in flags.items() if value is not None}
    if args:
        options["args"], options["uninitialized"] = make_arguments(args)
    if "block" not in options and re.search(r"\bint\s+main\s*\(", source.text):
        raise InvalidValueError(
            f"{source.name} has a main(). To run it, with every launch checked and timed, use: "
            f"tiletwin run {source.name}"
        )
    if "block" not in options:
        raise InvalidValueError("the number of threads is not given. Add one, such as --block 128.")
    if "entry" not in options:
        options["entry"] = _only_entry(source, options.get("gpu", "h100"))
    return options


def input_files(source: "Source", args: list[str] | None, launch: Path | None) -> list[Path]:
    from tiletwin.cli.check_launch import argument_files

    return [*map(Path, source.files), *argument_files(args or []), *filter(None, [launch])]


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
