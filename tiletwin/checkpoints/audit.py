"""Look for what is wrong with a checkpoint's quantized weights. Only their scales are read."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from tiletwin.checkpoints.checkpoint import Checkpoint
from tiletwin.checkpoints.container import CheckpointError, Entry
from tiletwin.checkpoints.dialects import QuantizedEntry, read_number
from tiletwin.checkpoints.fusion import fused_groups
from tiletwin.reference.base.element_types import FLOAT32
from tiletwin.reference.scaling.quantized import Quantized


@dataclass(frozen=True, kw_only=True)
class WeightReport:
    """One tensor of a checkpoint, and what is wrong with it."""

    name: str
    format: str  # a block-scaled format, or a plain element type
    dialect: str | None
    shape: tuple[int, ...]  # in elements; as stored, if the weight is too broken to tell
    problems: list[str] = field(default_factory=list)


def inspect_checkpoint(path: str | os.PathLike[str]) -> list[WeightReport]:
    """Name each tensor's format, and flag bad scales, wrong shapes and unequal fused scales."""
    entries = Checkpoint(path).entries
    reports = {name: _report(entry) for name, entry in entries.items()}
    for group in fused_groups(entries):
        reports[group[0]].problems.extend(_fusion_problems([entries[name] for name in group]))
    return list(reports.values())


def _report(entry: Entry | QuantizedEntry) -> WeightReport:
    if isinstance(entry, Entry):
        return WeightReport(name=entry.name, format=_kind(entry), dialect=None, shape=entry.shape)
    shape, problems = entry.data.shape, []
    try:
        weight = entry.read(with_data=False)
        shape = weight.shape
        problems += _scale_problems(weight)
        if entry.input_scale and not 0 < (value := read_number(entry.input_scale)) < math.inf:
            problems.append(f"the input scale is {value}, but must be positive and finite.")
    except CheckpointError as error:
        problems.append(str(error).removeprefix(f"{entry.name!r}: "))
    return WeightReport(
        name=entry.name,
        format=entry.dialect.format.name,
        dialect=entry.dialect.name,
        shape=shape,
        problems=problems,
    )


def _scale_problems(weight: Quantized) -> list[str]:
    scales = weight.scales.view(weight.block_format.scale).astype(FLOAT32)
    faults = {"NaN": np.isnan(scales), "infinite": np.isinf(scales), "negative": scales < 0}
    return [
        f"{fault} scales: {found.sum()} of {found.size}, "
        f"the first at {[int(i) for i in np.unravel_index(found.argmax(), found.shape)]}."
        for fault, found in faults.items()
        if found.any()
    ]


def _fusion_problems(group: list[Entry | QuantizedEntry]) -> list[str]:
    weights = [entry for entry in group if isinstance(entry, QuantizedEntry)]
    if weights and len({_kind(entry) for entry in group}) > 1:
        kinds = ", ".join(f"{entry.name!r} is {_kind(entry)}" for entry in group)
        return [f"weights that get fused have unequal formats: {kinds}."]
    problems = []
    for what, entries in [
        ("tensor scales", [weight.tensor_scale for weight in weights]),
        ("input scales", [weight.input_scale for weight in weights]),
    ]:
        with suppress(CheckpointError):  # a malformed scale is reported with its own weight
            values = {entry.name: read_number(entry) for entry in entries if entry}
            if len(np.unique(list(values.values()))) > 1:
                listed = ", ".join(f"{name!r} is {value:.9g}" for name, value in values.items())
                problems.append(f"weights that get fused have unequal {what}: {listed}.")
    return problems


def _kind(entry: Entry | QuantizedEntry) -> str:
    if isinstance(entry, Entry):
        return entry.dtype.name
    return f"{entry.dialect.name} {entry.dialect.format.name}"
