"""The ways in which checkpoints store a quantized weight, told apart by their tensors' names."""

from collections.abc import Mapping
from dataclasses import dataclass

from tiletwin.checkpoints.container import CheckpointError, Entry, Spec
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    E4M3,
    E8M0,
    FLOAT16,
    FLOAT32,
    Array,
    DType,
)
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.scaling.formats import FORMATS, UINT8, BlockFormat
from tiletwin.reference.scaling.quantized import Quantized


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The endings of the names of a weight's tensors. What comes before them is their stem."""

    name: str
    format: BlockFormat
    weight: str = "weight"  # the weight's name before it was quantized
    data: str
    scales: str
    tensor_scale: str | None = None
    tensor_scale_divides: bool = False
    tensor_scale_shape: tuple[int, ...] = ()
    input_scale: str | None = None  # calibrated for the activations, and optional
    markers: tuple[str, ...]  # the endings that no other dialect uses

    @property
    def parts(self) -> list[str]:
        return [part for part in (self.data, self.scales, self.tensor_scale) if part]

    @property
    def data_dtype(self) -> DType:
        return UINT8 if self.format.per_byte == 2 else self.format.element

    def specs(self, name: str, shape: tuple[int, ...]) -> dict[str, Spec]:
        """The tensors that stand for one weight: data, scales, then any tensor scale."""
        specs = [
            Spec(self.data_dtype, self.format.data_shape(shape)),
            Spec(self.format.scale, self.format.scales_shape(shape)),
            Spec(FLOAT32, self.tensor_scale_shape),
        ]
        stem = name.removesuffix(self.weight)
        return {stem + part: spec for part, spec in zip(self.parts, specs, strict=False)}


DEEPSEEK = Dialect(
    name="deepseek",
    format=FORMATS["fp8_128x128"],
    data="weight",
    scales="weight_scale_inv",  # it multiplies, despite its name
    markers=("weight_scale_inv",),
)
MODELOPT = Dialect(
    name="modelopt",
    format=FORMATS["nvfp4"],
    data="weight",
    scales="weight_scale",
    tensor_scale="weight_scale_2",
    input_scale="input_scale",
    markers=("weight_scale_2",),
)
COMPRESSED_TENSORS = Dialect(
    name="compressed_tensors",
    format=FORMATS["nvfp4"],
    data="weight_packed",
    scales="weight_scale",
    tensor_scale="weight_global_scale",
    tensor_scale_divides=True,
    tensor_scale_shape=(1,),
    input_scale="input_global_scale",
    markers=("weight_global_scale", "weight_packed"),
)
# Hugging Face's copy of gpt-oss joins the endings with an underscore, and the original with a dot.
GPT_OSS = [
    Dialect(
        name="gpt_oss",
        format=FORMATS["mxfp4"],
        weight="",
        data=f"{joint}blocks",
        scales=f"{joint}scales",
        markers=(f"{joint}blocks", f"{joint}scales"),
    )
    for joint in "_."
]
DIALECTS = [DEEPSEEK, MODELOPT, COMPRESSED_TENSORS, *GPT_OSS]

_KNOWN = "tiletwin reads DeepSeek FP8, gpt-oss MXFP4, ModelOpt NVFP4 and compressed-tensors NVFP4"
_FOREIGN_ENDINGS = ("qweight", "weight_packed", "weight_scale", "weight.absmax")


@dataclass(frozen=True, kw_only=True)
class QuantizedEntry:
    """A quantized weight on disk."""

    name: str
    dialect: Dialect
    data: Entry
    scales: Entry
    tensor_scale: Entry | None
    input_scale: Entry | None

    @property
    def parts(self) -> list[Entry]:
        return [entry for entry in (self.data, self.scales, self.tensor_scale) if entry]

    def read(self, *, with_data: bool = True) -> Quantized:
        """Read the weight. Without its data, it still has its shape and scales, and is checked."""
        data = self.data.read() if with_data else self.data.placeholder()
        try:
            return Quantized(
                format=self.dialect.format.name,
                data=self._join_blocks(data) if self.dialect in GPT_OSS else data,
                scales=read_scales(self.scales, self.dialect.format.scale),
                tensor_scale=read_number(self.tensor_scale) if self.tensor_scale else None,
                tensor_scale_divides=self.dialect.tensor_scale_divides,
            )
        except TiletwinError as error:
            raise CheckpointError(f"{self.name!r}: {error}") from None

    def _join_blocks(self, data: Array) -> Array:
        """gpt-oss gives each block's 16 bytes an axis of their own."""
        if data.ndim < 2 or data.shape[-1] != 16:
            raise CheckpointError(
                f"the blocks have shape {data.shape}, but gpt-oss stores [..., K / 32, 16]."
            )
        return data.reshape(*data.shape[:-2], data.shape[-2] * 16)


