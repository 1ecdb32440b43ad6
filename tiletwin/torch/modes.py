"""`exact`: give torch's own matmuls the bits of one GPU, on any machine."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tiletwin import hw, reference
from tiletwin.reference import Epilogue, Gpu, InvalidTypeError, InvalidValueError
from tiletwin.torch.gradients import WIDE

# torch reduces `@`, einsum and the like to these. Each has the axes of its two operands, and one
# more argument before them if it adds the product to something.
_PRODUCTS = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "_grouped_mm": (2, 3)}
_PRODUCTS |= {"dot": (1, 1), "vdot": (1, 1)}
_SUMS = {"addmm": (2, 2), "baddbmm": (3, 3), "addmv": (2, 1)}
# Parts of the names of other operations that multiply matrices inside.
_HIDES_MATMULS = (
    "attention",
    "convolution",
    "rnn",
    "lstm",
    "transformer",
    "linear",
    "_mm",
    "addbmm",
    "addmm",
    "_euclidean_dist",
)


class LeftToTorchWarning(UserWarning):
    """An operation that multiplies matrices ran with torch's bits, inside `exact`."""


@dataclass
class Tally:
    """How often each of torch's operations was taken over, and how often one was left to it."""

    taken: Counter[str] = field(default_factory=Counter)
    left: Counter[str] = field(default_factory=Counter)


@contextmanager
def exact(gpu: str | Gpu = "h100") -> Iterator[Tally]:
    """Give torch's linear layers and matmuls, in this thread, the bits of tiletwin's on `gpu`.

    Tensors on an NVIDIA GPU go to `hw`, and all others to the reference. A row's bits depend on
    neither the machine nor the batch. Fused attention, convolutions and all elementwise operations
    and reductions stay torch's. Those that multiply matrices warn once.
    """
    tally = Tally()
    with _Matmuls(reference.find_gpu(gpu), tally), _FlatLinear():
        yield tally


class _FlatLinear(TorchFunctionMode):  # type: ignore[misc]
    """Always add a linear layer's bias before rounding. torch does so only for some layouts."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_linear if func is torch.nn.functional.linear else func)(*args, **kwargs or {})


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if bias is None or input.ndim in (0, 2) or (weight.ndim, bias.ndim) != (2, 1):
        return torch.nn.functional.linear(input, weight, bias)
    rows = input.reshape(input.shape[:-1].numel(), input.shape[-1])
    return torch.nn.functional.linear(rows, weight, bias).view(*input.shape[:-1], len(weight))


class _Matmuls(TorchDispatchMode):  # type: ignore[misc]
    """Sees each operation after autograd and autocast have, so both work as usual."""

    def __init__(self, gpu: Gpu, tally: Tally) -> None:
        super().__init__()
        self.gpu, self.tally = gpu, tally

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        kind = name.removesuffix("_")
        if func.namespace != "aten":
            return func(*args, **kwargs)
        if (axes := (_PRODUCTS | _SUMS).get(kind)) is None:
            # Under inference_mode, operations such as linear arrive whole.
            if func._can_decompose():
                with self:
                    return func.decompose(*args, **kwargs)
            if any(part in name for part in _HIDES_MATMULS) and "upsample" not in name:
                self._leave(name)
            return func(*args, **kwargs)
        addend = args[0] if kind in _SUMS else None
        a, b, *rest = args[1:] if kind in _SUMS else args
        if not _can_take(kind, a, b, rest, axes):
            result = func(*args, **kwargs)  # or torch's own error
            self._leave(
                f"{name} of {a.dtype} {tuple(a.shape)} and {b.dtype} {tuple(b.shape)}", name
            )
            return result
        self.tally.taken[kind] += 1
        with torch.no_grad():
            try:
                result = self._multiply(addend, a, b, rest, kwargs)
            except InvalidTypeError as error:  # `@` would put its own message on a TypeError
                raise InvalidValueError(str(error)) from error
            if "out" in kwargs:
                return kwargs["out"].resize_(result.shape).copy_(result)
            return result if name == kind else args[0].copy_(result)

    def _multiply(
        self, addend: Tensor | None, a: Tensor, b: Tensor, rest: list[Any], kwargs: dict[str, Any]
    ) -> Tensor:
        """Return beta · addend + alpha · a · b, rounded once."""
        if (
            a.dtype == torch.float32
            and a.shape[-1] == 1
            and addend is None
            and b.ndim > 1
            and not rest
        ):
            # Rotary embeddings multiply positions so, and TF32 would spoil their angles. With
            # nothing to sum, float32 gives the same bits everywhere.
            return (a * b).contiguous()
        alpha, beta = kwargs.get("alpha", 1), kwargs.get("beta", 1)
        steps: dict[str, Any] = {} if alpha == 1 else {"scale": alpha}
        # b always goes in as [N, K], so that its strides cannot choose another kernel.
        weight = b.mT if b.ndim > 1 else b[None]
        shape = (*a.shape[:-1], *b.shape[-1:] * (b.ndim > 1))
        if addend is not None and beta != 0:
            addend = addend if beta == 1 else addend.float() * beta
            if b.ndim > 1 and addend.shape == shape[-1:]:
                steps["bias"] = addend
            else:
                steps["residual"] = addend.expand(shape).reshape(*a.shape[:-1], weight.shape[-2])
        options = {
            "transpose_b": True,
            "epilogue": Epilogue(**steps),
            "out_dtype": next((x for x in rest if isinstance(x, torch.dtype)), None),
        }
        side: Any = hw if a.is_cuda else reference
        if a.is_cuda:
            self._check_device(a.device)
        else:
            options["gpu"] = self.gpu
        if a.ndim == 2 and b.ndim == 3:
            return side.grouped_matmul(a, weight, rest[0], **options)
        return side.matmul(a, weight, **options).reshape(shape)

    def _check_device(self, device: Any) -> None:
        major, minor = torch.cuda.get_device_capability(device)
        if 10 * major + minor != self.gpu.capability:
            raise InvalidValueError(
                f"gpu is {self.gpu.name!r}, but a tensor is on an sm_{major}{minor} GPU, whose "
                f"bits may differ. Pass gpu='sm_{major}{minor}', or move the model to the CPU."
            )

    def _leave(self, what: str, name: str | None = None) -> None:
        self.tally.left[name or what] += 1
        if self.tally.left[name or what] == 1:
            message = f"{what} is left to torch, so its bits may depend on the machine and batch."
            warnings.warn(message, LeftToTorchWarning, stacklevel=1)


def _can_take(kind: str, a: Tensor, b: Tensor, rest: list[Any], axes: tuple[int, int]) -> bool:
    is_dense = all(
        type(x) in (Tensor, torch.nn.Parameter) and x.layout == torch.strided for x in (a, b)
    )
    if (
        not is_dense
        or a.is_meta
        or a.device != b.device
        or a.dtype != b.dtype
        or a.dtype not in WIDE
    ):
        return False
    if (a.ndim, b.ndim) != axes or a.shape[-1] != b.shape[-2:][0]:
        return False
    if kind == "_grouped_mm":  # its other arguments are the ends, a bias and the result's type
        return bool(rest) and rest[0] is not None and not any(map(torch.is_tensor, rest[1:]))
    return a.ndim < 3 or len(a) == len(b)
