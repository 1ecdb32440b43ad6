"""Gather a checkpoint's tensors into weights. Each weight is judged alone.

A narrow tensor's bytes are codes and not values. So one that no dialect explains is refused.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

from tiletwin.checkpoints.container import DTYPES, CheckpointError, Entry, parse_json
from tiletwin.checkpoints.dialects import CACHE_SCALES, DIALECTS, FLOATS, INPUT_SCALES, Dialect
from tiletwin.checkpoints.model_config import ModelConfig
from tiletwin.checkpoints.weights import QuantizedEntry, RefusedEntry

AnyEntry: TypeAlias = Entry | QuantizedEntry | RefusedEntry

_WIDE = (*FLOATS, "F64", "C64", "I64", "U64", "BOOL")
_LIKE_A_WEIGHT = re.compile(r"weight(_packed|_qdata|\._data)?$")
_LIKE_A_SCALE = re.compile(r"scale|absmax|zero|\bSCB$|\bs$")
_SURELY_A_SCALE = re.compile(r"(.*weight)_(?:scale|scale_2|global_scale)|(.+)_scale_inv")
_DESCRIPTIONS = ("comfy_quant", "scaled_fp8", "g_idx", "_shape", "weight_format")
# Each of these changes a weight's values, so a dialect that does not read it does not fit.
_ALTERS_VALUES = (
    *("_scale", "_scale_inv", "_scale_2", "_global_scale"),
    *("_zero_point", "_offset", "_g_idx", "_codebook"),
)
_COMFYUI_PACKINGS = {
    "nvfp4": "tiled",
    "mxfp8": "tiled",
    "float8_e4m3fn": "rows",
    "float8_e5m2": "rows",
}


def group_entries(entries: Mapping[str, Entry], config: ModelConfig) -> dict[str, AnyEntry]:
    """Put each quantized weight under its own name, in place of the tensors that store it."""
    weights: dict[str, QuantizedEntry | RefusedEntry] = {}
    claimed: set[str] = set()
    for entry in entries.values():
        if weight := _match(entry, entries, config):
            claimed |= {part.name for part in weight.parts}
            is_twice = weight.name in weights or entries.get(weight.name, entry) is not entry
            reason = "it is stored twice, in different forms. Keep one of them."
            weights[weight.name] = RefusedEntry(weight.name, entry, reason) if is_twice else weight

    plain = {name: entry for name, entry in entries.items() if name not in claimed}
    modules: dict[str, list[Entry]] = defaultdict(list)
    # A module's own weight explains its scales. Of stacked experts, a neighbour may have lost its.
    owned = (weight for name, weight in weights.items() if name.endswith(".weight"))
    explained = {part.name for weight in owned for part in weight.parts}
    for entry in entries.values():
        if entry.name not in explained:
            modules[_module(entry.name)].append(entry)
    for entry in plain.values():
        if _holds_codes(entry, modules[_module(entry.name)]):
            refused = _refuse_codes(entry, entries, modules[_module(entry.name)])
            weights.setdefault(refused.name, refused)
    for entry in plain.values():
        if stray := _refuse_stray_scale(entry, entries, config):
            weights.setdefault(stray.name, stray)
    hidden = {weight.data.name for weight in weights.values()}
    return {name: entry for name, entry in plain.items() if name not in hidden} | weights


def _candidates(entry: Entry) -> Iterator[tuple[Dialect, str]]:
    """Yield each dialect in which the tensor could hold a weight's codes, and its stem there."""
    for dialect in DIALECTS:
        if entry.code in dialect.data_types and entry.name.endswith(dialect.data):
            stem = entry.name.removesuffix(dialect.data)
            if not dialect.weight or stem[-1:] in ("", "."):
                yield dialect, stem


def _match(
    entry: Entry, entries: Mapping[str, Entry], config: ModelConfig
) -> QuantizedEntry | RefusedEntry | None:
    for dialect, stem in _candidates(entry):
        if any(stem + ending not in entries for ending in dialect.required):
            continue
        scales, name = entries[stem + dialect.scales], stem + dialect.weight
        if scales.code not in dialect.scale_types:
            continue
        # GPTQ and AWQ use the same names. GPTQ packs along K, so each of N columns has its words.
        if dialect.packing == "gptq" and entry.shape[1:] != scales.shape[1:]:
            continue
        try:
            comfyui_packing = _comfyui_packing(name, entries, config)
        except CheckpointError as error:
            return RefusedEntry(name, entry, str(error))
        if (comfyui_packing == "tiled") != (dialect.packing == "tiled"):
            continue
        if comfyui_packing:
            dialect = replace(dialect, name="comfyui")
        elif dialect.name == "compressed_tensors" and config.word("quant_method") == "modelopt":
            dialect = replace(dialect, name="modelopt")  # the two store FP8 alike
        return _gather(dialect, stem, entries, config)
    return None


