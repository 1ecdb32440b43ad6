"""Put the simulator in the place of the GPU, for torch and for Triton, and take it out again."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from tiletwin.hw.errors import UnavailableError
from tiletwin.programs.session import Session
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.simulator import SourceLine
from tiletwin.simulator.calls.device import calling_line
from tiletwin.simulator.loader.user_files import shown_path

_active: list[Session] = []


@contextmanager
def patched(session: Session) -> Iterator[None]:
    if missing := [x for x in ("torch", "triton") if importlib.util.find_spec(x) is None]:
        raise UnavailableError(
            f"Triton scripts need {' and '.join(missing)}. Install torch, whose CPU build will do, "
            "and triton==3.6.0."
        )
    if _active:
        raise InvalidValueError("a GPU is already being simulated. Leave that block first.")
    if os.environ.get("TRITON_INTERPRET", "0").lower() in ("1", "true", "on", "yes", "y"):
        raise InvalidValueError("TRITON_INTERPRET is set, so no kernel would be checked. Unset it.")
    import torch
    import triton

    from tiletwin.programs.python import autotuning, torch_cuda, triton_driver
    from tiletwin.programs.python.tensors import CudaTensors

    folders = tuple(os.path.dirname(module.__file__) + os.sep for module in (torch, triton))
    session.device.locate = partial(_users_line, folders)
    with ExitStack() as stack:
        _active.append(session)
        stack.callback(_active.clear)
        tensors = CudaTensors(session.device)
        torch_cuda.install(stack, session, tensors)
        driver = triton_driver.install(stack, session, tensors)
        autotuning.install(stack, session, driver)
        stack.enter_context(tensors)
        yield


def _users_line(folders: tuple[str, ...]) -> SourceLine:
    line = calling_line(folders)
    return SourceLine(shown_path(line.file), line.line, line.text)
