"""Look for what is wrong with a checkpoint's quantized weights. Their elements are not read."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from tiletwin.checkpoints.checkpoint import Checkpoint
from tiletwin.checkpoints.container import CheckpointError, Entry
from tiletwin.checkpoints.dialects import INPUT_SCALES
from tiletwin.checkpoints.families import STORED_K_BY_N
from tiletwin.checkpoints.fusion import fused_groups
from tiletwin.checkpoints.matching import AnyEntry
from tiletwin.checkpoints.weights import QuantizedEntry, RefusedEntry, WeightScales, read_floats
from tiletwin.reference.base.element_types import FLOAT32
from tiletwin.reference.base.errors import TiletwinError


@dataclass(frozen=True, kw_only=True)
class WeightReport:
    """One tensor of a checkpoint, and what is wrong with it."""

    name: str
    format: str  # a quantized format or an element type, and "unknown" if the weight is refused
    dialect: str | None
    shape: tuple[int, ...]  # in elements; as stored, if the weight is too broken to tell
    problems: list[str] = field(default_factory=list)


def inspect_checkpoint(
    path: str | os.PathLike[str], *, fuse: Sequence[str] = ()
) -> list[WeightReport]:
    """Name each tensor's format, and flag scales that are bad, missing or unequal where fused.

    Each text of `fuse`, such as "q_proj,k_proj,v_proj", names more modules that get fused.
    """
    checkpoint = Checkpoint(path)
    entries = checkpoint.entries
    groups = fused_groups(entries, fuse)
    reports = {name: _report(entry) for name, entry in entries.items()}
    for group in groups:
        if len(group) > 1:
            problems = _fusion_problems([(entries[name], reports[name]) for name in group])
            reports[group[0]].problems.extend(problems)
    for name, problem in _lacking_scales(checkpoint, reports, groups).items():
        reports[name].problems.append(problem)
    for name, report in reports.items():
        if (smoothing := name.removesuffix("weight") + "pre_quant_scale") in entries:
            report.problems.append(
                f"its input must first be multiplied by {smoothing!r}, which its values leave out."
            )
    return list(reports.values())


def _report(entry: AnyEntry) -> WeightReport:
    if isinstance(entry, Entry):
        return WeightReport(
            name=entry.name, format=entry.dtype.name, dialect=None, shape=entry.shape
        )
    format, shape, dialect = "unknown", entry.data.shape, None
    if isinstance(entry, RefusedEntry):
        problems = [entry.reason]
    else:
        dialect, problems = entry.dialect.name, []
        try:
            scaling = entry.read_scaling()
            format, shape = scaling.format or entry.dialect.element, scaling.shape
            problems.extend(_scale_problems(entry, scaling))
        except TiletwinError as error:
            problems.append(str(error))
    return WeightReport(
        name=entry.name, format=format, dialect=dialect, shape=shape, problems=problems
    )


def _scale_problems(entry: QuantizedEntry, scaling: WeightScales) -> Iterator[str]:
    scales = scaling.scales.astype(FLOAT32)
    faults = {"NaN": np.isnan(scales), "infinite": np.isinf(scales)}
    if entry.dialect.element != "int4":  # some int4 quantizers use the sign to reach -8
        faults["negative"] = scales < 0
    for fault, found in faults.items():
        if found.any():
            first = [int(i) for i in np.unravel_index(found.argmax(), found.shape)]
            yield f"{fault} scales: {found.sum()} of {found.size}, the first at {first}."
    for ending, scale in entry.calibrated.items():
        values = read_floats(scale)
        if (bad := values[~(np.isfinite(values) & (values > 0))]).size:
            what = "input scale" if ending in INPUT_SCALES else ending
            yield f"the {what} is {bad[0]}, but must be positive and finite."
    if entry.stores_zero_points_less_one and (wrapped := np.sum(scaling.zero_points == 0)):
        yield (
            f"{wrapped} zero points are stored as 15, which some GPTQ kernels read as 16 and "
            "others, like tiletwin, as 0."
        )
    if entry.dialect.writes and entry.config.model.get("model_type") in STORED_K_BY_N:
        yield "this model's matrices are [K, N] in Conv1D modules, which its loader leaves wide."
    if entry.dialect.packing == "tiled" and scaling.format == "nvfp4":
        yield (
            "it has ModelOpt's names but ComfyUI's mark, so tiletwin reads it as ComfyUI does, "
            "with tiled scales and the high nibble first. Loaders that go by names misread it."
        )


def _fusion_problems(group: list[tuple[AnyEntry, WeightReport]]) -> Iterator[str]:
    group = [(entry, report) for entry, report in group if report.format != "unknown"]
    weights = [entry for entry, _ in group if isinstance(entry, QuantizedEntry)]
    kinds = {report.name: f"{report.dialect or ''} {report.format}".strip() for _, report in group}
    if weights and len(set(kinds.values())) > 1:
        listed = ", ".join(f"{name!r} is {kind}" for name, kind in kinds.items())
        yield f"weights that get fused have unequal formats: {listed}."
        return
    for what, scales in [
        ("tensor scales", [weight.tensor_scale for weight in weights]),
        ("input scales", [w.calibrated.get(ending) for w in weights for ending in INPUT_SCALES]),
    ]:
        with suppress(CheckpointError):  # a malformed scale is reported with its own weight
            values = {scale.name: read_floats(scale) for scale in scales if scale}
            if len({value.tobytes() for value in values.values()}) > 1:
                listed = ", ".join(
                    f"{name!r} is {' '.join(f'{x:.9g}' for x in value)}"
                    for name, value in values.items()
                )
                yield f"weights that get fused have unequal {what}: {listed}."


def _lacking_scales(
    checkpoint: Checkpoint, reports: dict[str, WeightReport], fused: list[list[str]]
) -> dict[str, str]:
    """Find the weights that lack a scale which a sibling in the same format has.

    Siblings are fused, or have names that differ only in numbers. Where the config mixes schemes,
    layers may differ on purpose, so only an expert's number may differ.
    """
    numbers = re.compile(r"(?<=experts\.)\d+" if checkpoint.config.is_mixed else r"\b\d+\b")
    alike: dict[str, list[str]] = defaultdict(list)
    for name in checkpoint:
        alike[numbers.sub("#", name)].append(name)
    problems: dict[str, str] = {}
    for groups, are_fused in [(list(alike.values()), False), (fused, True)]:
        for group in groups:
            owned = {name: _optional_parts(checkpoint.entries[name], are_fused) for name in group}
            owners = {(reports[name].format, x): name for name in group for x in owned[name]}
            for name in group:
                for (format, part), owner in owners.items():
                    if format == reports[name].format != "unknown" and part not in owned[name]:
                        problems[name] = f"it has no {part}, though its sibling {owner!r} has."
    return problems


def _optional_parts(entry: AnyEntry, only_inputs: bool) -> list[str]:
    if not isinstance(entry, QuantizedEntry):
        return []
    parts = [ending for ending in entry.calibrated if ending in INPUT_SCALES or not only_inputs]
    return [*parts, "zero points"] if entry.zero_points else parts
