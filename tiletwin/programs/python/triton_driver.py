"""A Triton driver: Triton compiles as it would for the GPU, and we run the PTX that comes out."""

import gc
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia
from triton.runtime import _allocation

from tiletwin.hw.program.source import Source
from tiletwin.hw.program.tensor_map import DRIVER_ELEMENTS, TmaMap
from tiletwin.programs.launches import Launch
from tiletwin.programs.properties import attributes
from tiletwin.programs.python.tensors import CUDA, CudaTensors
from tiletwin.programs.python.torch_cuda import replace
from tiletwin.programs.session import Session
from tiletwin.programs.sources import ptx_source
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.occupancy import occupancy
from tiletwin.simulator import KernelError, Stream
from tiletwin.simulator.machine.blocks import Block
from tiletwin.simulator.machine.regions import HOST_ADDRESSES

_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp64": np.float64}
_FLOATS |= dict.fromkeys(("fp32", "f32"), np.float32)
_L2_PROMOTION_128 = 2
_WARM_UP_SECONDS = 0.025


class Driver(nvidia.CudaDriver):  # type: ignore[misc]
    """It is its own `utils`, the object through which Triton reaches CUDA."""

    def __init__(self, session: Session, tensors: CudaTensors) -> None:
        self.session, self.tensors, self.gpu = session, tensors, session.device.gpu
        self.utils, self.launcher_cls = self, Launcher
        self.is_rehearsing = False  # an autotuner is only finding out whether a config compiles
        self._loading = ""

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.gpu.capability, 32)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: object) -> None:
        """There is only one."""

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return divmod(self.gpu.capability, 10)

    def get_current_stream(self, device: object = None) -> Stream:
        return self.tensors.thread.stream

    def get_active_torch_device(self) -> Any:
        return CUDA

    def get_empty_cache_for_benchmark(self) -> None:
        """The simulator has no cache to clear."""

    def clear_cache(self, cache: None) -> None:
        """This keeps short the loops of a `do_bench` that was imported before we replaced it."""
        self.session.device.spend(_WARM_UP_SECONDS, self.tensors.thread.stream)

    def get_device_properties(self, device: object) -> dict[str, int]:
        known = attributes(self.gpu)
        return {
            "max_shared_mem": known["MaxSharedMemoryPerBlockOptin"],
            "max_num_regs": known["MaxRegistersPerBlock"],
            "multiprocessor_count": known["MultiProcessorCount"],
            "warpSize": known["WarpSize"],
            "sm_clock_rate": known["ClockRate"],
            "mem_clock_rate": known["MemoryClockRate"],
            "mem_bus_width": known["GlobalMemoryBusWidth"],
        }

    def note_files(
        self, module: object, function: object, name: str, files: dict[str, str], key: str
    ) -> None:
        """`load_binary` is given only the cubin, but this hook sees the PTX just before."""
        path = next(path for name, path in files.items() if name.endswith(".ptx"))
        self._loading = Path(path).read_text(encoding="utf-8")

    def load_binary(
        self, name: str, cubin: bytes, shared: int, device: object
    ) -> tuple[object, ...]:
        """Return the module, the function, its registers and spills, and its largest block."""
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin)
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        registers, stack = (int(re.findall(rf"{x}:(\d+)", usage)[-1]) for x in ("REG", "STACK"))
        fitting = (
            n for n in range(1024, 0, -32) if occupancy(self.gpu, n, registers=registers).ctas
        )
        return name, self._loading, registers, stack // 4, next(fitting)

    def set_printf_fifo_size(self, size: int) -> None:
        """What kernels print is not held in a buffer here."""

    def fill_tma_descriptor(
        self,
        address: int,
        swizzle: int,
        itemsize: int,
        element: int,
        box: Sequence[int],
        shape: Sequence[int],
        strides: Sequence[int],
        padding: int,
    ) -> bytes:
        return TmaMap.tiled(
            element=DRIVER_ELEMENTS[element],
            address=address,
            sizes=shape[::-1],
            strides=[itemsize * stride for stride in strides[-2::-1]],
            box=box[::-1],
            swizzle_mode=swizzle,
            l2_promotion=_L2_PROMOTION_128,
            nan_fill=padding == 1,
        ).encode()


