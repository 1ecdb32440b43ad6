"""Quantize a checkpoint's linear weights, one at a time, into a dialect that engines load."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from tiletwin.checkpoints import destination
from tiletwin.checkpoints.checkpoint import Checkpoint
from tiletwin.checkpoints.container import CheckpointError, Entry, Spec, Writer, writing
from tiletwin.checkpoints.dialects import COMPRESSED_TENSORS, DEEPSEEK, MODELOPT, Dialect
from tiletwin.checkpoints.fusion import fused_groups
from tiletwin.reference import quantize
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.progress import Progress, Tally
from tiletwin.reference.scaling.quantize import bands, finite_maximum
from tiletwin.reference.scaling.quantized import Quantized
from tiletwin.reference.scaling.recipes import tensor_scale_for
from tiletwin.reference.scaling.request import INPUT_TYPES

# The recipes whose tensor scale each dialect can hold. The first of each is the default.
_WRITABLE = {
    DEEPSEEK: ("float32", "power_of_two"),
    COMPRESSED_TENSORS: ("compressed_tensors",),
    MODELOPT: ("modelopt", "torchao", "transformer_engine"),
}

# Engines expect these matrices to stay wide.
_STAYS_WIDE = {
    "embedding": re.compile(r"(embed\w*|\bwte|\bwpe|^shared|relative_attention_bias)\.weight$"),
    "output head": re.compile(r"(\blm_head|^head|^output)\.weight$"),
    "router": re.compile(r"\b(gate|router|shared_expert_gate)\.weight$"),
}


@dataclass(frozen=True, kw_only=True)
class TensorReport:
    """What became of one tensor."""

    name: str
    shape: tuple[int, ...]
    kept_because: str | None = None  # None if it was quantized
    relative_error: float = 0.0  # ‖decoded − original‖ / ‖original‖
    largest_error: float = 0.0


def quantize_checkpoint(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    format: str,
    *,
    dialect: str | None = None,
    recipe: str | None = None,
    keep: Sequence[str] = (),
    overwrite: bool = False,
    progress: Progress | None = None,
) -> list[TensorReport]:
    """Write a quantized copy of a checkpoint: all of it, or on any error nothing.

    `out` is one file if it ends in .safetensors, and otherwise a new folder with the same shards.
    Tensors that match a shell pattern of `keep` stay as they are. Weights that get fused share one
    tensor scale. `progress` is told the fraction of the input that is done.
    """
    target = _find_dialect(format, dialect)
    recipe = _find_recipe(target, recipe)
    checkpoint, out = Checkpoint(source), Path(out)
    destination.check_destination(out, checkpoint, overwrite)
    job = _Job(checkpoint, target, recipe, [keep] if isinstance(keep, str) else keep)

    one_file = destination.is_one_file(out)
    shards: dict[Path, list[Entry]] = {}
    for entry in job.entries.values():
        shards.setdefault(checkpoint.files[0] if one_file else entry.path, []).append(entry)
    specs = {shard: job.specs(entries) for shard, entries in shards.items()}
    reports = {}
    tally = Tally(sum(entry.nbytes for entry in job.entries.values()), progress)
    with destination.staged(out) as stage:
        for shard, entries in shards.items():
            path = stage if one_file else stage / shard.name
            metadata = {"format": "pt"} | checkpoint.metadata[shard]
            with writing(path, specs[shard], metadata) as writer:
                for entry in entries:
                    reports[entry.name] = job.convert(entry, writer)
                    tally.add(entry.nbytes)
        if not one_file:
            config = destination.quantization_config(target, recipe, job.kept_modules())
            destination.write_index(stage, checkpoint, specs)
            destination.write_companions(stage, checkpoint, config)
    tally.finish()
    return [reports[name] for name in job.entries]


class _Job:
    """Which tensors are quantized, and how."""

    def __init__(self, source: Checkpoint, dialect: Dialect, recipe: str, keep: Sequence[str]):
        self.dialect, self.recipe = dialect, recipe
        self.entries = dict(_plain_entries(source))
        self.kept = _choose_kept(self.entries, dialect, keep)
        chosen = [name for name in self.entries if name not in self.kept]
        if not chosen:
            raise CheckpointError(
                f"{source.path} has nothing to quantize: {dialect.name} needs float matrices "
                f"named *.weight{_rule_for_k(dialect)}, other than embeddings and heads."
            )
        self._group_of = {name: group for group in fused_groups(chosen) for name in group}
        self._maxima: dict[str, np.float32] = {}

    def specs(self, entries: list[Entry]) -> dict[str, Spec]:
        specs: dict[str, Spec] = {}
        for entry in entries:
            is_kept = entry.name in self.kept
            specs |= {entry.name: entry} if is_kept else self.dialect.specs(entry.name, entry.shape)
        return specs

    def kept_modules(self) -> list[str]:
        """Name the matrices that stay wide. A head tied to the embedding is not in the file."""
        matrices = [name for name in self.kept if len(self.entries[name].shape) == 2]
        return sorted({"lm_head", *(name.removesuffix(".weight") for name in matrices)})

    def convert(self, entry: Entry, writer: Writer) -> TensorReport:
        report = TensorReport(name=entry.name, shape=entry.shape)
        if entry.name in self.kept:
            writer.write(entry.name, entry.read())
            return replace(report, kept_because=self.kept[entry.name])
        tensor_scale = self._shared_tensor_scale(entry.name)
        values = entry.read()
        q = quantize(values, self.dialect.format.name, self.recipe, tensor_scale=tensor_scale)
        if np.isnan(q.scales).any():
            raise CheckpointError(
                f"{entry.name!r} holds NaN or infinity, which would spoil whole blocks. "
                "Mend it, or leave it as it is with --keep."
            )
        parts = (q.data, q.scales, np.array(q.tensor_scale_value()))
        for name, part in zip(self.dialect.specs(entry.name, entry.shape), parts, strict=False):
            writer.write(name, part)
        relative, largest = _errors(values, q)
        return replace(report, relative_error=relative, largest_error=largest)

    def _shared_tensor_scale(self, name: str) -> float | None:
        """Scale fused weights by their joint maximum, reading them one at a time to find it."""
        group, format = self._group_of[name], self.dialect.format
        if not format.has_tensor_scale or len(group) == 1:
            return None
        if group[0] not in self._maxima:
            maxima = (finite_maximum(self.entries[part].read()[None], format) for part in group)
            self._maxima[group[0]] = max(maxima)
        scale = tensor_scale_for(self._maxima[group[0]], self.recipe)
        return float(scale.encode if self.dialect.tensor_scale_divides else scale.decode)


def _plain_entries(source: Checkpoint) -> Iterator[tuple[str, Entry]]:
    for name, entry in source.entries.items():
        if not isinstance(entry, Entry):
            raise CheckpointError(
                f"{name!r} is already {entry.dialect.format.name}, and quantizing twice adds up "
                "the errors. Start from the unquantized checkpoint."
            )
        yield name, entry


def _choose_kept(
    entries: dict[str, Entry], dialect: Dialect, keep: Sequence[str]
) -> dict[str, str]:
    """Say why each tensor that is not quantized stays as it is."""
    kept = {name: why for name, entry in entries.items() if (why := _why_kept(entry, dialect))}
    for pattern in keep:
        matches = [name for name in entries if fnmatchcase(name, pattern)]
        if not matches:
            raise InvalidValueError(
                f"the pattern {pattern!r} to keep matches no tensor. "
                "It must match a whole name, as '*.down_proj.*' does."
            )
        kept |= dict.fromkeys(matches, "asked for")
    for group in fused_groups(entries):
        if any(name in kept for name in group):
            kept |= {name: "fused with a kept weight" for name in group if name not in kept}
    return kept


def _why_kept(entry: Entry, dialect: Dialect) -> str | None:
    is_matrix = len(entry.shape) == 2 and 0 not in entry.shape
    if not is_matrix or entry.name.rpartition(".")[2] != "weight":
        return "not a linear weight"
    if entry.dtype not in INPUT_TYPES:
        return entry.dtype.name
    if _rule_for_k(dialect) and entry.shape[1] % dialect.format.block:
        return f"K is not a multiple of {dialect.format.block}"
    return next((role for role, names in _STAYS_WIDE.items() if names.search(entry.name)), None)


def _rule_for_k(dialect: Dialect) -> str:
    """Only DeepSeek's dialect has room for a partial block."""
    return "" if dialect == DEEPSEEK else f" whose K is a multiple of {dialect.format.block}"


