"""Run a CUDA C++ program from its sources, or one that is already built."""

import os
import signal
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from tiletwin.programs.cuda import answers  # noqa: F401 (each of its modules registers itself)
from tiletwin.programs.cuda.build import adopt, build
from tiletwin.programs.cuda.flags import SOURCE_SUFFIXES, NvccFlags
from tiletwin.programs.cuda.host_lines import HostLines
from tiletwin.programs.cuda.process import Ended, started
from tiletwin.programs.cuda.runtime import ANSWERS, Runtime
from tiletwin.programs.session import Session
from tiletwin.reference.base.errors import InvalidValueError


def run_program(
    session: Session, files: Sequence[Path], flags: NvccFlags, args: Sequence[str]
) -> int:
    """Return the program's exit code, as a shell would give it."""
    gpu, first = session.device.gpu, files[0]
    with tempfile.TemporaryDirectory(prefix="tiletwin-") as folder:
        scratch = Path(folder)
        if first.suffix in SOURCE_SUFFIXES:
            program, name = build(files, flags, gpu, ANSWERS, scratch), first.with_suffix("")
        else:
            _check_built(first, flags)
            adopt(first, gpu, ANSWERS, scratch)
            program = name = first
        argv = [os.path.join(".", name), *args]
        with (
            started(program, argv, scratch) as process,
            closing(HostLines(process.child.pid, str(name))) as lines,
        ):
            runtime = Runtime(session, process, lines, name.name, scratch)
            with suppress(Ended):
                runtime.serve()
            code = process.child.wait()
    for thread in runtime.threads.values():
        if thread.unseen is not None:
            message = f"{thread.unseen.message} The program never asks for that error."
            session.device.keep([replace(thread.unseen, severity="error", message=message)])
    if code < 0:
        session.say(_crash(signal.Signals(-code)))
    return code if code >= 0 else 128 - code


def _check_built(program: Path, flags: NvccFlags) -> None:
    with program.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            raise InvalidValueError(
                f"{program} is neither a source file ({', '.join(SOURCE_SUFFIXES)}), a Python "
                "script (.py) nor a built program. For a lone kernel, use `tiletwin check`."
            )
    if not os.access(program, os.X_OK):
        raise InvalidValueError(f"{program} may not be run. Allow it with: chmod +x")
    flags.refuse_for(program)


def _crash(cause: signal.Signals) -> str:
    text = f"the program was ended by {cause.name}."
    if cause in (signal.SIGSEGV, signal.SIGBUS):
        text += " As on a GPU, the host may not follow a pointer from cudaMalloc, or a freed one."
    return text
