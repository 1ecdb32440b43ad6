"""Run a Python script as `python FILE ARGS` would, on a simulated GPU."""

import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

from tiletwin.programs.python.patches import patched
from tiletwin.programs.session import Session
from tiletwin.simulator import KernelError
from tiletwin.simulator.ptx.syntax import PtxError


def run_script(session: Session, script: Path, args: Sequence[str]) -> int:
    """Return the script's exit code."""
    script = script.absolute()  # as `__file__` is in Python
    with (
        patched(session),
        patch.object(sys, "argv", [str(script), *args]),
        patch.object(sys, "path", [str(script.resolve().parent), *sys.path]),
    ):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as stop:
            if isinstance(stop.code, int | None):
                return stop.code or 0
            print(stop.code, file=sys.stderr)
            return 1
        except PtxError:
            raise  # the simulator's limit, and not the script's fault
        except Exception as error:
            if isinstance(error, KernelError) and error.findings[0].kind in {
                x.kind for x in session.errors
            }:
                session.say("the script stopped at that error, which would end a kernel on a GPU.")
            else:
                _print_from(script, error)
            return 1
        finally:
            sys.stdout.flush()
    return 0


def _print_from(script: Path, error: Exception) -> None:
    """Leave out the frames that started the script, as Python itself would."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename != str(script):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
