"""The GPUs that we model, by the few numbers that change a kernel or its bits."""

import re
from dataclasses import dataclass

from tiletwin.reference.base.errors import InvalidValueError

# The threads and the CTAs that an SM holds, by compute capability, as libcu++'s arch_traits.h says.
_SM_LIMITS = {
    **dict.fromkeys((70, 80, 90, 100, 103), (2048, 32)),
    **dict.fromkeys((86, 87), (1536, 16)),
    **dict.fromkeys((89, 110, 120, 121), (1536, 24)),
}
_SAME_TENSOR_CORES = {87: 86, 103: 100, 110: 100, 121: 120}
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
        """The compiler's target. The `a` targets add wgmma, tcgen05 and block-scaled mma."""
        return f"sm_{self.capability}{'a' if self.capability >= 90 else ''}"

    @property
    def family_capability(self) -> int:
        """The capability of the GPU whose tensor cores this one is taken to have."""
        return _SAME_TENSOR_CORES.get(self.capability, self.capability)

    @property
    def reserved_shared_bytes(self) -> int:
        """From Ampere on, the system keeps 1 KiB of the SM's shared memory for each CTA."""
        return 1024 if self.capability >= 80 else 0

    @property
    def shared_bytes_per_cta(self) -> int:
        return self.shared_bytes_for_each(1)

    def shared_bytes_for_each(self, ctas: int) -> int:
        """The most shared memory that a CTA may have, if an SM is to hold `ctas` of them."""
        return self.shared_bytes_per_sm // ctas - self.reserved_shared_bytes

    @property
    def threads_per_sm(self) -> int:
        return _SM_LIMITS.get(self.capability, _LEAST_LIMITS)[0]

    @property
    def ctas_per_sm(self) -> int:
        return _SM_LIMITS.get(self.capability, _LEAST_LIMITS)[1]


# For each capability, the KiB of shared memory in an SM, and the SMs of each card.
_CARDS: dict[tuple[int, int], dict[str, int]] = {
    (70, 96): {"v100": 80},
    (75, 64): {"t4": 40, "rtx2060": 30, "rtx2070": 36, "rtx2080": 46, "rtx2080ti": 68}
    | {"rtx2060super": 34, "rtx2070super": 40, "rtx2080super": 48},
    (80, 164): {"a100": 108, "a800": 108, "a30": 56},
    (86, 100): {"rtx3090": 82, "rtx3090ti": 84, "rtx3080": 68, "rtx3080ti": 80, "rtx3070": 46}
    | {"rtx3070ti": 48, "rtx3060": 28, "rtx3060ti": 38, "rtx3050": 20}
    | {"a2": 10, "a10": 72, "a10g": 80, "a40": 84, "rtxa4000": 48, "rtxa5000": 64, "rtxa6000": 84}
    | {"rtxa2000": 26, "rtxa4500": 56},
    (87, 164): {"orin": 16},
    (89, 100): {"l40s": 142, "l40": 142, "l20": 92, "l4": 58, "rtx6000ada": 142, "rtx4090": 128}
    | {"rtx4080": 76, "rtx4080super": 80, "rtx4070": 46, "rtx4070super": 56, "rtx4070ti": 60}
    | {"rtx4070tisuper": 66, "rtx4060": 24, "rtx4060ti": 34, "rtx4090d": 114}
    | {"rtx2000ada": 22, "rtx4000ada": 48, "rtx5000ada": 100},
    (90, 228): {"h100": 132, "h100pcie": 114, "h200": 132, "h800": 132, "h20": 78, "gh200": 132},
    (100, 228): {"b200": 148, "gb200": 152},
    (103, 228): {"b300": 148, "gb300": 152},
    (110, 228): {"thor": 20},
    (120, 100): {"rtx5090": 170, "rtx5080": 84, "rtx5070": 48, "rtx5070ti": 70, "rtx5060": 30}
    | {"rtx5060ti": 36, "rtxpro6000": 188},
    (121, 100): {"gb10": 48},
}
GPUS = {
    name: Gpu(name=name, capability=capability, sm_count=sms, shared_bytes_per_sm=kib * 1024)
    for (capability, kib), cards in _CARDS.items()
    for name, sms in cards.items()
}

# An architecture stands for the first GPU above that has it.
_ALIASES = {
    alias.replace("_", ""): gpu
    for gpu in reversed(GPUS.values())
    for alias in (gpu.arch, f"sm_{gpu.capability}")
} | {"ada": GPUS["l40s"], "dgxspark": GPUS["gb10"]}
ARCHITECTURES = tuple(gpu for gpu in GPUS.values() if _ALIASES[f"sm{gpu.capability}"] is gpu)

# The words of a product's name that change nothing that we model.
_FILLER = re.compile(
    r"nvidia|geforce|tesla|jetson|agx|generation|sxm\d?|hbm\w*|3e|\d+gb"
    r"|blackwell|server|workstation|edition|max|q"
)


def find_gpu(gpu: str | Gpu) -> Gpu:
    """Look a GPU up by its name or its architecture, as we or nvidia-smi spell it.

    >>> find_gpu("H100").arch, find_gpu("sm_86").name, find_gpu("GeForce RTX 4070 Ti").sm_count
    ('sm_90a', 'rtx3090', 60)
    """
    if isinstance(gpu, Gpu):
        return gpu
    if found := _look_up(str(gpu)):
        return found
    raise InvalidValueError(
        f"gpu is {gpu!r}, which is not a GPU that tiletwin models. "
        f"Use one of {', '.join(GPUS)}, or an architecture such as sm_86."
    )


def name_of_product(product: str, capability: int) -> str:
    """Return our name for the card that the driver calls `product`, or else the driver's."""
    found = _look_up(product)
    return found.name if found and found.capability == capability else product


def _look_up(text: str) -> Gpu | None:
    if text in GPUS:
        return GPUS[text]
    name = "".join(x for x in re.split(r"[\s_-]+", text.lower()) if not _FILLER.fullmatch(x))
    return GPUS.get(name) or GPUS.get(re.sub("pcie|nvl", "", name)) or _ALIASES.get(name)
