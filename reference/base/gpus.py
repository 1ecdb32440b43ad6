"""The GPUs that we model, by the few numbers that change a kernel or its bits."""

from dataclasses import dataclass

from tiletwin.reference.base.errors import InvalidValueError

# The threads and the CTAs that an SM holds, by compute capability, as libcu++'s arch_traits.h says.
_SM_LIMITS = {
    **dict.fromkeys((70, 80, 90, 100, 103), (2048, 32)),
    **dict.fromkeys((86, 87), (1536, 16)),
    **dict.fromkeys((89, 110, 120, 121), (1536, 24)),
}
_LEAST_LIMITS = (1024, 16)  # Turing's, and a safe guess for a GPU that we do not know


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """One GPU model. Use `dataclasses.replace` for a variant, such as one with fewer SMs."""

    name: str
    capability: int  # compute capability times ten: 90 is Hopper
    sm_count: int
    shared_bytes_per_sm: int

    def __post_init__(self) -> None:
        if self.sm_count < 1:
            raise InvalidValueError(f"sm_count is {self.sm_count}, but must be 1 or more.")

    @property
    def arch(self) -> str:
        """The compiler's target. The `a` targets add wgmma and tcgen05."""
        return f"sm_{self.capability}{'a' if self.capability in (90, 100) else ''}"

    @property
    def reserved_shared_bytes(self) -> int:
        """From Ampere on, the system keeps 1 KiB of the SM's shared memory for each CTA."""
        return 1024 if self.capability >= 80 else 0

    @property
    def shared_bytes_per_cta(self) -> int:
        return self.shared_bytes_per_sm - self.reserved_shared_bytes

    @property
    def threads_per_sm(self) -> int:
        return _SM_LIMITS.get(self.capability, _LEAST_LIMITS)[0]

    @property
    def ctas_per_sm(self) -> int:
        return _SM_LIMITS.get(self.capability, _LEAST_LIMITS)[1]


GPUS = {
    name: Gpu(name=name, capability=capability, sm_count=sms, shared_bytes_per_sm=kib * 1024)
    for name, capability, sms, kib in [
        ("v100", 70, 80, 96),
        ("a100", 80, 108, 164),
        ("rtx3090", 86, 82, 100),
        ("a2", 86, 10, 100),
        ("l40s", 89, 142, 100),
        ("rtx4090", 89, 128, 100),
        ("h100", 90, 132, 228),
        ("h200", 90, 132, 228),
        ("b200", 100, 148, 228),
        ("rtx5090", 120, 170, 100),
    ]
}

# An architecture stands for the first GPU above that has it.
_ALIASES = {
    alias: gpu for gpu in reversed(GPUS.values()) for alias in (gpu.arch, f"sm_{gpu.capability}")
} | {"ada": GPUS["l40s"]}


def find_gpu(gpu: str | Gpu) -> Gpu:
    """Look a GPU up by its name or its architecture, in any case.

    >>> find_gpu("H100").arch, find_gpu("sm_86").name
    ('sm_90a', 'rtx3090')
    """
    if isinstance(gpu, Gpu):
        return gpu
    name = str(gpu).lower()
    if found := GPUS.get(name) or _ALIASES.get(name):
        return found
    raise InvalidValueError(
        f"gpu is {gpu!r}, which is not a GPU that tiletwin models. "
        f"Use one of {', '.join(GPUS)}, or an architecture such as sm_86."
    )
