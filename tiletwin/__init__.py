"""One matmul, three ways, the same bits: import `reference`, `simulator` or `hw` from here."""

import importlib
from types import ModuleType
from typing import Any

from tiletwin.reference.base.autograd import HANDLERS as _HANDLERS


def _call_as_torch_op(*call: Any) -> Any:
    """Load the custom ops at the first call that needs them, when torch is already imported."""
    from tiletwin.torch.calls import call_as_op

    return call_as_op(*call)


_HANDLERS["torch"] = _call_as_torch_op


def __getattr__(name: str) -> ModuleType:
    """Let `tiletwin.torch` be named without an import of its own."""
    if name == "torch":
        return importlib.import_module("tiletwin.torch")
    raise AttributeError(f"module 'tiletwin' has no attribute {name!r}")
