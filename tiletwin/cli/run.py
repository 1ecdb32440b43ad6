"""`tiletwin run`: a whole CUDA C++ program or Triton script, with every launch checked."""

import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

from tiletwin.programs.cuda.flags import SOURCE_SUFFIXES, WITH_VALUE, NvccFlags, sort_flags
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import find_gpu

if TYPE_CHECKING:
    from tiletwin.programs.session import Session

_INTERRUPTED = 130


class RunCommand(TyperCommand):
    """Before the first file, a flag that is not ours is nvcc's. After it, all are the program's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if each.opts[0].startswith("-")]
        takes_value = {name: not getattr(x, "is_flag", False) for x in options for name in x.opts}
        ours, rest = [], list(args)
        while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
            count = word in WITH_VALUE or takes_value.get(word, False)
            words, rest = [word, *rest[:count]], rest[count:]
            ours += (
                words if word.partition("=")[0] in takes_value else [f"--nvcc={x}" for x in words]
            )
        return super().parse_args(ctx, [*ours, "--", *rest])


def run(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE [ARGS...]",
            help="Source files with a main(), a .py script or a built program; then its arguments.",
        ),
    ],
    gpu: Annotated[str | None, Option(help="The GPU to simulate.", show_default="h100")] = None,
    sms: Annotated[
        int | None, Option(min=1, help="Give the GPU this many SMs, to shrink grids that fill it.")
    ] = None,
    kernel: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Check only these kernels, and run the rest unchecked."),
    ] = None,
    sample: Annotated[
        bool, Option("--sample", help="Run a few CTAs of each launch. Outputs are incomplete.")
    ] = False,
    all_configs: Annotated[
        bool, Option("--all-configs", help="Check every config of a Triton autotuner.")
    ] = False,
    waive: Annotated[
        list[str] | None, Option(metavar="KIND[:FILE][:LINE]", help="Leave out these findings.")
    ] = None,
    json_file: Annotated[Path | None, Option("--json", help="Save the findings there.")] = None,
    seed: Annotated[int, Option(help="Decides the interleaving.")] = 0,
    max_steps: Annotated[
        int | None, Option(min=1, help="The instructions that a CTA may run.")
    ] = None,
    nvcc: Annotated[list[str] | None, Option(hidden=True)] = None,
) -> None:
    """Run a CUDA C++ program or a Triton script as it is, and check every launch. Needs no GPU.

    nvcc's flags, such as -D, -I, -l and -std, go before the file. Exits with the program's own
    code, or with 1 if there is an error among the findings.

    Example: tiletwin run -D TILE=32 matmul.cu 512
    """
    from tiletwin.cli.files import check_output
    from tiletwin.programs.report import as_json, summary, unmatched
    from tiletwin.programs.session import Session

    files, flags = _leading_files(words), sort_flags(nvcc or [])
    if json_file is not None:
        check_output(json_file, "--json", ".json", map(Path, words))
    chosen = find_gpu(gpu or flags.arch or "h100")
    session = Session(
        replace(chosen, sm_count=sms or chosen.sm_count),
        kernels=kernel or (),
        sample=sample,
        all_configs=all_configs,
        seed=seed,
        waive=waive or (),
        max_steps=max_steps,
    )
    report_to = json_file and json_file.absolute()  # a script may change the working folder
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    try:
        code = _run(session, files, flags, words[len(files) :])
    except KeyboardInterrupt:
        session.say("interrupted, so the rest of the program was not checked.")
        code = _INTERRUPTED
    except BaseException:
        session.show_new_findings()
        raise
    if code != _INTERRUPTED:
        code = 1 if session.errors else code or 2 * bool(unmatched(session))
    sys.stdout.flush()
    session.write(summary(session))
    if report_to is not None:
        report_to.write_text(json.dumps(as_json(session, code), indent=1) + "\n", encoding="utf-8")
    raise typer.Exit(code)


def _run(session: "Session", files: list[Path], flags: NvccFlags, args: list[str]) -> int:
    if files[0].suffix != ".py":
        from tiletwin.programs.cuda.program import run_program

        return run_program(session, files, flags, args)
    from tiletwin.programs.python.script import run_script

    flags.refuse_for(files[0])
    return run_script(session, files[0], args)


def _leading_files(words: list[str]) -> list[Path]:
    """The program's files. Only sources come several at a time."""
    count = 1
    while words[0].endswith(SOURCE_SUFFIXES) and "".join(words[count:][:1]).endswith(
        SOURCE_SUFFIXES
    ):
        count += 1
    for word in words[:count]:
        if not os.path.isfile(word):
            raise InvalidValueError(f"there is no file {word}. Check the path.")
    return [Path(word) for word in words[:count]]
