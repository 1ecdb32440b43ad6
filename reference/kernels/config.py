"""`MatmulConfig`: how a matmul is tiled, staged and summed on Hopper and the mma.sync GPUs."""

from dataclasses import dataclass, replace
from typing import Any

from tiletwin.reference.base.arguments import (
    Shape,
    as_flag,
    as_integer,
    as_triple,
    check_name,
    require,
    require_one_of,
)
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    FLOAT32,
    MULTIPLIED_TYPES,
    OUTPUT_TYPES,
    RESULT_TYPES,
    DType,
    as_dtype,
)
from tiletwin.reference.base.errors import InvalidTypeError
from tiletwin.reference.base.integers import cdiv, round_up
from tiletwin.reference.kernels.family import Chains
from tiletwin.reference.kernels.hopper.plan import WGMMA_M, WgmmaPlan
from tiletwin.reference.kernels.hopper.rules import check_wgmma
from tiletwin.reference.kernels.multistage.plan import MultistagePlan
from tiletwin.reference.kernels.multistage.rules import check_multistage
from tiletwin.reference.problem import default_output_type
from tiletwin.reference.scaling.formats import FORMATS
from tiletwin.reference.scaling.pairing import can_multiply

TILE_SCHEDULES = (
    "cooperative",  # a CTA's consumers share each tile
    "ping_pong",  # two consumers take turns, so one stores its tile while the other multiplies
    "stream_k",  # the last tiles are cut along K and handed on, so that all CTAs finish together
)

_FROM_OTHER_FIELDS: Any = None  # a default that `__post_init__` replaces


