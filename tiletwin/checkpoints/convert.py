"""Quantize a checkpoint's linear weights, one at a time, into a dialect that engines load."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tiletwin.checkpoints.checkpoint import Checkpoint
from tiletwin.checkpoints.companions import Companions
from tiletwin.checkpoints.container import CheckpointError, Entry, Spec, Writer, writing
from tiletwin.checkpoints.destination import Destination
from tiletwin.checkpoints.selection import Selection
from tiletwin.checkpoints.target import Target
from tiletwin.reference import quantize
from tiletwin.reference.base.element_types import BFLOAT16, E4M3, FLOAT32, Array, DType
from tiletwin.reference.base.progress import Progress, Tally
from tiletwin.reference.scaling.quantize import bands, finite_maximum
from tiletwin.reference.scaling.quantized import Quantized, spread_scales
from tiletwin.reference.scaling.recipes import saturate_by_table, tensor_scale_for
from tiletwin.reference.scaling.request import INPUT_TYPES


@dataclass(frozen=True, kw_only=True)
class TensorReport:
    """What became of one tensor."""

    name: str
    shape: tuple[int, ...]
    kept_because: str | None = None  # None if it was quantized
    relative_error: float = 0.0  # ‖decoded − original‖ / ‖original‖
    largest_error: float = 0.0


class Conversion(list[TensorReport]):
    """A report for each tensor, and what holds for them all."""

    quantized_share: float  # of the input's bytes
    untried_because: str | None  # None if such output is tested to load
    left_out: list[str]  # the files of the model's folder that were not copied
    now_bfloat16: bool  # whether the config's dtype had to change, for the loader's sake


def quantize_checkpoint(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    format: str,
    *,
    dialect: str | None = None,
    recipe: str | None = None,
    keep: Sequence[str] = (),
    fuse: Sequence[str] = (),
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Conversion:
    """Write a quantized copy of a checkpoint: all of it, or on any error nothing.

    `out` is one file if it ends in .safetensors, and otherwise a new folder with the same shards.
    Tensors that match a shell pattern of `keep` stay as they are. Weights that get fused share one
    tensor scale, and each text of `fuse`, such as "q_proj,k_proj,v_proj", names more of them.
    `progress` is told the fraction of the input that is done.
    """
    target = Target.find(format, dialect, recipe)
    checkpoint = Checkpoint(source)
    destination = Destination(Path(out), checkpoint, overwrite)
    is_folder = destination.is_folder
    is_lone_file = not is_folder or checkpoint.path in checkpoint.files  # it gets no config
    selection = Selection(checkpoint, target, keep, fuse, is_folder=not is_lone_file)
    companions = Companions(checkpoint, Path(out)) if is_folder else None
    job, entries = _Job(selection, checkpoint), selection.entries

    shards: dict[Path, list[Entry]] = {}
    for entry in entries.values():
        shards.setdefault(entry.path if is_folder else checkpoint.files[0], []).append(entry)
    specs = {shard: job.specs(members) for shard, members in shards.items()}
    typed = job.dtype_settings() if selection.for_loader else {}
    quantization = target.quantization_config(selection.kept_modules())
    settings = typed | {"quantization_config": quantization}
    reports = {}
    total = sum(entry.nbytes for entry in entries.values())
    tally = Tally(total, progress)
    with destination.staged() as stage:
        for shard, members in shards.items():
            metadata = {"format": "pt"} | checkpoint.metadata[shard]
            path = stage / shard.name if is_folder else stage
            with writing(path, specs[shard], metadata) as file:
                for entry in members:
                    reports[entry.name] = job.convert(entry, file)
                    tally.add(entry.nbytes)
        if companions:
            companions.write(stage, specs, settings)
        tally.finish()

    result = Conversion(reports[name] for name in entries)
    result.quantized_share = 1 - sum(entries[name].nbytes for name in selection.kept) / total
    result.untried_because = selection.why_untried()
    result.left_out = companions.left_out if companions else []
    result.now_bfloat16 = job.becomes_bfloat16
    return result


class _Job:
    """Quantizes the selected tensors, and copies the others."""

    def __init__(self, selection: Selection, source: Checkpoint) -> None:
        self.target, self.entries, self.kept = selection.target, selection.entries, selection.kept
        self._group_of = {name: group for group in selection.fused for name in group}
        self._maxima: dict[str, np.float32] = {}
        self._dtype_keys = [key for key in ("dtype", "torch_dtype") if key in source.config.model]
        named = [source.config.model[key] for key in self._dtype_keys]
        dtypes = [dtype for name in named for dtype in INPUT_TYPES if dtype.name == name]
        if selection.for_loader:
            dtypes += [entry.dtype for name, entry in self.entries.items() if name not in self.kept]
        self._dtype = dtypes[0] if dtypes else None
        # The model must have the type of its decoded weights, or the two would clash.
        self.becomes_bfloat16 = (
            selection.for_loader and self.target.loads_only_as_bfloat16 and self._dtype != BFLOAT16
        )

    def dtype_settings(self) -> dict[str, Any]:
        """Name the model's type. A loader that had to guess might go by a float32 scale."""
        name = "bfloat16" if self.becomes_bfloat16 else str(self._dtype)
        return dict.fromkeys(self._dtype_keys or ["dtype"], name)

    def specs(self, entries: list[Entry]) -> dict[str, Spec]:
        specs: dict[str, Spec] = {}
        for entry in entries:
            specs |= {entry.name: entry} if entry.name in self.kept else self._specs(entry)
        return specs

    def convert(self, entry: Entry, writer: Writer) -> TensorReport:
        report = TensorReport(name=entry.name, shape=entry.shape)
        if entry.name in self.kept:
            writer.write(entry.name, entry.read())
            return replace(report, kept_because=self.kept[entry.name])
        target, dtype = self.target, self._model_dtype(entry)
        tensor_scale = self._shared_tensor_scale(entry.name)
        values = entry.read()
        # int4 scales take the type of the values, which a loader would convert first as well.
        given = values.astype(dtype, copy=False) if target.dialect.element == "int4" else values
        q = quantize(given, target.format.name, target.recipe, tensor_scale=tensor_scale)
        if q.scales.dtype == FLOAT32 and target.scale_dtype(dtype) != FLOAT32:
            _narrow_fp8_scales(q, values, dtype)
        if not np.isfinite(q.scales).all():
            raise CheckpointError(
                f"{entry.name!r} holds NaN or infinity, which would spoil whole blocks. "
                "Mend it, or leave it as it is with --keep."
            )
        for name, array in zip(self._specs(entry), target.arrays(q, dtype), strict=True):
            writer.write(name, array)
        relative, largest = _errors(values, q)
        return replace(report, relative_error=relative, largest_error=largest)

    def _specs(self, entry: Entry) -> dict[str, Spec]:
        return self.target.specs(entry.name, entry.shape, self._model_dtype(entry))

    def _model_dtype(self, entry: Entry) -> DType:
        """Return the type that a loader gives the weight: the model's, or else its own."""
        return entry.dtype if self._dtype is None else self._dtype

    def _shared_tensor_scale(self, name: str) -> float | None:
        """Scale fused weights by their joint maximum, reading them one at a time to find it."""
        group, format = self._group_of[name], self.target.format
        if not self.target.dialect.tensor_scale or len(group) == 1:
            return None
        if group[0] not in self._maxima:
            maxima = (finite_maximum(self.entries[part].read()[None], format) for part in group)
            self._maxima[group[0]] = max(maxima)
        scale = tensor_scale_for(self._maxima[group[0]], self.target.recipe)
        return float(scale.encode if self.target.dialect.tensor_scale_divides else scale.decode)


