"""A checkpoint of one or many safetensors files, as a mapping that reads on demand."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from tiletwin.checkpoints.container import CheckpointError, Entry, os_errors, read_header, read_json
from tiletwin.checkpoints.matching import group_entries
from tiletwin.checkpoints.model_config import ModelConfig
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.scaling.quantized import Quantized

INDEX_ENDING = ".safetensors.index.json"
# What lies beside a whole model: an adapter for it, or the same weights in another type or naming.
_NOT_A_SHARD = re.compile(r"adapter_model\.|consolidated\.|model\.(fp|bf)\d+\.")


class Checkpoint(Mapping[str, Quantized | Array]):
    """The tensors of a safetensors file, of a shard index, or of a folder that holds either.

    Opening reads only the headers. Each look-up reads one tensor from disk, and keeps nothing. A
    quantized weight comes as a `Quantized`, under the name that it had before it was quantized,
    or as its float32 values if no format of ours has its blocks. Looking up a weight that cannot be
    decoded raises a `CheckpointError`, and the other weights can still be read.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        with os_errors("read", self.path):
            self.index, self.files, promised = _find_files(self.path)
        self.metadata: dict[Path, dict[str, str]] = {}
        stored: dict[str, Entry] = {}
        for file in self.files:
            entries, self.metadata[file] = read_header(file)
            for entry in entries:
                if (first := stored.setdefault(entry.name, entry)) is not entry:
                    raise CheckpointError(
                        f"{entry.name!r} is in both {first.path} and {file}. "
                        "Pass one file, or the index of the shards that belong together."
                    )
        if absent := sorted(promised - stored.keys()):
            raise CheckpointError(
                f"{self.index} lists {absent[0]!r}, which is missing from its shards. "
                "Download the checkpoint again."
            )
        self.config = ModelConfig.beside(self.index or self.path, self.metadata.values())
        grouped = group_entries(stored, self.config)
        self.entries = {name: grouped[name] for name in sorted(grouped, key=_natural_order)}

    def __getitem__(self, name: str) -> Quantized | Array:
        return self.entries[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self.entries  # Mapping's own would read the tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return f"<Checkpoint of {len(self)} tensors at {self.path}>"


def _find_files(path: Path) -> tuple[Path | None, list[Path], set[str]]:
    """Return the index if there is one, the shards, and the names that the index promises."""
    if path.is_dir():
        visible = sorted(file for file in path.iterdir() if not file.name.startswith("."))
        indexes = [file for file in visible if file.name.endswith(INDEX_ENDING)]
        files = [file for file in visible if file.suffix == ".safetensors"]
        if path / "model.safetensors" in files:
            files = [file for file in files if not _NOT_A_SHARD.match(file.name)]
        if len(indexes) > 1:
            raise CheckpointError(f"{path} has {len(indexes)} shard indexes. Pass one of them.")
        if not indexes and not files:
            raise CheckpointError(
                f"{path} holds no .safetensors file. Pass the model's folder, and convert any "
                ".bin or .pt weights first: they may hold pickles, and are never loaded."
            )
        return _read_index(indexes[0]) if indexes else (None, files, set())
    return _read_index(path) if path.suffix == ".json" else (None, [path], set())


def _read_index(index: Path) -> tuple[Path, list[Path], set[str]]:
    shard_of = read_json(index).get("weight_map")
    if not isinstance(shard_of, dict) or not shard_of:
        raise CheckpointError(f"{index} has no weight_map. Pass a *{INDEX_ENDING}, or its folder.")
    for shard in shard_of.values():
        if not isinstance(shard, str) or not shard.isprintable() or Path(shard).name != shard:
            raise CheckpointError(
                f"{index} names the shard {shard!r}, but a shard must be a file beside its index."
            )
    return index, [index.parent / shard for shard in sorted(set(shard_of.values()))], set(shard_of)


def _natural_order(name: str) -> str:
    """Put layer 2 before layer 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)
