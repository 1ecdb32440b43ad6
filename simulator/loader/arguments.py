"""Give the caller's arrays addresses, and pack the kernel's parameters as the driver would."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiletwin.hw.program.launches import TensorMap, alignment_of
from tiletwin.reference.base.arrays import adopt_in_place, to_numpy
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.integers import round_up
from tiletwin.simulator.core.kernel import Kernel
from tiletwin.simulator.loader.names import plain_name
from tiletwin.simulator.machine.address_space import LaunchMemory
from tiletwin.simulator.machine.blocks import Uninitialized
from tiletwin.simulator.machine.regions import GRID_REGION, PARAMETER_REGION, allocation_address

_POINTER_BYTES, _MAP_BYTES, _MAP_ALIGNMENT = 8, 128, 64


@dataclass
class _Packed:
    data: bytes
    alignment: int
    maps: Sequence[tuple[int, str]] = ()  # the offset and the name of each tensor map in it


class Arguments:
    """The global memory of one launch. `tensor_maps` names each map by its own address."""

    def __init__(
        self,
        kernel: Kernel,
        args: Sequence[object],
        blanks: Sequence[Uninitialized],
        memory: LaunchMemory,
    ) -> None:
        function, names = kernel.entry.function, kernel.parameter_names
        if not isinstance(args, list | tuple):
            raise InvalidTypeError(f"args is a {type(args).__name__}, but must be a list or tuple.")
        if len(args) != len(names):
            where = kernel.steps[kernel.entry.start].where
            raise InvalidValueError(
                f"args has {len(args)} {'entry' if len(args) == 1 else 'entries'}, but "
                f"{plain_name(function.name)} ({where}) takes {len(names)}: "
                f"{', '.join(names) or 'none'}."
            )
        self.allocations = memory
        self.tensor_maps: dict[int, str] = {}
        memory.space.variables |= kernel.global_variables
        arrays = dict(_arrays_in(names, args))
        addresses = memory.place(arrays, blanks)
        self._addresses = {id(array): addresses[name] for name, array in arrays.items()}
        self._place_parameters(kernel, args)
        # The driver gives a cooperative launch two words, for the barrier of its grid.
        workspace = _aligned_bytes(8).view(np.uint32)
        memory.provide(GRID_REGION, "the grid's barrier", workspace)

    def _place_parameters(self, kernel: Kernel, args: Sequence[object]) -> None:
        function, memory = kernel.entry.function, _aligned_bytes(kernel.parameter_bytes)
        for parameter, name, offset, value in zip(
            function.parameters, kernel.parameter_names, kernel.parameter_offsets, args, strict=True
        ):
            packed = self._pack(name, value)
            data = packed.data
            if len(data) != parameter.size:
                kind = value.dtype.name if isinstance(value, np.generic) else type(value).__name__
                advice = "Check the order of args, and the width of each scalar."
                if parameter.size == _MAP_BYTES and isinstance(value, np.ndarray):
                    advice = "If it is a tensor map, pass hw.TensorMap(array, box), or add :box=."
                raise InvalidValueError(
                    f"{name} is given as {kind}, which takes {len(data)} bytes, but "
                    f"{plain_name(function.name)} ({kernel.steps[0].where}) takes {parameter.size} "
                    f"bytes there. {advice}"
                )
            memory[offset : offset + len(data)] = np.frombuffer(data, np.uint8)
            for within, map_name in packed.maps:
                self.tensor_maps[allocation_address(PARAMETER_REGION) + offset + within] = map_name
        memory.flags.writeable = False
        self.allocations.provide(PARAMETER_REGION, "parameters", memory)

    def _pack(self, name: str, value: object) -> _Packed:
        if value is None or isinstance(value, np.ndarray):
            address = 0 if value is None else self._addresses[id(value)]
            return _Packed(address.to_bytes(_POINTER_BYTES, "little"), _POINTER_BYTES)
        if isinstance(value, bytes):
            return _Packed(value, 1)
        if isinstance(value, np.generic):
            return _Packed(value.tobytes(), alignment_of(value.dtype))
        if isinstance(value, TensorMap):
            fields = value.at(self._addresses[id(value.array)])
            return _Packed(fields.encode(), _MAP_ALIGNMENT, [(0, name)])
        assert isinstance(value, tuple)
        members = [self._pack(f"{name}.{index}", member) for index, member in enumerate(value)]
        data, alignment = b"", max((member.alignment for member in members), default=1)
        maps = []
        for member in members:
            start = round_up(len(data), member.alignment)
            data = data.ljust(start, b"\0") + member.data
            maps += [(start + within, map_name) for within, map_name in member.maps]
        return _Packed(data.ljust(round_up(max(len(data), 1), alignment), b"\0"), alignment, maps)


def as_numpy(value: Any, name: str = "args") -> Any:
    """Replace other libraries' host arrays among the arguments by numpy's views of their memory."""
    if isinstance(value, tuple) or (name == "args" and isinstance(value, list)):
        return tuple(as_numpy(member, f"{name}[{i}]") for i, member in enumerate(value))
    if isinstance(value, TensorMap):
        return replace(value, array=as_numpy(value.array, name))
    value = adopt_in_place(value, name)
    return to_numpy(value, name) if getattr(value, "is_cpu", False) else value


def _arrays_in(names: Sequence[str], values: Sequence[object]) -> Iterator[tuple[str, Array]]:
    """Find every array among the arguments, and refuse whatever cannot be one of them."""
    for name, value in zip(names, values, strict=True):
        if isinstance(value, tuple):
            yield from _arrays_in([f"{name}.{index}" for index in range(len(value))], value)
            continue
        array = value.array if isinstance(value, TensorMap) else value
        if isinstance(array, np.ndarray) and not array.dtype.hasobject:
            yield name, array
        elif isinstance(value, TensorMap) or not isinstance(value, np.generic | bytes | None):
            raise InvalidTypeError(
                f"{name} has the type {type(array).__name__}, but an argument must be a numpy "
                "array of numbers, a numpy scalar such as numpy.int32(5), None, a TensorMap of a "
                "numpy array, or a tuple of these for a struct."
            )


def _aligned_bytes(size: int) -> Array:
    spare = np.zeros(size + _MAP_ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _MAP_ALIGNMENT
    return spare[start : start + size]