def read_scales(entry: Entry, dtype: DType) -> Array:
    """Read scales. Some writers store float32 scales in a narrower type, which widens exactly."""
    scales = entry.read()
    is_narrowed = dtype == FLOAT32 and entry.dtype in (BFLOAT16, FLOAT16, E8M0)
    return scales.astype(FLOAT32) if is_narrowed else scales


def read_number(entry: Entry) -> float:
    """Read a tensor that must hold one float."""
    if entry.nbytes != entry.dtype.itemsize or entry.dtype not in (FLOAT32, BFLOAT16, FLOAT16):
        raise CheckpointError(
            f"{entry.name!r} is {entry.dtype.name} of shape {entry.shape}, but must be one float32."
        )
    return float(entry.read().item())


def group_entries(entries: Mapping[str, Entry]) -> dict[str, Entry | QuantizedEntry]:
    """Gather the tensors of each quantized weight under the weight's name, and keep the rest."""
    weights: dict[str, QuantizedEntry] = {}
    for entry in entries.values():
        for dialect in DIALECTS:
            if (stem := _stem(entry, dialect, entries)) is None:
                continue
            weight = _gather(stem, dialect, entries)
            if weights.setdefault(weight.name, weight).dialect != dialect:
                raise CheckpointError(
                    f"{weight.name!r} is stored both as {weights[weight.name].dialect.name} and "
                    f"as {dialect.name}. Keep one of them."
                )
    claimed = {part.name for weight in weights.values() for part in weight.parts}
    plain = {name: entry for name, entry in entries.items() if name not in claimed}
    for name, entry in sorted(plain.items()):  # a weight sorts before its scales
        if name in weights:
            raise CheckpointError(f"{name!r} is stored both plain and quantized. Keep one of them.")
        _check_plain(entry, entries)
    return {**plain, **weights}


def _stem(entry: Entry, dialect: Dialect, entries: Mapping[str, Entry]) -> str | None:
    """If the entry's name marks it as this dialect's, return what comes before the ending."""
    for marker in dialect.markers:
        if not entry.name.endswith(marker):
            continue
        stem = entry.name.removesuffix(marker)
        # Some endings are shared with dialects that we do not read, which differ in their types.
        if dialect in GPT_OSS:
            return stem if entry.dtype in (UINT8, E8M0) else None
        if marker == dialect.data:
            scales = entries.get(stem + dialect.scales)
            return stem if entry.dtype == UINT8 and (not scales or scales.dtype == E4M3) else None
        return stem
    return None


def _gather(stem: str, dialect: Dialect, entries: Mapping[str, Entry]) -> QuantizedEntry:
    name = stem + dialect.weight
    for part in dialect.parts:
        if stem + part not in entries:
            raise _missing(stem + part, name, dialect)
    return QuantizedEntry(
        name=name,
        dialect=dialect,
        data=entries[stem + dialect.data],
        scales=entries[stem + dialect.scales],
        tensor_scale=entries[stem + dialect.tensor_scale] if dialect.tensor_scale else None,
        input_scale=entries.get(stem + dialect.input_scale) if dialect.input_scale else None,
    )


def _check_plain(entry: Entry, entries: Mapping[str, Entry]) -> None:
    """Refuse a tensor that is plainly quantized, since its bytes are not its values."""
    name = entry.name
    scales = entries.get(name + "_scale")
    if name.endswith("weight") and entry.dtype == E4M3 and not scales:
        raise _missing(name + "_scale_inv", name, DEEPSEEK)
    if name.endswith("weight") and entry.dtype == UINT8 and scales and scales.dtype == E4M3:
        raise _missing(name + "_scale_2", name, MODELOPT)
    is_narrow_weight = name.endswith("weight") and entry.dtype.itemsize == 1
    if is_narrow_weight or name.endswith(_FOREIGN_ENDINGS):
        raise CheckpointError(
            f"{name!r} ({entry.dtype.name}) is in an unknown dialect, or its scales are missing: "
            f"{_KNOWN}. Start from the unquantized checkpoint."
        )


def _missing(part: str, weight: str, dialect: Dialect) -> CheckpointError:
    return CheckpointError(
        f"{part!r} is missing, and {weight!r} needs it as {dialect.name} {dialect.format.name}. "
        "If the checkpoint is sharded, pass its folder."
    )
