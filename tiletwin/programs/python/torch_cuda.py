"""Answers to what scripts ask of `torch.cuda`: the GPU's properties, streams, events and memory."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

import torch
import torch.utils.checkpoint

from tiletwin import simulator
from tiletwin.hw.errors import UnavailableError
from tiletwin.programs.properties import attributes, memory_bytes, product_name
from tiletwin.programs.python.tensors import CUDA, CudaTensors, is_cuda
from tiletwin.programs.session import Session
from tiletwin.reference.base.gpus import Gpu
from tiletwin.simulator.core.streams import Moment

# torch's name for each of the device's attributes.
_PROPERTIES = {
    "major": "ComputeCapabilityMajor",
    "minor": "ComputeCapabilityMinor",
    "multi_processor_count": "MultiProcessorCount",
    "max_threads_per_multi_processor": "MaxThreadsPerMultiProcessor",
    "max_threads_per_block": "MaxThreadsPerBlock",
    "regs_per_multiprocessor": "MaxRegistersPerMultiprocessor",
    "warp_size": "WarpSize",
    "L2_cache_size": "L2CacheSize",
    "shared_memory_per_block": "MaxSharedMemoryPerBlock",
    "shared_memory_per_block_optin": "MaxSharedMemoryPerBlockOptin",
    "shared_memory_per_multiprocessor": "MaxSharedMemoryPerMultiprocessor",
    "clock_rate": "ClockRate",
    "memory_clock_rate": "MemoryClockRate",
    "memory_bus_width": "GlobalMemoryBusWidth",
}
# With one GPU and no allocator's cache, these have nothing to do.
_IDLE = ("init", "set_device", "empty_cache", "ipc_collect")
_OF_ANY_ACCELERATOR = (
    *("is_available", "device_count", "synchronize", "current_stream", "set_stream", "empty_cache"),
    *("memory_allocated", "max_memory_allocated", "reset_peak_memory_stats"),
)


def replace(stack: ExitStack, owner: object, **values: object) -> None:
    """Set attributes until the stack is closed."""
    for name, value in values.items():
        stack.enter_context(patch.object(owner, name, value, create=True))


def install(stack: ExitStack, session: Session, tensors: CudaTensors) -> None:
    gpu, total = session.device.gpu, memory_bytes(session.device.gpu)

    def reset_peak(*_: object, **__: object) -> None:
        tensors.peak_bytes = tensors.allocated_bytes

    def memory(figure: Callable[[], int]) -> Callable[..., int]:
        def read(device: object = None) -> int:
            session.say("torch.cuda's memory figures count only tensors that kernels have used.")
            return figure()

        return read

    replace(
        stack,
        torch.cuda,
        **{name: _always(None) for name in _IDLE},
        **_streams_and_events(session, tensors),
        is_available=_always(True),
        is_initialized=_always(True),
        is_current_stream_capturing=_always(False),
        is_bf16_supported=_always(gpu.capability >= 80),
        device_count=_always(1),
        current_device=_always(0),
        get_device_name=_always(product_name(gpu)),
        get_device_capability=_always(divmod(gpu.capability, 10)),
        get_device_properties=_always(_properties(gpu)),
        get_arch_list=_always([f"sm_{gpu.capability}"]),
        device=_OneDevice,
        device_of=type("device_of", (_OneDevice,), {}),
        initial_seed=torch.default_generator.initial_seed,
        manual_seed=lambda seed: torch.default_generator.manual_seed(int(seed)),
        manual_seed_all=lambda seed: torch.default_generator.manual_seed(int(seed)),
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
        memory_allocated=memory(lambda: tensors.allocated_bytes),
        memory_reserved=memory(lambda: tensors.allocated_bytes),
        max_memory_allocated=memory(lambda: tensors.peak_bytes),
        max_memory_reserved=memory(lambda: tensors.peak_bytes),
        reset_peak_memory_stats=reset_peak,
        reset_max_memory_allocated=reset_peak,
        mem_get_info=lambda device=None: (total - tensors.allocated_bytes, total),
        CUDAGraph=_no_graphs,
    )
    replace(
        stack,
        torch.accelerator,
        **{name: getattr(torch.cuda, name) for name in _OF_ANY_ACCELERATOR},
        current_accelerator=_always(torch.device("cuda")),
        current_device_index=_always(0),
        set_device_index=_always(None),
    )
    replace(stack, threading.Thread, start=_start_within(tensors, threading.Thread.start))
    ranges = {name: _always(0) for name in ("range_push", "range_pop", "mark")}
    replace(stack, torch.cuda.nvtx, **ranges)
    loaders = [(0, _always(None), tensors.restore), *torch.serialization._package_registry]
    replace(stack, torch.serialization, _package_registry=loaders)
    replace(stack, torch.version, cuda=torch.version.cuda or "13.0")
    replace(stack, torch, Generator=_generator(), compile=_uncompiled(session))
    replace(stack, torch.amp.autocast, __init__=_autocast_on_cpu(torch.amp.autocast.__init__))
    replace(
        stack,
        torch,
        is_autocast_enabled=_asking_the_cpu(torch.is_autocast_enabled),
        get_autocast_dtype=_asking_the_cpu(torch.get_autocast_dtype),
        get_autocast_gpu_dtype=_asking_the_cpu(torch.get_autocast_dtype),
    )
    # It compares a recomputed tensor with one that it saw inside an operation, where all say "cpu".
    checks = torch.utils.checkpoint._allowed_determinism_checks_to_fns
    stack.enter_context(patch.dict(checks, default=lambda x: {"shape": x.shape, "dtype": x.dtype}))
    for module in torch.autograd, torch.autograd.graph:
        replace(stack, module, _engine_run_backward=_backward(tensors, module._engine_run_backward))


def _always(value: object) -> Callable[..., Any]:
    """A new function each time, since torch keeps a table of its own by their identities."""
    return lambda *args, **kwargs: value


def _properties(gpu: Gpu) -> SimpleNamespace:
    known = attributes(gpu)
    return SimpleNamespace(
        name=product_name(gpu),
        total_memory=memory_bytes(gpu),
        is_integrated=0,
        is_multi_gpu_board=0,
        gcnArchName=product_name(gpu),
        **{name: known[attribute] for name, attribute in _PROPERTIES.items()},
    )


class _OneDevice(nullcontext[None]):
    def __init__(self, device: object) -> None:
        super().__init__()
        self.idx = 0


def _no_graphs(*_: object, **__: object) -> NoReturn:
    raise UnavailableError(
        "torch.cuda.CUDAGraph is not simulated, since torch's own operations run at once on the "
        "CPU. Call the function itself."
    )


def _streams_and_events(session: Session, tensors: CudaTensors) -> dict[str, object]:
    device = session.device

    class Event:
        def __init__(self, *_: object, **__: object) -> None:
            self.moment = Moment()

        def record(self, stream: "Stream | None" = None) -> None:
            self.moment = device.record(stream.cuda_stream if stream else tensors.thread.stream)

        def wait(self, stream: "Stream | None" = None) -> None:
            device.wait(stream.cuda_stream if stream else tensors.thread.stream, self.moment)

        def synchronize(self) -> None:
            device.synchronize(self.moment)

        def query(self) -> bool:
            self.synchronize()
            return True

        def elapsed_time(self, end: "Event") -> float:
            return session.milliseconds(self.moment, end.moment)

    class Stream:
        device = CUDA

        def __init__(self, *_: object, queue: simulator.Stream | None = None, **__: object) -> None:
            self.cuda_stream = queue or device.stream(blocking=False)  # as torch's all are
            self._outer: list[simulator.Stream] = []

        def __eq__(self, other: object) -> bool:
            return isinstance(other, Stream) and other.cuda_stream is self.cuda_stream

        def __hash__(self) -> int:
            return id(self.cuda_stream)

        def __enter__(self) -> "Stream":
            self._outer.append(tensors.thread.stream)
            set_stream(self)
            return self

        def __exit__(self, *_: object) -> None:
            tensors.thread.stream = self._outer.pop()

        def is_capturing(self) -> bool:
            return False

        def record_event(self, event: Event | None = None) -> Event:
            event = event or Event()
            event.record(self)
            return event

        def wait_event(self, event: Event) -> None:
            event.wait(self)

        def wait_stream(self, other: "Stream") -> None:
            self.wait_event(other.record_event())

        def synchronize(self) -> None:
            device.synchronize(self.cuda_stream)

        def query(self) -> bool:
            return self.record_event().query()

    def set_stream(stream: Stream) -> None:
        tensors.thread.stream = stream.cuda_stream

    return {
        "Event": Event,
        "Stream": Stream,
        "stream": lambda stream: stream or nullcontext(),
        "set_stream": set_stream,
        "current_stream": lambda device=None: Stream(queue=tensors.thread.stream),
        "default_stream": _always(Stream(queue=device.streams.default)),
        "synchronize": lambda device=None: session.device.synchronize(),
    }


def _generator() -> type:
    real = torch.Generator

    class OnTheCpu(type):
        def __call__(cls, device: object = "cpu") -> object:
            return real("cpu" if is_cuda(device) else device)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

    return OnTheCpu("Generator", (), {})


def _uncompiled(session: Session) -> Callable[..., Any]:
    def compile(model: object = None, **_: object) -> object:
        session.say("torch.compile was left out, so what it would compile runs eagerly.")
        return compile if model is None else model

    return compile


def _autocast_on_cpu(real: Callable[..., None]) -> Callable[..., None]:
    def start(
        self: object, device_type: str, dtype: object = None, *args: Any, **kwargs: Any
    ) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
        real(self, device_type, dtype, *args, **kwargs)

    return start


def _asking_the_cpu(real: Callable[[str], object]) -> Callable[..., object]:
    return lambda device_type="cuda": real("cpu" if device_type == "cuda" else device_type)


def _backward(tensors: CudaTensors, real: Callable[..., Any]) -> Callable[..., Any]:
    """torch leaves our mode before it runs a backward pass, whose own functions need it again."""

    def run(*args: Any, **kwargs: Any) -> Any:
        with patch.object(tensors.thread, "unmarked", "cuda"), tensors:
            return real(*args, **kwargs)

    return run


def _start_within(tensors: CudaTensors, real: Callable[..., None]) -> Callable[..., None]:
    """torch keeps its modes by thread, and a DataLoader pins its batches in a thread of its own."""

    def start(thread: threading.Thread) -> None:
        body = thread.run

        def run() -> None:
            with tensors:
                body()

        vars(thread)["run"] = run
        real(thread)

    return start
