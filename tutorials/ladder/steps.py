"""The steps as data: what each one's kernel is given, and what it has to show."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tiletwin.reference import InvalidValueError

LADDER = Path(__file__).parent

Shape = tuple[int, int, int]  # m, n, k


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    name: str
    inputs: Literal["float32", "bfloat16", "blockwise fp8", "mxfp8"] = "bfloat16"
    maps: str = ""  # which of a, b and c arrive as tensor maps
    constants: tuple[str, ...] = ()  # that the file defines, beside BM, BN and THREADS
    needs: dict[str, str] = field(default_factory=dict)  # instructions, each with a pattern of PTX
    has_edges: bool = False  # whether tiles hang over the edges of C
    is_persistent: bool = False
    may_conflict: bool = False  # whether bank conflicts are left for a later step
    gpu: str = "h100"

    @property
    def number(self) -> int:
        return int(self.name[:2])

    @property
    def par_shape(self) -> Shape:
        """Without tensor cores a kernel runs many more instructions, and is slow to trace."""
        return (2048, 2048, 256) if self.inputs == "float32" else (4096, 4096, 4096)

    @property
    def slack(self) -> float:
        """Par, as a multiple of the solution's time. The first steps leave more to taste."""
        return 1.4 if self.inputs == "float32" else 1.15

    @property
    def title(self) -> str:
        """The heading of the step's page."""
        page = (LADDER / self.name / "README.md").read_text(encoding="utf-8")
        return page.partition("\n")[0].removeprefix("# ")

    @property
    def starter(self) -> Path:
        return LADDER / self.name / "kernel.cu"

    @property
    def solution(self) -> Path:
        return LADDER / self.name / "solution.cu"


_SHARED = {"loads from shared memory": r"ld\.shared"}
_MMA = {"mma.sync": r"mma\.sync", "ldmatrix": "ldmatrix"}
_WGMMA = {"TMA loads": r"cp\.async\.bulk\.tensor\S*\.shared\S*\.global", "wgmma": r"wgmma\.mma"}
_ROLES = _WGMMA | {"setmaxnreg": "setmaxnreg"}
_MULTICAST = _ROLES | {"multicast": "multicast::cluster"}
_STAGED = {"stmatrix": "stmatrix", "TMA stores": r"cp\.async\.bulk\.tensor\S*\.global\.shared"}
_DYNAMIC = ("SHARED_BYTES",)
_CLUSTERED = ("SHARED_BYTES", "CLUSTER")

STEPS = (
    Step(name="01_naive", inputs="float32", has_edges=True),
    Step(name="02_coalescing", inputs="float32", has_edges=True),
    Step(name="03_shared_tiles", inputs="float32", needs=_SHARED, may_conflict=True),
    Step(name="04_register_tiles", inputs="float32", needs=_SHARED, may_conflict=True),
    Step(name="05_tensor_cores", needs=_MMA, may_conflict=True),
    Step(name="06_swizzle", needs=_MMA),
    Step(name="07_async_ring", constants=_DYNAMIC, needs=_MMA | {"cp.async": r"cp\.async\.c[ag]"}),
    Step(name="08_tma_wgmma", maps="ab", constants=_DYNAMIC, needs=_WGMMA),
    Step(name="09_warp_roles", maps="ab", constants=_DYNAMIC, needs=_ROLES),
    Step(name="10_persistent", maps="ab", constants=_DYNAMIC, needs=_ROLES, is_persistent=True),
    Step(name="11_clusters", maps="ab", constants=_CLUSTERED, needs=_MULTICAST, is_persistent=True),
    Step(
        name="12_staged_epilogue",
        maps="abc",
        constants=_CLUSTERED,
        needs=_MULTICAST | _STAGED,
        is_persistent=True,
    ),
    Step(
        name="13_blockwise_fp8",
        inputs="blockwise fp8",
        maps="abc",
        constants=_CLUSTERED,
        needs={"wgmma on e4m3": r"wgmma\.mma\S*\.e4m3"},
        is_persistent=True,
    ),
    Step(
        name="14_tcgen05",
        inputs="mxfp8",
        maps="ab",
        constants=_DYNAMIC,
        needs={"a block-scaled tcgen05.mma": r"tcgen05\.mma\S*\.block_scale"},
        gpu="b200",
    ),
)


def find_step(step: int | str) -> Step:
    """Look a step up by its number, or by its folder."""
    for each in STEPS:
        if Path(str(step)).name in (each.name, each.name[:2], str(each.number)):
            return each
    raise InvalidValueError(f"there is no step {step!r}. Give a number from 1 to {len(STEPS)}.")
