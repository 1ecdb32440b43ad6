"""What a model's config.json, and the metadata of its files, say about its weights."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tiletwin.checkpoints.container import parse_json, read_json


@dataclass(frozen=True)
class ModelConfig:
    """A model's settings. They come from a stranger's file, so any field may have any type."""

    model: dict[str, Any]  # all of config.json, or nothing
    quantization: dict[str, Any]
    comfyui_layers: dict[str, Any]  # ComfyUI's description of each quantized module

    @classmethod
    def beside(cls, path: Path, metadata: Iterable[Mapping[str, str]]) -> "ModelConfig":
        """Read the settings in a folder, or beside a file that is named as a model's part."""
        folder = path if path.is_dir() else path.parent
        is_of_model = path.is_dir() or "model" in path.name or path.suffix == ".json"

        def read(name: str) -> dict[str, Any]:
            return read_json(folder / name) if is_of_model and (folder / name).is_file() else {}

        model = read("config.json")
        quantization = (
            _table(model.get("quantization_config"))
            or _table(_table(model.get("text_config")).get("quantization_config"))
            or read("quantize_config.json")  # AutoGPTQ's
            or read("quant_config.json")  # AutoAWQ's
        )
        layers: dict[str, Any] = {}
        for fields in metadata:
            if text := fields.get("_quantization_metadata"):
                layers |= _table(parse_json(text, f"the metadata of {path}").get("layers"))
        return cls(model, quantization, layers)

    def word(self, *keys: str) -> str:
        """Return the first of these quantization settings that is given, in lower case."""
        values = (self.quantization.get(key) for key in keys)
        return next((str(value).lower() for value in values if value is not None), "")

    @cached_property
    def schemes(self) -> list[dict[str, Any]]:
        """The weights' settings in each of compressed-tensors' groups of modules."""
        groups = _table(self.quantization.get("config_groups")).values()
        return [scheme for group in groups if (scheme := _table(_table(group).get("weights")))]

    @cached_property
    def blocks(self) -> list[tuple[int, int]]:
        """The rows and columns of each block that is said to share a scale."""
        sizes = [self.quantization.get("weight_block_size")]
        sizes += [scheme.get("block_structure") for scheme in self.schemes]
        return [
            (size[0], size[1])
            for size in sizes
            if isinstance(size, list) and len(size) == 2 and all(map(_is_count, size))
        ]

    @cached_property
    def groups(self) -> list[tuple[int, int]]:
        """The same for groups, which are one row high."""
        tables = [self.quantization, *self.schemes]
        sizes = (table.get(key) for table in tables for key in ("group_size", "q_group_size"))
        return [(1, size) for size in sizes if isinstance(size, int) and size > 0]

    @property
    def int4_order(self) -> str:
        """What the config calls the packing of tensors that have GPTQ's or AWQ's names."""
        if self.word("is_marlin_format") == "true":
            return "marlin"
        if (method := self.word("quant_method")) not in ("", "gptq", "awq"):
            return self.word("packing_format") or method  # other methods borrow those names
        order = self.word("checkpoint_format", "format", "version")
        return "" if order[:1].isdigit() else order  # a library's version says nothing

    @property
    def is_mixed(self) -> bool:
        """Whether layers are quantized in more ways than one on purpose."""
        return len(self.schemes) > 1 or self.word("quant_algo") == "mixed_precision"


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value > 0
