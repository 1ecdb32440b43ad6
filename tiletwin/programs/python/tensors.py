"""Tensors that say they are on the GPU, and live on the CPU where torch can work on them.

Every call of torch passes through `CudaTensors`, which swaps "cuda" for "cpu" and marks the
result's storage. A marked storage becomes a block of the device's memory when its address is
first needed, and `data_ptr()` then gives the address that kernels use.
"""

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, TypeAlias
from unittest.mock import patch

import numpy as np
import torch
from torch._library.custom_ops import OPDEFS
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from tiletwin.reference.base.element_types import Array, as_dtype
from tiletwin.simulator import Device, Stream
from tiletwin.simulator.machine.blocks import Block
from tiletwin.simulator.machine.global_memory import RAW

Place: TypeAlias = Literal["host", "pinned", "cuda"]
Tensor: TypeAlias = Any

CUDA = torch.device("cuda", 0)

_T = torch.Tensor
_EMPTY = {torch.empty, torch.empty_like, torch.empty_strided, _T.new_empty, _T.new_empty_strided}
_WAITING = {_T.item, _T.tolist, _T.__bool__, _T.__int__, _T.__float__, torch.equal, torch.allclose}
# Like the elementwise operations, these take no tensor of the host's beside a GPU's, but a scalar.
_ON_ONE_DEVICE = {"matmul", "mm", "bmm", "addmm", "linear", "cat", "stack", "equal", "allclose"}
_ANSWERS: dict[object, object] = {  # for a tensor that is on the GPU
    _T.device.__get__: CUDA,
    _T.is_cuda.__get__: True,
    _T.is_cpu.__get__: False,
    _T.get_device: 0,
}


def is_cuda(device: object) -> bool:
    return isinstance(device, int) or str(device).startswith("cuda")