def _gather(
    dialect: Dialect, stem: str, entries: Mapping[str, Entry], config: ModelConfig
) -> QuantizedEntry | RefusedEntry:
    def find(ending: str | None) -> Entry | None:
        return entries.get(stem + ending) if ending else None

    name = stem + dialect.weight
    beside = name.removesuffix("weight") if name.endswith("weight") else name + "_"
    weight = QuantizedEntry(
        name=name,
        dialect=dialect,
        config=config,
        data=entries[stem + dialect.data],
        scales=entries[stem + dialect.scales],
        tensor_scale=find(dialect.tensor_scale),
        shape=find(dialect.shape),
        zero_points=find(dialect.zero_points),
        group_index=find(dialect.group_index),
        calibrated={
            ending: entries[beside + ending]
            for ending in INPUT_SCALES + CACHE_SCALES
            if beside + ending in entries
        },
    )
    for ending in _ALTERS_VALUES:
        other = entries.get(name + ending)
        if other is None or other in weight.parts:
            continue
        if ending != "_zero_point" or any(other.read().tobytes()):  # zeros change nothing
            reason = f"{other.name!r} changes its values in a way that tiletwin does not know."
            return RefusedEntry(name, weight.data, reason)
    return weight


def _comfyui_packing(name: str, entries: Mapping[str, Entry], config: ModelConfig) -> str | None:
    """ComfyUI borrows others' names, and marks its weights in a tensor or in the metadata."""
    module = _module(name)
    if marker := entries.get(name.removesuffix("weight") + "comfy_quant"):
        settings = parse_json(marker.read().tobytes(), repr(marker.name))
    else:
        # The metadata may name a module without the prefix that its tensors have.
        words = module.split(".")
        tails = (".".join(words[start:]) for start in range(len(words)))
        settings = next(filter(None, map(config.comfyui_layers.get, tails)), {})
        if not settings:
            return None
    format = str(settings.get("format") if isinstance(settings, dict) else settings)
    if format not in _COMFYUI_PACKINGS:
        raise CheckpointError(f"ComfyUI marks it as {format!r}, which tiletwin does not decode.")
    return _COMFYUI_PACKINGS[format]


def _holds_codes(entry: Entry, module: list[Entry]) -> bool:
    """Tell codes from a model's own small integers, such as masks and positions."""
    if entry.code not in DTYPES:
        return True
    if entry.code in _WIDE or entry.name.endswith(_DESCRIPTIONS):
        return False
    if _LIKE_A_WEIGHT.search(entry.name):
        return True
    if _LIKE_A_SCALE.search(_leaf(entry.name)) and entry.code != "I32":
        return False
    if entry.name.endswith(("_blocks", ".blocks")) and len(entry.shape) > 2:
        return True
    if len(entry.shape) < 2:
        return any(other.name.startswith(entry.name) for other in _scales_beside(entry, module))
    return entry.code.startswith("F8") or bool(_scales_beside(entry, module))


def _refuse_codes(entry: Entry, entries: Mapping[str, Entry], module: list[Entry]) -> RefusedEntry:
    """Name the missing tensor if the others fit a dialect, and otherwise say that none fits."""
    beside = {other.name for other in _scales_beside(entry, module)}
    # The more of its own name a dialect explains, the likelier it is.
    for dialect, stem in sorted(_candidates(entry), key=lambda pair: len(pair[1] + pair[0].weight)):
        names = [stem + ending for ending in dialect.required]
        scales, absent = entries.get(names[1]), [name for name in names if name not in entries]
        fits = dialect.name != "comfyui" and (not scales or scales.code in dialect.scale_types)
        if fits and absent and beside and beside <= set(names):
            return RefusedEntry(stem + dialect.weight, entry, _missing(repr(absent[0])))
    name = re.sub(r"qweight$", "weight", re.sub(r"(_packed|[._]blocks)$", "", entry.name))
    if not beside and entry.code in DTYPES:
        return RefusedEntry(name, entry, f"it is {entry.code}, and " + _missing("its scale tensor"))
    found = f", beside {', '.join(map(repr, sorted(beside)))}" if beside else ""
    reason = (
        f"it is in an unknown dialect ({entry.code}{found}). Start from the unquantized checkpoint."
    )
    return RefusedEntry(name, entry, reason)


def _refuse_stray_scale(
    entry: Entry, entries: Mapping[str, Entry], config: ModelConfig
) -> RefusedEntry | None:
    """Refuse the weight of a scale that nothing claimed: it is absent, or may hold wide codes."""
    found = _SURELY_A_SCALE.fullmatch(entry.name)
    if not found:
        return None
    name = found[1] or found[2]
    if name not in entries:
        return RefusedEntry(name, entry, _missing("the tensor of its elements"))
    if config.word("format") in ("dense", "fakequant"):  # calibrated, but not yet compressed
        return None
    reason = (
        f"it is {entries[name].code} but has {entry.name!r} beside it, so it may hold codes or "
        "values. Start from the unquantized checkpoint."
    )
    return RefusedEntry(name, entries[name], reason)


def _scales_beside(entry: Entry, module: list[Entry]) -> list[Entry]:
    """Return what looks like a weight's scale in a tensor's module."""
    return [
        other
        for other in module
        if other is not entry
        and _LIKE_A_SCALE.search(_leaf(other.name))
        and not other.name.endswith(INPUT_SCALES + CACHE_SCALES)
    ]


def _missing(what: str) -> str:
    return f"{what} is missing. If the checkpoint is sharded, pass its folder."


def _module(name: str) -> str:
    """Return a tensor's module. Some writers hang tensors below the weight: fc.weight.absmax."""
    return re.sub(r"\.weight\..*", ".weight", name).rpartition(".")[0]


def _leaf(name: str) -> str:
    return name.removeprefix(_module(name))
