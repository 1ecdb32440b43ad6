"""How many CTAs of a kernel an SM holds at once, and which resource runs out first."""

from dataclasses import asdict, dataclass

from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import cdiv, round_up

WARP_THREADS = 32
REGISTERS_PER_SM = 65536

_SCHEDULERS = 4  # each has a quarter of the registers, and a warp lives on one
_REGISTER_GRAIN = 8  # a thread
_SHARED_GRAIN = 128


@dataclass(frozen=True)
class Occupancy:
    """The CTAs that each of an SM's resources has room for."""

    slots: int
    threads: int
    registers: int
    shared_memory: int

    @property
    def ctas(self) -> int:
        """The CTAs that an SM holds. It is 0 if not even one fits."""
        return min(self.slots, self.threads, self.registers, self.shared_memory)

    @property
    def limit(self) -> str:
        """What caps `ctas`: "slots", "threads", "registers" or "shared memory"."""
        room = asdict(self)
        return min(room, key=room.__getitem__).replace("_", " ")


def occupancy(gpu: Gpu, threads: int, *, registers: int = 0, shared_bytes: int = 0) -> Occupancy:
    """Apply the driver's rule to a CTA of `threads`, each of which has `registers`.

    `shared_bytes` is the kernel's static and dynamic shared memory together.

    >>> from tiletwin.reference import find_gpu
    >>> found = occupancy(find_gpu("h100"), 256, registers=96, shared_bytes=32768)
    >>> found.ctas, found.limit
    (2, 'registers')
    """
    warps = cdiv(threads, WARP_THREADS)
    warp_registers = WARP_THREADS * round_up(max(registers, 1), _REGISTER_GRAIN)
    cta_bytes = round_up(max(shared_bytes + gpu.reserved_shared_bytes, 1), _SHARED_GRAIN)
    return Occupancy(
        slots=gpu.ctas_per_sm,
        threads=gpu.threads_per_sm // WARP_THREADS // warps,
        registers=REGISTERS_PER_SM // _SCHEDULERS // warp_registers * _SCHEDULERS // warps,
        shared_memory=gpu.shared_bytes_per_sm // cta_bytes,
    )