class _Thread(threading.local):
    """What each of a script's threads has for itself."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream  # the current one
        self.unmarked: Place = "host"  # but autograd makes tensors that we do not see being made


class CudaTensors(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device = device
        self.thread = _Thread(device.streams.default)
        self.turn = threading.RLock()  # the device serves one of the script's threads at a time
        self.peak_bytes = 0
        self._blocks: weakref.WeakKeyDictionary[Any, Block] = weakref.WeakKeyDictionary()
        self._dead: list[Block] = []  # the garbage collector may run at any time, so it only lists

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        tensors = list(_tensors_in([args, [*kwargs.values()]]))
        places = list(map(self.place_of, tensors))
        place: Place = "cuda" if "cuda" in places else "host"
        if func in _ANSWERS and place == "cuda":
            return _ANSWERS[func]
        if func is _T.data_ptr:
            return self.address(args[0])
        if func is _T.is_pinned:
            return places[0] == "pinned"
        if func is _T.record_stream:
            return None
        is_shown = func is _T.__repr__ or (func is _T.__format__ and args[0].dim() and not args[1])
        if is_shown and place == "cuda":
            with self:  # so that it names the device
                return torch._tensor_str._str(args[0], **kwargs)
        if func in (_T.to, _T.cuda, _T.cpu, _T.pin_memory, _T.type_as):
            return self._move(func, args, kwargs, places)
        if place == "cuda" and self.thread.unmarked == "host":
            _refuse_as_a_gpu_does(func, kwargs, zip(tensors, places, strict=True))
        if func in _WAITING and place == "cuda":
            self.wait()

        target = kwargs.get("device")
        if target is None and func in _device_constructors():
            target = _default_device()
        if target is not None and func not in (torch.device, torch._C._nn._parse_to):
            place = "cuda" if is_cuda(target) else "host"
            kwargs["device"] = "cpu" if place == "cuda" else target
        if kwargs.pop("pin_memory", False):
            place = "pinned"
        with self._for_custom_op(func) if place == "cuda" else nullcontext():
            result = func(*args, **kwargs)
        if func in (torch.as_tensor, torch.asarray) and self.place_of(result, place) != place:
            result = result.clone()
        for tensor in _tensors_in([result]):
            self.place_of(tensor, place)
        if func in _EMPTY and place == "cuda" and (block := self.block_of(result)):
            block.blank(host_may_write=True)
        return result

    def wait(self) -> None:
        with self.turn:
            self.device.synchronize(self.thread.stream)

    def place_of(self, tensor: Tensor, if_new: Place | None = None) -> Place:
        """Where a tensor claims to be. One that we have not met is put in `if_new`."""
        with torch._C.DisableTorchFunction():
            if not (torch._C._has_storage(tensor) and tensor.is_cpu):
                return "host"
            marks = vars(tensor.untyped_storage())
        place: Place = marks.setdefault("tiletwin_place", if_new or self.thread.unmarked)
        return place

    def restore(self, storage: Any, location: str) -> Any:
        """For `torch.load`: take a storage that is to go to the GPU, and leave any other."""
        if not is_cuda(location):
            return None
        vars(storage)["tiletwin_place"] = "cuda"
        return storage

    def address(self, tensor: Tensor) -> int:
        """A tensor on the host keeps the host's address, which no kernel may use."""
        block = self.block_of(tensor)
        with torch._C.DisableTorchFunction():
            pointer: int = tensor.data_ptr()
        return pointer + block.address - block.origin if block and pointer else pointer

    def block_of(self, tensor: Tensor) -> Block | None:
        """The memory behind a tensor, unless it has none that a kernel can reach."""
        if self.place_of(tensor) == "host":
            return None
        with torch._C.DisableTorchFunction():
            storage = tensor.untyped_storage()
        with self.turn:
            return self._block_of(storage)

    def _block_of(self, storage: Any) -> Block | None:
        start, size, block = storage.data_ptr(), storage.nbytes(), self._blocks.get(storage)
        if block and (block.arrays[0].ctypes.data, block.arrays[0].nbytes) != (start, size):
            self._dead.append(self._blocks.pop(storage))  # it has been resized
        self.release_dead()
        if size and storage not in self._blocks:
            # This view must not keep the storage alive, or it would never be freed.
            data = np.frombuffer((ctypes.c_char * size).from_address(start), RAW)
            where = self.device.locate()
            block = self.device.space.add(f"the tensor from {where}", "array", [data], where)
            self._blocks[storage] = block
            weakref.finalize(storage, self._dead.append, block).atexit = False
            self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)
        return self._blocks.get(storage)

    def release_dead(self) -> None:
        while self._dead:
            if not (block := self._dead.pop()).is_freed:
                self.device.release(block, None)

    @property
    def allocated_bytes(self) -> int:
        return sum(block.size for block in self._blocks.values())

    def typed_view(self, tensor: Tensor, block: Block) -> Array:
        """A block as findings should show it: in the tensor's shape, if that fills it."""
        data = block.arrays[0]
        with torch._C.DisableTorchFunction():
            try:
                dtype = as_dtype(tensor.dtype, "dtype")
            except TypeError:
                return data
            if data.nbytes % dtype.itemsize:
                return data
            if tensor.is_contiguous() and tensor.nbytes == data.nbytes:
                return data.view(dtype).reshape(tuple(tensor.shape))
        return data.view(dtype)

    def _for_custom_op(self, func: object) -> AbstractContextManager[object]:
        """Have a `torch.library.custom_op` run its body for CUDA, and run it under this mode."""
        if not isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return nullcontext()
        definition = OPDEFS.get(getattr(func, "overloadpacket", func)._qualified_op_name)
        bodies = definition._backend_fns if definition else {}
        if (body := bodies.get("cuda") or bodies.get(None)) is None:
            return nullcontext()
        if "cpu" not in bodies and None not in bodies:
            definition.register_kernel("cpu", body)

        def run(*args: object, **kwargs: object) -> object:
            with self:
                return body(*args, **kwargs)

        return patch.dict(bodies, {"cpu" if "cpu" in bodies else None: run})

    def _move(
        self, func: object, args: tuple[Any, ...], kwargs: dict[str, Any], places: list[Place]
    ) -> Tensor:
        tensor, *rest = args
        place: Place = places[-1]  # another tensor's, if one is given
        if func is _T.type_as:
            rest, kwargs = [*rest, *kwargs.values()], {}
        elif func is not _T.to:
            place = "cuda" if func is _T.cuda else "host" if func is _T.cpu else "pinned"
            rest, kwargs = [], {k: v for k, v in kwargs.items() if k == "memory_format"}
        if rest and isinstance(rest[0], str | int | torch.device):
            if not isinstance(rest[0], bool):
                place, rest[0] = ("cuda", "cpu") if is_cuda(rest[0]) else ("host", rest[0])
        elif (target := kwargs.get("device")) is not None:
            place, kwargs["device"] = ("cuda", "cpu") if is_cuda(target) else ("host", target)
        if places[0] == "pinned" and place == "host":
            place = "pinned"
        if places[0] == "cuda" and place != "cuda":
            self.wait()
        result = tensor.to(*rest, **kwargs)
        if result is tensor and place != places[0]:
            result = tensor.clone()
        self.place_of(result, place)
        return result


def _refuse_as_a_gpu_does(
    func: object, kwargs: dict[str, Any], placed: Iterable[tuple[Tensor, Place]]
) -> None:
    """These calls would work on the CPU, and so hide a script's mistake until it meets a GPU."""
    if func in (_T.numpy, _T.__array__) and not kwargs.get("force"):
        raise TypeError(
            "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor "
            "to host memory first."
        )
    if any(place != "cuda" and tensor.dim() for tensor, place in placed):
        name = getattr(func, "__name__", "").strip("_")
        operation = getattr(getattr(torch.ops.aten, name, None), "Tensor", None) if name else None
        if name in _ON_ONE_DEVICE or (operation and torch.Tag.pointwise in operation.tags):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                "cuda:0 and cpu!"
            )


def _default_device() -> object:
    """What `torch.set_default_device` chose. It sits below us, and would pass "cuda" on."""
    modes = [x for x in _get_current_function_mode_stack() if isinstance(x, DeviceContext)]
    return modes[-1].device if modes else None


def _tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, _T):
            yield value
        elif isinstance(value, list | tuple) and not isinstance(value, torch.Size):
            yield from _tensors_in(value)