class Launcher:
    """Packs one compiled kernel's arguments as Triton's own launcher does."""

    def __init__(self, src: Any, metadata: Any) -> None:
        self._signature, self._metadata = src.signature, metadata
        self._file = src.fn.fn.__code__.co_filename if hasattr(src, "fn") else None
        self._source: Source | None = None

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: object,
        ptx: str,
        packed_metadata: object,
        launch_metadata: object,
        on_enter: Any,
        on_exit: Any,
        *values: object,
    ) -> None:
        driver, metadata = triton.runtime.driver.active, self._metadata
        if driver.is_rehearsing or x * y * z == 0:
            return
        self._source = self._source or ptx_source(metadata.name, ptx, self._file)
        arguments = _Arguments(driver.tensors, metadata.tensordesc_meta or ())
        for (name, kind), value in zip(self._signature.items(), values, strict=True):
            arguments.add(str(name), kind, value)
        ctas = metadata.num_ctas
        scratches = [  # kept until the launch has ended
            allocator.get()(x * y * z * ctas * size, alignment, 0) if size else None
            for allocator, size, alignment in [
                (
                    _allocation._allocator,
                    metadata.global_scratch_size,
                    metadata.global_scratch_align,
                ),
                (
                    _allocation._profile_allocator,
                    metadata.profile_scratch_size,
                    metadata.profile_scratch_align,
                ),
            ]
        ]
        for scratch in scratches:
            arguments.add("scratch memory", "*i8", scratch)
        launch = Launch(
            source=self._source,
            entry=metadata.name,
            grid=(x * ctas, y, z),
            block=(32 * metadata.num_warps, 1, 1),
            cluster=(ctas, 1, 1) if ctas > 1 else None,
            shared_bytes=metadata.shared,
            args=tuple(arguments.packed),
            is_cooperative=metadata.launch_cooperative_grid,
            overlaps_previous=metadata.launch_pdl,
            aliases=arguments.aliases,
        )
        if on_enter is not None:
            on_enter(launch_metadata)
        with driver.tensors.turn:
            driver.tensors.release_dead()
            outcome = driver.session.launch(launch, stream if isinstance(stream, Stream) else None)
        sys.stdout.write(outcome.output)
        if outcome.fault is not None:
            raise KernelError([outcome.fault])
        if on_exit is not None:
            on_exit(launch_metadata)


class _Arguments:
    def __init__(self, tensors: CudaTensors, descriptors: Sequence[object]) -> None:
        self.packed: list[bytes] = []
        self.aliases: dict[Block, tuple[str, Array]] = {}
        self._tensors = tensors
        self._descriptors: Iterator[object] = iter(descriptors)

    def add(self, name: str, kind: Any, value: Any) -> None:
        if isinstance(kind, tuple):
            for index, (member_kind, member) in enumerate(zip(kind, value, strict=True)):
                self.add(f"{name}[{index}]", member_kind, member)
        elif kind.startswith("*"):
            self._add_integer(self._pointer(name, value), 64)
        elif kind.startswith("tensordesc"):
            self._add_descriptor(name, value)
        elif kind in _FLOATS:
            self.packed.append(np.array(value).astype(_FLOATS[kind]).tobytes())
        elif kind != "constexpr":
            self._add_integer(int(value), max(8, int(kind[1:])))

    def _add_integer(self, value: int, bits: int) -> None:
        self.packed.append((value % 2**bits).to_bytes(bits // 8, "little"))

    def _add_descriptor(self, name: str, descriptor: Any) -> None:
        """A tensor map, or with no TMA its parts; and then the shape and the strides."""
        address, rank = self._pointer(name, descriptor.base), len(descriptor.shape)
        first, *rest = nvidia.make_tensordesc_arg(descriptor, next(self._descriptors, None))
        widths = [32] * rank + [64] * rank
        if isinstance(first, bytes):
            self.packed.append(first)
        else:
            rest, widths = [address, *rest], [64] * (1 + 2 * rank) + [8, *widths]
        for value, bits in zip(rest, widths, strict=True):
            self._add_integer(int(value), bits)

    def _pointer(self, name: str, value: Any) -> int:
        if value is None or isinstance(value, int):
            return value or 0
        tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
        is_tensor = isinstance(tensor, torch.Tensor)
        address: int = self._tensors.address(tensor) if is_tensor else value.data_ptr()
        if 0 < address < HOST_ADDRESSES.stop:
            raise ValueError(
                f"Pointer argument {name} cannot be accessed from Triton (cpu tensor?). Make it "
                'with device="cuda".'
            )
        if is_tensor and (block := self._tensors.block_of(tensor)):
            self.aliases.setdefault(block, (name, self._tensors.typed_view(tensor, block)))
        return address


def install(stack: ExitStack, session: Session, tensors: CudaTensors) -> Driver:
    driver = Driver(session, tensors)
    replace(stack, triton.runtime.driver, _active=driver, _default=driver)
    hook = triton.knobs.runtime.kernel_load_start_hook
    hook.add(driver.note_files)
    stack.callback(hook.remove, driver.note_files)
    _forget_loaded_kernels()
    stack.callback(_forget_loaded_kernels)
    return driver


def _forget_loaded_kernels() -> None:
    """Triton keeps kernels and tuned configs by the device's number, which is 0 for every GPU."""
    triton.compiler.compiler.max_shared_mem.cache_clear()
    for each in gc.get_objects():
        if issubclass(type(each), triton.runtime.JITFunction):
            each.device_caches.clear()
        elif issubclass(type(each), triton.runtime.Autotuner):
            each.cache.clear()
