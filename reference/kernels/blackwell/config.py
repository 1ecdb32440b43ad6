"""The choices that make one Blackwell kernel: its tile, its cluster and the depth of its pipelines.

None of them changes a bit of the result. Every variant runs one chain of MMAs over K, from zero.
"""

from dataclasses import dataclass
from typing import Any, Literal

from tiletwin.reference.base.arguments import as_one_of, as_pair_and
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    E2M1,
    E4M3,
    FLOAT32,
    FP8_TYPES,
    INT8,
    RESULT_TYPES,
    DType,
    as_dtype,
)
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import GPUS
from tiletwin.reference.base.integers import cdiv, round_down, round_up
from tiletwin.reference.kernels.blackwell import fields
from tiletwin.reference.kernels.blackwell.budget import Budget
from tiletwin.reference.kernels.blackwell.descriptors import (
    PACKED_KINDS,
    check_mma_shape,
    width_step,
)
from tiletwin.reference.kernels.blackwell.tensor_memory import (
    COLUMNS,
    QUARTER_LANES,
    TensorMemoryPlan,
)
from tiletwin.reference.layouts.descriptors import INSTRUCTION_DEPTH_BYTES
from tiletwin.reference.layouts.scale_tiles import TILE_BYTES, TILE_COLUMNS, TILE_ROWS
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES, LINE_BYTES, SWIZZLES
from tiletwin.reference.problem import default_output_type
from tiletwin.reference.scaling.formats import FORMATS

SHARED_BYTES = GPUS["b200"].shared_bytes_per_cta
MAX_CLUSTER_SIZE = 8

# Scales travel in atoms: four consecutive scales of each of 128 rows.
ATOM_ROWS, ATOM_SCALES, ATOM_BYTES = TILE_ROWS, TILE_COLUMNS, TILE_BYTES

_DERIVED: Any = None  # a default that is worked out from the other fields


