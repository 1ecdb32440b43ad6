"""The host's own memory, once `cudaHostRegister` has let the GPU reach it.

It stays where the program put it, which is no place for a block of the device's. So kernels get a
mirror of it, which is brought up to date before a launch, and copied back afterwards.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tiletwin.programs.cuda.process import Process
from tiletwin.simulator import Device
from tiletwin.simulator.machine.blocks import Block
from tiletwin.simulator.machine.global_memory import RAW


class Registered:
    def __init__(self, device: Device, process: Process) -> None:
        self._device, self._process = device, process
        self._mirrors: dict[range, Block | None] = {}  # each is made when it is first needed

    def overlaps(self, address: int, size: int = 1) -> bool:
        return any(address < x.stop and x.start < address + size for x in self._mirrors)

    def add(self, address: int, size: int) -> None:
        self._mirrors[range(address, address + size)] = None

    def remove(self, address: int) -> bool:
        """Return whether registered memory started there."""
        known = next((each for each in self._mirrors if each.start == address), None)
        if known is not None and (mirror := self._mirrors.pop(known)):
            self._device.release(mirror, self._device.locate())
        return known is not None

    def for_kernels(self, address: int) -> int:
        """The place in a mirror of a registered address. Any other stays as it is."""
        known = next((each for each in self._mirrors if address in each), None)
        if known is None:
            return address
        if (mirror := self._mirrors[known]) is None:
            where, data = self._device.locate(), np.zeros(len(known), RAW)
            mirror = self._device.space.add(f"the host memory used at {where}", "pinned", [data])
            self._mirrors[known] = mirror
        return mirror.address + address - known.start

    def for_host(self, address: int) -> int:
        """Undo `for_kernels`."""
        for known, mirror in self._mirrors.items():
            if mirror and 0 <= address - mirror.address < len(known):
                return known.start + address - mirror.address
        return address

    def redirect(self, argument: bytes) -> bytes:
        """A GPU follows the host's own pointers to such memory, alone or in a struct."""
        if not self._mirrors or len(argument) % 8:
            return argument
        words = np.frombuffer(argument, np.uint64).tolist()
        return np.array([self.for_kernels(word) for word in words], np.uint64).tobytes()

    @contextmanager
    def mirrored(self) -> Iterator[None]:
        used = [
            (known.start, mirror, self._process.read(known.start, len(known)))
            for known, mirror in self._mirrors.items()
            if mirror
        ]
        for _, mirror, before in used:
            mirror.data[:] = before
        yield
        for address, mirror, before in used:
            if (is_changed := mirror.data != before).any():
                # The host's other threads may have written the rest meanwhile.
                now = self._process.read(address, len(before))
                self._process.write(address, np.where(is_changed, mirror.data, now))