@np.errstate(all="ignore")
def _narrow_fp8_scales(q: Quantized, values: Array, dtype: DType) -> None:
    """Round the scales to the type that a loader holds them in, and round the elements again."""
    least = np.array(1, np.uint16).view(dtype)  # a scale of zero would lose its whole block
    q.scales[...] = np.maximum(q.scales.astype(dtype), least)
    for _, rows, scale_rows in bands((1, *values.shape), q.block_format):
        band = values[rows].astype(FLOAT32)
        band /= spread_scales(q.scales[scale_rows], q.block_format, band.shape)
        q.data[rows] = saturate_by_table(band, E4M3)


def _errors(values: Array, q: Quantized) -> tuple[float, float]:
    """Return the relative and the largest error, decoding a band of rows at a time."""
    noise = signal = largest = 0.0
    for _, rows, scale_rows in bands((1, *values.shape), q.block_format):
        zero_points = None if q.zero_points is None else q.zero_points[rows]
        band = replace(
            q, data=q.data[rows], scales=q.scales[scale_rows], zero_points=zero_points, shape=()
        )
        original = values[rows].astype(np.float64)
        error = band.dequantize() - original
        noise += np.square(error).sum()
        signal += np.square(original).sum()
        largest = max(largest, np.abs(error).max())
    return math.sqrt(noise / signal) if signal else 0.0, float(largest)
