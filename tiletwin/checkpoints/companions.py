"""The files of a model's folder that are not its weights: the index, the config and the rest."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tiletwin.checkpoints.checkpoint import INDEX_ENDING, Checkpoint
from tiletwin.checkpoints.container import CheckpointError, Spec, os_errors
from tiletwin.checkpoints.destination import STAGE_PREFIX

# A loader that found one of these wide copies would take it for the quantized weights.
_OTHER_WEIGHTS = re.compile(
    r"(pytorch_model|tf_model|flax_model|consolidated|model)"
    r"(\.(fp|bf)\d+)?(\.\d+|-\d+-of-\d+)?"
    r"\.(bin|h5|msgpack|pth|safetensors)(\.index\.json)?"
)
_RECORDS = (".git", ".cache")  # they describe the source's files, and hold copies of them


class Companions:
    """The other files of a model's folder. They are listed before any work is done."""

    def __init__(self, source: Checkpoint, out: Path) -> None:
        self._source, self._out = source, out.resolve()
        self._home = source.index.parent if source.index else source.path
        self.left_out: list[str] = []
        with os_errors("read", self._home):
            self._paths = list(self._walk(self._home)) if self._home.is_dir() else []

    def write(
        self, folder: Path, shards: Mapping[Path, Mapping[str, Spec]], settings: dict[str, Any]
    ) -> None:
        """Copy them, list the shards, and add `settings` to the config."""
        for path in self._paths:
            copy = folder / path.relative_to(self._home)
            if path.is_dir():
                copy.mkdir()
            elif path == self._home / "config.json":
                _write_json(copy, self._source.config.model | settings)
            else:
                shutil.copyfile(path, copy)
        index = self._source.index
        if index or len(shards) > 1:
            size = sum(spec.nbytes for specs in shards.values() for spec in specs.values())
            shard_of = {name: shard.name for shard, specs in shards.items() for name in specs}
            contents = {"metadata": {"total_size": size}, "weight_map": shard_of}
            _write_json(folder / (index.name if index else "model" + INDEX_ENDING), contents)

    def _walk(self, folder: Path) -> Iterator[Path]:
        """Yield each folder before what it holds. Links are followed, as a hub's cache needs."""
        for path in sorted(folder.iterdir()):
            is_ours = path.name.startswith(STAGE_PREFIX) or path.resolve() == self._out
            if is_ours or path in (self._source.index, *self._source.files):
                continue
            is_other_weights = folder == self._home and _OTHER_WEIGHTS.fullmatch(path.name)
            if is_other_weights or path.name in _RECORDS:
                self.left_out.append(str(path.relative_to(self._home)))
            elif path.is_file():
                yield path
            elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
                yield path
                yield from self._walk(path)
            else:
                raise CheckpointError(
                    f"{path} cannot be copied: it is a broken or circular link, or a special "
                    "file. Remove it, or download the model again."
                )


def _write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
