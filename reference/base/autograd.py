"""Hand a call over to torch's custom ops when it is being compiled or needs a gradient.

Our functions read a tensor's bytes, which neither autograd nor `torch.compile` can follow. The ops
are in the front door, which no side may import, so it leaves a function here that loads them.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeAlias, TypeVar

from tiletwin.reference.base.errors import InvalidTypeError

P = ParamSpec("P")
R = TypeVar("R")
# It takes the side, the function's name, the function, and the call's arguments and keywords.
Handler: TypeAlias = Callable[[str, str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

HANDLERS: dict[str, Handler] = {}  # by library


def follows_autograd(side: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Mark a public function of a side. Calls that torch need not follow go straight to it."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        name = function.__name__

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            torch = sys.modules.get("torch")
            if torch is None or not _must_follow(torch, (*args, *kwargs.values())):
                return function(*args, **kwargs)
            result: R = HANDLERS["torch"](side, name, function, args, kwargs)
            return result

        return call

    return decorate


def is_traced() -> bool:
    """Whether `torch.compile` is reading this code. It cannot read numpy's element types."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_dynamo_compiling())


def held_by(value: object) -> Iterable[Any]:
    """Return the arrays of a `Quantized` or an `Epilogue`, and any other value by itself."""
    arrays = getattr(value, "arrays", None)
    return arrays.values() if isinstance(arrays, dict) else (value,)


def _must_follow(torch: Any, values: tuple[object, ...]) -> bool:
    if torch.compiler.is_compiling():
        return True
    # A tracer that did not see the call would record its result as a constant.
    if torch._C._is_tracing() or (torch._C._len_torch_dispatch_stack() and _makes_fx(torch)):
        return True
    if torch.autograd.forward_ad._current_level >= 0:
        _refuse_tangents(torch, values)
    if torch.is_grad_enabled():
        for value in values:
            for x in held_by(value):
                if getattr(x, "requires_grad", False):
                    return True
    return False


def _makes_fx(torch: Any) -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def _refuse_tangents(torch: Any, values: tuple[object, ...]) -> None:
    """torch's custom ops drop a tangent without a word, as reading the tensor's bytes does."""
    tensors = (x for value in values for x in held_by(value) if isinstance(x, torch.Tensor))
    if any(torch.autograd.forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise InvalidTypeError(
            "an argument has a tangent, but tiletwin has no forward-mode gradients. "
            "Use backward(), or call detach() on it."
        )