def _errors(values: Array, q: Quantized) -> tuple[float, float]:
    """Return the relative and the largest error, decoding a band of rows at a time."""
    noise = signal = largest = 0.0
    for _, rows, scale_rows in bands((1, *values.shape), q.block_format):
        band = replace(q, data=q.data[rows], scales=q.scales[scale_rows], shape=())
        original = values[rows].astype(np.float64)
        error = band.dequantize() - original
        noise += np.square(error).sum()
        signal += np.square(original).sum()
        largest = max(largest, np.abs(error).max())
    return math.sqrt(noise / signal) if signal else 0.0, float(largest)


def _find_dialect(format: str, name: str | None) -> Dialect:
    dialects = [dialect for dialect in _WRITABLE if dialect.format.name == str(format).lower()]
    if not dialects:
        raise InvalidValueError(
            f"format is {format!r}, and no checkpoint dialect that tiletwin writes holds it. "
            "Use fp8_128x128 (DeepSeek) or nvfp4 (compressed-tensors or ModelOpt)."
        )
    for dialect in dialects:
        if name is None or dialect.name == name.lower().replace("-", "_"):
            return dialect
    raise InvalidValueError(
        f"dialect is {name!r}, which does not hold {format}. "
        f"Use {' or '.join(dialect.name for dialect in dialects)}."
    )


def _find_recipe(dialect: Dialect, name: str | None) -> str:
    recipes = _WRITABLE[dialect]
    recipe = recipes[0] if name is None else name.lower().replace("-", "_")
    if recipe not in recipes:
        raise InvalidValueError(
            f"recipe is {name!r}, whose scales the {dialect.name} dialect cannot hold. "
            f"Use {' or '.join(recipes)}, or another dialect."
        )
    return recipe