@dataclass(frozen=True, kw_only=True)
class MatmulConfig:
    """One kernel variant. An `mma_shape` of (64, N, K) selects wgmma, and (16, 8, K) mma.sync.

    The bits depend on the instruction, `use_fast_accum` and the two K partitions with their
    reduction scheme (and on a stage's depth, which sets where partitions are cut). All else changes
    only speed.

    The types are those that the tensor cores multiply: bfloat16 for MX and NVFP4 operands.

    >>> config = MatmulConfig(a_type="bfloat16")
    >>> config.name, config.num_threads, config.shared_mem_usage
    ('kernel_bfloat16_bfloat16_128x128_4_NN', 128, 65536)
    """

    a_type: DType = BFLOAT16
    b_type: DType = _FROM_OTHER_FIELDS
    c_type: DType = _FROM_OTHER_FIELDS
    transpose_b: bool = False  # B is stored [N, K]
    block_tile_shape: Shape = _FROM_OTHER_FIELDS  # (BM, BN, BK) of one CTA
    warp_tile_shape: Shape | None = None  # mma.sync: (64, 64, BK) at most; wgmma: not needed
    mma_shape: Shape = _FROM_OTHER_FIELDS
    num_pipeline_stages: int = 4
    num_k_partitions: int = 1  # K is split between CTAs
    num_warp_k_partitions: int = 1  # K is split between the warp groups of one CTA
    split_k_reduction_scheme: int = 1  # 1 keeps partial sums in float32, and 2 in `c_type`
    k_group_size: int = 1  # mma.sync: steps a fragment load; wgmma: K tiles a stage
    cluster_shape: Shape = (1, 1, 1)  # CTAs along (BM, BN, K)
    num_consumer: int = 1
    tile_schedule: str = "cooperative"  # wgmma: how tiles are dealt out, as in `TILE_SCHEDULES`
    partitioned_multicast: bool = False  # each CTA fetches a part of a tile that several share
    pdl_level: int = 0  # 1 overlaps at the end, 2 at the beginning, 3 at the end with no wait
    use_fast_accum: bool | None = None  # FP8 only; None leaves the choice to the call
    AB_swapped: bool = False  # BM runs along N and BN along M, so a small M wastes little
    register_swiglu: bool = False  # store straight from registers, not through shared memory

    def __post_init__(self) -> None:
        self._fill_in()
        rule = f"only FP8 types can be mixed, and a_type is {self.a_type}"
        require(can_multiply(self.a_type, self.b_type), "b_type", self.b_type, rule, self.a_type)
        for field, valid, rule in [
            ("num_pipeline_stages", range(2, 65), "a ring has 2 to 64 stages"),
            ("num_k_partitions", range(1, 65), "K has 1 to 64 partitions"),
            ("split_k_reduction_scheme", (1, 2), "the schemes are 1 (float32) and 2 (c_type)"),
            ("pdl_level", range(4), "the levels are 0 to 3"),
        ]:
            require_one_of(field, getattr(self, field), valid, rule)
        if self.c_type not in OUTPUT_TYPES:
            rule = "partial sums cannot be kept in FP8"
            require_one_of("split_k_reduction_scheme", self.split_k_reduction_scheme, [1], rule)
        (check_wgmma if self.uses_wgmma else check_multistage)(self)

    def _fill_in(self) -> None:
        """Give every field one spelling, so that equal configs compare and hash as equal."""

        def settle(field: str, default: Any, read: Any, *more: Any) -> None:
            value = getattr(self, field)
            object.__setattr__(self, field, default if value is None else read(value, field, *more))

        settle("a_type", BFLOAT16, _operand_type)
        settle("b_type", self.a_type, _operand_type)
        settle("c_type", default_output_type(self.a_type), as_dtype, RESULT_TYPES)
        for field in _INTEGER_FIELDS:
            object.__setattr__(self, field, as_integer(getattr(self, field), field))
        for field in ("transpose_b", "partitioned_multicast", "AB_swapped", "register_swiglu"):
            settle(field, False, as_flag)
        settle("use_fast_accum", None, as_flag)
        settle("cluster_shape", (1, 1, 1), as_triple)
        check_name(self.tile_schedule, "tile_schedule", TILE_SCHEDULES)
        mma_k = 32 // self.a_type.itemsize
        settle("mma_shape", (16, 8, mma_k), as_triple)
        if self.uses_wgmma:
            block = (WGMMA_M * self.consumers_a_tile, self.mma_shape[1], 4 * mma_k)
            settle("block_tile_shape", block, as_triple)
            settle("warp_tile_shape", None, as_triple)
        else:
            settle("block_tile_shape", (128, 128, 2 * mma_k), as_triple)
            bm, bn, bk = self.block_tile_shape
            settle("warp_tile_shape", (min(bm, 64), min(bn, 64), bk), as_triple)

    @property
    def uses_wgmma(self) -> bool:
        return self.mma_shape[0] == WGMMA_M

    @property
    def consumers_a_tile(self) -> int:
        """The warpgroups that share a tile. In ping-pong, each has tiles of its own."""
        return 1 if self.tile_schedule == "ping_pong" else self.num_consumer

    @property
    def needs_workspace(self) -> bool:
        """Whether a second kernel adds up the partitions of K. A cluster adds its own."""
        return self.num_k_partitions > self.cluster_shape[2]

    @property
    def warp_tile(self) -> Shape:
        """The tile of whatever issues one instruction: a warp, or a consumer warpgroup."""
        bm, bn, bk = self.block_tile_shape
        return self.warp_tile_shape or (bm // self.consumers_a_tile, bn, bk)

    @property
    def num_warps_m(self) -> int:
        if self.uses_wgmma:
            return 4 * self.num_consumer
        return self.block_tile_shape[0] // self.warp_tile[0]

    @property
    def num_warps_n(self) -> int:
        return self.block_tile_shape[1] // self.warp_tile[1]

    @property
    def num_threads(self) -> int:
        producer_warps = 4 if self.uses_wgmma else 0
        warps = self.num_warps_m * self.num_warps_n * self.num_warp_k_partitions
        return 32 * (warps + producer_warps)

    @property
    def block_dim(self) -> Shape:
        return self.num_threads, 1, 1

    @property
    def accum_type(self) -> DType:
        return FLOAT32

    @property
    def split_k_reduction_type(self) -> DType:
        return self.c_type if self.split_k_reduction_scheme == 2 else self.accum_type

    @property
    def shared_mem_usage(self) -> int:
        """Bytes of shared memory a CTA, for a matmul without block scales."""
        return (WgmmaPlan if self.uses_wgmma else MultistagePlan)(self).shared_memory.total_bytes

    @property
    def name(self) -> str:
        bm, bn, _ = self.block_tile_shape
        parts = ["kernel", self.a_type.name, self.c_type.name, f"{bn}x{bm}"]
        parts.append(str(self.num_pipeline_stages))
        if self.num_k_partitions > 1:
            parts.append(f"k{self.num_k_partitions}")
        if self.num_warp_k_partitions > 1:
            parts.append(f"warp_k{self.num_warp_k_partitions}")
        return "_".join([*parts, "NT" if self.transpose_b else "NN"])

    def grid_dim(self, m: int, n: int) -> Shape:
        """Count the tiles along (BN, BM, K). The wgmma kernel deals them out to resident CTAs."""
        rows, columns = (n, m) if self.AB_swapped else (m, n)
        bm, bn, _ = self.block_tile_shape
        return cdiv(columns, bn), cdiv(rows, bm), self.num_k_partitions

    def work_space_size(self, m: int, n: int) -> int:
        """Count the partial sums that split-K keeps in global memory."""
        return m * n * self.num_k_partitions if self.needs_workspace else 0

    def k_slices(self, k: int) -> list[list[slice]]:
        """Cut K between CTAs, then each part between warp groups. Late slices may be empty.

        >>> MatmulConfig(num_k_partitions=3).k_slices(8192)
        [[slice(0, 2752, None)], [slice(2752, 5504, None)], [slice(5504, 8192, None)]]
        """
        grain = self.block_tile_shape[2] * (self.k_group_size if self.uses_wgmma else 1)

        def cut(whole: slice, parts: int) -> list[slice]:
            length = round_up(cdiv(whole.stop - whole.start, parts), grain)
            edges = [min(whole.start + part * length, whole.stop) for part in range(parts + 1)]
            return [slice(*edges[part : part + 2]) for part in range(parts)]

        return [
            cut(partition, self.num_warp_k_partitions)
            for partition in cut(slice(0, k), self.num_k_partitions)
        ]

    def chains(self, k: int) -> Chains:
        return Chains(
            partitions=self.k_slices(k),
            reduction_type=self.split_k_reduction_type,
            needs_workspace=self.needs_workspace,
        )

    def check_types(self, a_type: DType, b_type: DType) -> None:
        """Refuse operands that reach the tensor cores as other types than the config's."""
        if (self.a_type, self.b_type) != (a_type, b_type):
            raise InvalidTypeError(
                f"the config multiplies {self.a_type} by {self.b_type}, but these operands reach "
                f"the tensor cores as {a_type} and {b_type}. Set a_type and b_type so."
            )

    def swapAB(self) -> "MatmulConfig":
        """Exchange the two operand types, and nothing else."""
        return replace(self, a_type=self.b_type, b_type=self.a_type)


_INTEGER_FIELDS = (
    "num_pipeline_stages",
    "num_k_partitions",
    "num_warp_k_partitions",
    "split_k_reduction_scheme",
    "k_group_size",
    "num_consumer",
    "pdl_level",
)


def _operand_type(value: Any, field: str) -> DType:
    if isinstance(value, str) and (format := FORMATS.get(value.lower())):
        multiplied = format.element if format.scale == FLOAT32 else BFLOAT16
        raise InvalidTypeError(
            f"{field} is {value!r}, but must be the type that the tensor cores multiply. "
            f"For {format.name} operands, use {multiplied.name}."
        )
    return as_dtype(value, field, MULTIPLIED_TYPES)