@dataclass(frozen=True, kw_only=True)
class Tcgen05Config:
    """What the matmul's config and the SwiGLU's have in common.

    `mma_shape` is (M, N, K) of one instruction. With `cta_group` 2 a pair of CTAs shares it, and
    each holds half of A's rows and half of B's. Its K always spans 32 bytes, and may be left out.
    `scaling_kind` is A's block-scaled format, or None. B has the same, unless `b_type` names some
    other MX type. With `AB_swapped` the operands trade places, so that a small batch lands on the
    instruction's N; `a_type` and `b_type` still describe the caller's A and B.
    """

    mma_shape: tuple[int, ...] = (256, 128)
    scaling_kind: str | None = None
    a_type: DType = _DERIVED  # the format's element type, or bfloat16
    b_type: DType = _DERIVED  # a_type
    c_type: DType = _DERIVED  # a_type, or bfloat16 if that is narrower
    transpose_b: bool = True
    cta_group: int = 2
    cluster_shape: tuple[int, ...] = (2, 1, 1)
    AB_swapped: bool = False
    k_group_size: int = 1  # K tiles that one barrier hands over
    num_pipeline_stages: int = _DERIVED  # as many as fit
    num_accum_pipeline_stages: int = 2
    num_clc_pipeline_stages: int = 2  # with 0, each CTA computes one tile
    block_swizzle_size: int = 0
    raster_order: Literal["along_m", "along_n"] = "along_m"

    def __post_init__(self) -> None:
        self._settle_types()
        self._settle_choices()
        self._settle_shapes()
        self._settle_stages()

    # The tile.

    @property
    def block_tile_shape(self) -> tuple[int, int, int]:
        """(BM, BN, BK): the rows of A and of B that one CTA holds, and a K tile of 128 bytes."""
        m, n, _ = self.mma_shape
        return m // self.cta_group, n // self.cta_group, LINE_BYTES // self.a_type.itemsize

    @property
    def slab_rows(self) -> int:
        """The rows of the caller's a that one cluster's tile covers."""
        if self.AB_swapped:
            return self.mma_shape[1] * self.cluster_shape[1]
        return self.block_tile_shape[0] * self.cluster_shape[0]

    @property
    def accumulator_width(self) -> int:
        """The columns of tensor memory that a tile fills. A pair with M = 128 folds it in half."""
        m, n, _ = self.mma_shape
        return n // 2 if (self.cta_group, m) == (2, 128) else n

    @property
    def drain_width(self) -> int:
        """The columns that the epilogue takes from tensor memory in one step."""
        widths = {BFLOAT16: [64, 32, 16], FLOAT32: [32, 16]}.get(self.c_type, [16])
        if self.c_type in FP8_TYPES:
            widths = [64, 32, 16]
        if self.AB_swapped:
            widths = [width for width in widths if width * self.c_type.itemsize < LINE_BYTES]
        return next((width for width in widths if self.accumulator_width % width == 0), 8)

    @property
    def output_tile_shape(self) -> tuple[int, int]:
        """(OutputM, OutputN): what one step of the epilogue holds, the way round it is stored."""
        lanes = 128 if self.cta_group == 2 else self.mma_shape[0]
        return (self.drain_width, lanes) if self.AB_swapped else (lanes, self.drain_width)

    @property
    def c_swizzle(self) -> int:
        """The swizzle of the matmul's output tiles, in bytes. A and B always have 128."""
        if self.c_type not in (BFLOAT16, FLOAT32):
            return 0
        row_bytes = LINE_BYTES if self.AB_swapped else self.drain_width * self.c_type.itemsize
        return row_bytes if row_bytes in SWIZZLES else 0

    def swapped_box_columns(self, rows_at_once: int = 1) -> int:
        """How wide an unswizzled box may be, if the rows that a warp stores are to share no bank.

        A lone CTA with 64 rows has two threads to a row of sums, which doubles those rows.
        """
        rows = rows_at_once * (2 if self.mma_shape[0] == 64 else 1)
        return LINE_BYTES // rows // self.c_type.itemsize

    @property
    def num_group_pipeline_stages(self) -> int:
        """The depth of the input ring, whose every stage holds `k_group_size` K tiles."""
        return self.num_pipeline_stages // self.k_group_size

    # The instruction and its scales.

    @property
    def use_fast_accum(self) -> None:
        """The config has no say in it, since tensor memory keeps float32's precision."""

    @property
    def mma_kind(self) -> str:
        """The `kind` of `tcgen05.mma`."""
        if self.a_type == INT8:
            return "i8"
        if self.scaling_kind is None:
            return {1: "f8f6f4", 2: "f16", 4: "tf32"}[self.a_type.itemsize]
        if self.a_type == self.b_type == E2M1:
            return "mxf4nvf4" if self.scale_type == E4M3 else "mxf4"
        return "mxf8f6f4"

    @property
    def k_tile_elements(self) -> int:
        """The depth of a K tile. It is twice BK where FP4 is packed, since BK then counts bytes."""
        return self.block_tile_shape[2] * (2 if self.mma_kind in PACKED_KINDS else 1)

    @property
    def scale_type(self) -> DType | None:
        return FORMATS[self.scaling_kind].scale if self.scaling_kind else None

    @property
    def vec_sf_size(self) -> int:
        """The elements that share a scale, or 0 with no scales."""
        return FORMATS[self.scaling_kind].block if self.scaling_kind else 0

    @property
    def num_sf_k_tiles(self) -> int:
        """The scale atoms along one K tile."""
        return self.k_tile_elements // (ATOM_SCALES * self.vec_sf_size) if self.scaling_kind else 0

    @property
    def scale_atoms(self) -> tuple[int, int]:
        """The atoms of A and of B in one stage. Both CTAs of a pair hold all of B's."""
        a_rows, b_rows = self.block_tile_shape[0], self.mma_shape[1]
        along_k = self.num_sf_k_tiles
        return along_k * cdiv(a_rows, ATOM_ROWS), along_k * cdiv(b_rows, ATOM_ROWS)

    # The budgets.

    @property
    def stage_bytes(self) -> dict[str, int]:
        """The size of one K tile of each operand."""
        block_m, block_n, _ = self.block_tile_shape
        a_atoms, b_atoms = self.scale_atoms
        return {
            "A": block_m * LINE_BYTES,
            "B": block_n * LINE_BYTES,
            "SFA": a_atoms * ATOM_BYTES,
            "SFB": b_atoms * ATOM_BYTES,
        }

    def shared_budget(self) -> Budget:
        """The estimate that picks the number of stages. It errs high; the plans are exact."""
        output_m, output_n = self.output_tile_shape
        return Budget(
            memory="shared memory",
            unit="bytes",
            limit=SHARED_BYTES,
            fixed={
                "two output tiles": 2 * output_m * output_n * self.c_type.itemsize,
                "tensor memory's address and barrier": 12,
                "scheduler pipelines": 160 * self.num_clc_pipeline_stages,
                "accumulator barriers": 16 * self.num_accum_pipeline_stages,
                **self._extra_shared_bytes(),
            },
            per_stage={
                **{f"{operand} tiles": size for operand, size in self.stage_bytes.items()},
                "input barriers": self._barrier_bytes_per_stage(),
            },
        )

    def tensor_memory_budget(self) -> Budget:
        count, width = self.num_accum_pipeline_stages, self.mma_shape[1]
        a_columns, b_columns = (atoms * ATOM_ROWS // QUARTER_LANES for atoms in self.scale_atoms)
        return Budget(
            memory="tensor memory",
            unit="columns",
            limit=COLUMNS,
            fixed={f"accumulators, {count} × {width}": count * width},
            per_stage={"SFA": a_columns, "SFB": b_columns},
        )

    def tensor_memory(self) -> TensorMemoryPlan:
        """Lay the accumulators and the scales out in tensor memory."""
        per_stage = self.tensor_memory_budget().per_stage
        return TensorMemoryPlan(
            accumulators=self.num_accum_pipeline_stages,
            accumulator_columns=self._accumulator_columns(),
            stages=self.num_pipeline_stages,
            sfa_columns=per_stage["SFA"],
            sfb_columns=per_stage["SFB"],
        )

    def grid_dim(self, m: int, n: int) -> tuple[int, int, int]:
        """The grid, in whole clusters, for an M×N product. A SwiGLU's N is 2H."""
        rows, columns = (n, m) if self.AB_swapped else (m, n)
        cluster_m, cluster_n, _ = self.cluster_shape
        down, across = cdiv(rows, self.block_tile_shape[0]), cdiv(columns, self.mma_shape[1])
        return round_up(down, cluster_m), round_up(across, cluster_n), 1

    def _estimate_is_binding(self) -> bool:
        return True

    def _extra_shared_bytes(self) -> dict[str, int]:
        return {}

    def _barrier_bytes_per_stage(self) -> int:
        return 32

    def _accumulator_columns(self) -> int:
        return self.mma_shape[1]

    # The checks, which also fill in what was left out.

    def _settle(self, **values: object) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _settle_types(self) -> None:
        format, a_type, b_type = fields.operand_types(self.scaling_kind, self.a_type, self.b_type)
        c_type = default_output_type(a_type)
        if self.c_type is not None:
            c_type = as_dtype(self.c_type, "c_type", RESULT_TYPES)
        self._settle(scaling_kind=format, a_type=a_type, b_type=b_type, c_type=c_type)

    def _settle_choices(self) -> None:
        allowed: dict[str, Any] = {
            "transpose_b": (False, True),
            "AB_swapped": (False, True),
            "cta_group": (1, 2),
            "k_group_size": range(1, 17),
            "num_accum_pipeline_stages": range(1, 17),
            "num_clc_pipeline_stages": range(17),
            "block_swizzle_size": (0, 1, 2, 4, 8),
            "raster_order": ("along_m", "along_n"),
        }
        for name, choices in allowed.items():
            self._settle(**{name: as_one_of(getattr(self, name), name, choices)})
        if self.scaling_kind and not self.transpose_b:
            raise InvalidValueError(
                "transpose_b is False, but blocks run along K, so a block-scaled B is stored "
                "[N, K]. Leave transpose_b out."
            )

    def _settle_shapes(self) -> None:
        depth = INSTRUCTION_DEPTH_BYTES // self.a_type.itemsize
        self._settle(
            mma_shape=as_pair_and(self.mma_shape, "mma_shape", depth, "spans 32 bytes"),
            cluster_shape=as_pair_and(self.cluster_shape, "cluster_shape", 1, "is not used"),
        )
        check_mma_shape(self.mma_shape[0], self.mma_shape[1], self.cta_group)
        if self.mma_shape[1] % (step := width_step(self.a_type, self.cta_group)):
            raise InvalidValueError(
                f"mma_shape is {self.mma_shape}, but for {self.a_type} N is a multiple of {step}."
            )
        block_m, block_n, _ = self.block_tile_shape
        if self.scaling_kind and block_m != ATOM_ROWS:
            raise InvalidValueError(
                f"mma_shape is {self.mma_shape}, but a block-scaled kernel has 128 rows a CTA. "
                f"With cta_group {self.cta_group}, make M {ATOM_ROWS * self.cta_group}."
            )
        cluster_m, cluster_n, _ = self.cluster_shape
        if cluster_m % self.cta_group or cluster_m * cluster_n > MAX_CLUSTER_SIZE:
            raise InvalidValueError(
                f"cluster_shape is {self.cluster_shape}, but must have at most {MAX_CLUSTER_SIZE} "
                f"CTAs, and a first size that cta_group ({self.cta_group}) divides."
            )
        sharers = {"A": (block_m, cluster_n), "B": (block_n, cluster_m // self.cta_group)}
        for operand, (rows, ctas) in sharers.items():
            if rows % (8 * ctas):
                raise InvalidValueError(
                    f"cluster_shape {self.cluster_shape} shares {rows} rows of {operand} among "
                    f"{ctas} CTAs, but each must fetch whole swizzle patterns of 8 rows. "
                    "Use a smaller cluster or a larger mma_shape."
                )

    def _settle_stages(self) -> None:
        shared, tensor = self.shared_budget(), self.tensor_memory_budget()
        group = self.k_group_size
        if self.num_pipeline_stages is None:
            stages = max(min(shared.max_stages(), tensor.max_stages()), group)
        else:
            stages = as_one_of(self.num_pipeline_stages, "num_pipeline_stages", range(1, 1000))
        if stages < group:
            raise InvalidValueError(
                f"num_pipeline_stages is {stages}, but must be at least k_group_size ({group})."
            )
        fewer = "Lower num_pipeline_stages, k_group_size or mma_shape"
        if self._estimate_is_binding():
            shared.check(stages, f"{fewer}: {shared.max_stages()} stages fit.")
        stages = round_down(stages, group)
        tensor.check(stages, f"{fewer}, or num_accum_pipeline_stages.")
        self._settle(num_pipeline_stages=stages)


@dataclass(frozen=True, kw_only=True)
class BlockScaledMatmulConfig(Tcgen05Config):
    """The config of `matmul` on Blackwell: block-scaled, or dense if `scaling_kind` is None.

    >>> config = BlockScaledMatmulConfig(scaling_kind="nvfp4", mma_shape=(128, 128), cta_group=1)
    >>> config.block_tile_shape, config.num_pipeline_stages, config.num_sf_k_tiles
    ((128, 128, 128), 5, 4)
    """

    num_output_stages: int = 2
    num_split_k: int = 1

    def __post_init__(self) -> None:
        as_one_of(self.num_output_stages, "num_output_stages", (2,))
        as_one_of(self.num_split_k, "num_split_k", (1,))
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class FusedSwiGLUMatmulConfig(Tcgen05Config):
    """The config of `swiglu` on Blackwell.

    `register_swiglu` stores the result straight from registers. Without it, the result passes
    through two half-width tiles of shared memory and leaves by TMA.
    """

    use_bias: bool = False
    register_swiglu: bool = False

    def __post_init__(self) -> None:
        for name in ("use_bias", "register_swiglu"):
            self._settle(**{name: as_one_of(getattr(self, name), name, (False, True))})
        super().__post_init__()
        if not self.transpose_b:
            raise InvalidValueError("transpose_b is False, but W is stored [2H, K]. Leave it out.")
        row_bytes = self.output_tile_shape[1] // 2 * self.c_type.itemsize
        if not self.register_swiglu and row_bytes < CHUNK_BYTES:
            raise InvalidValueError(
                f"mma_shape {self.mma_shape} leaves {row_bytes} bytes in a row of the output tile, "
                "but TMA stores at least 16. Set register_swiglu, or choose an N that 32 divides."
            )

    @property
    def bias_dim(self) -> int:
        """The bias values of one tile: one for each row of W in it."""
        return self.block_tile_shape[0] if self.AB_swapped else self.mma_shape[1]

    def _estimate_is_binding(self) -> bool:
        return self.num_pipeline_stages is None  # the constants check a stated number exactly

    def _extra_shared_bytes(self) -> dict[str, int]:
        # The two full-width output tiles are charged but never allocated. On the register route
        # they more than pay for the bias.
        if self.register_swiglu:
            return {}
        output_m, output_n = self.output_tile_shape
        bias = 2 * self.bias_dim * max(self.c_type.itemsize, 2) + 32
        return {
            "two half-width output tiles": 2 * output_m * (output_n // 2) * self.c_type.itemsize,
            "bias pipeline": bias if self.use_bias else 0,
        }

    def _barrier_bytes_per_stage(self) -> int:
        return 16

    def _accumulator_columns(self) -> int:
        if self.scaling_kind:
            return self.mma_shape[1]
        return round_down(COLUMNS // self.num_accum_pipeline_stages, 8)
