"""Choose the tensors to quantize, and say why each of the others stays wide."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from tiletwin.checkpoints.checkpoint import Checkpoint
from tiletwin.checkpoints.container import CheckpointError, Entry
from tiletwin.checkpoints.families import ModelFamily, find_family
from tiletwin.checkpoints.fusion import fused_groups
from tiletwin.checkpoints.target import Storage, Target
from tiletwin.checkpoints.weights import RefusedEntry
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.scaling.request import INPUT_TYPES

# Engines expect these matrices to stay wide.
_ROLES = {
    "embedding": re.compile(r"(embed\w*|\bwte|\bwpe|^shared|relative_attention_bias)\.weight$"),
    "output head": re.compile(r"(\blm_head|^head|^output)\.weight$"),
    "router": re.compile(r"\b(gate|router|router\.layer|shared_expert_gate)\.weight$"),
}
_STACKED_EXPERTS = re.compile(r"expert|moe")
_EXPERT = re.compile(r"(.*\bexperts)\.")
_ADVICE: dict[Storage, str] = {"bytes": "fp8_row", "deepseek": "fp8_128x128 in deepseek's dialect"}
_NOT_LINEAR = "not a linear weight"


class Selection:
    """A checkpoint's tensors, and the reason for keeping each one that is not to be quantized."""

    def __init__(
        self,
        source: Checkpoint,
        target: Target,
        keep: Sequence[str],
        fuse: Sequence[str],
        is_folder: bool,
    ) -> None:
        self.target, self.is_folder = target, is_folder
        self.entries = dict(_plain_entries(source))
        self.family = find_family(source.config, is_folder)
        self.for_loader = is_folder and self.family is not None
        self.fused = fused_groups(self.entries, fuse)
        self.kept = {name: why for name, e in self.entries.items() if (why := self._why_kept(e))}
        self._keep_matches([keep] if isinstance(keep, str) else keep)
        self._keep_together(self.fused, "fused with a kept weight")
        if self.family and self.for_loader:
            self._keep_together(self._experts().values(), "stacked with a kept expert")
            self._check_loader(self.family, source.config.model["model_type"])
        if len(self.kept) == len(self.entries):
            self._refuse_to_do_nothing(source)

    def kept_modules(self) -> list[str]:
        """Name the modules that stay wide, in every way that a loader may know them."""
        matrices = (name for name in self.kept if len(self.entries[name].shape) > 1)
        modules = {name.removesuffix(".weight") for name in matrices}
        modules |= {stack for stack, names in self._experts().items() if names[0] in self.kept}
        if self.family is None:
            return sorted({"lm_head", *modules})
        modules |= set(self.family.heads.split())
        return sorted({alias for module in modules for alias in self.family.aliases(module)})

    def why_untried(self) -> str | None:
        """Say why no test shows that a loader takes such output, if none does."""
        if not self.is_folder:
            return "a lone file has no config to tell a loader which weights are quantized"
        if not self.for_loader:
            return "there is no config.json with a model_type, so weights were chosen by name"
        if self.target.dialect.name == "modelopt":
            return "the modelopt dialect is for vLLM and TensorRT-LLM, which the tests do not run"
        return None

    def _why_kept(self, entry: Entry) -> str | None:
        name, shape = entry.name, entry.shape
        if len(shape) == 3 and _STACKED_EXPERTS.search(name):
            return "stacked experts, which tiletwin does not write"
        if len(shape) != 2 or 0 in shape or name.rpartition(".")[2] != "weight":
            return _NOT_LINEAR
        if entry.dtype not in INPUT_TYPES:
            return entry.dtype.name
        if role := next((role for role, names in _ROLES.items() if names.search(name)), None):
            return role
        if self.family and not self.family.is_linear(name.removesuffix(".weight")):
            return "not among the layers that are tested to load"
        is_stacked = self.family and self.family.stacks_experts and _EXPERT.match(name)
        fault = self.target.expert_fault if is_stacked and self.for_loader else None
        return fault or self.target.why_not(shape, self.for_loader)

    def _keep_matches(self, patterns: Sequence[str]) -> None:
        for pattern in patterns:
            matches = [name for name in self.entries if fnmatchcase(name, pattern)]
            if not matches:
                raise InvalidValueError(
                    f"the pattern {pattern!r} to keep matches no tensor. "
                    "It must match a whole name, as '*.down_proj.*' does."
                )
            self.kept |= dict.fromkeys(matches, "asked for")

    def _keep_together(self, groups: Iterable[list[str]], why: str) -> None:
        for group in groups:
            if any(name in self.kept for name in group):
                self.kept |= {name: why for name in group if name not in self.kept}

    def _experts(self) -> dict[str, list[str]]:
        """Group each layer's experts, which a loader stacks into one module."""
        stacks: dict[str, list[str]] = defaultdict(list)
        for name, entry in self.entries.items():
            if len(entry.shape) > 1 and (found := _EXPERT.match(name)):
                stacks[found[1]].append(name)
        return stacks

    def _check_loader(self, family: ModelFamily, model_type: str) -> None:
        """Refuse what keeping tensors wide cannot mend."""
        if why := family.cannot_load.get(self.target.storage):
            usable = [advice for kind, advice in _ADVICE.items() if kind not in family.cannot_load]
            raise CheckpointError(
                f"transformers cannot load a {model_type} model in {self.target}: {why}. "
                f"Use {' or '.join(usable)}."
            )
        kept = [name for names in self._experts().values() for name in names if name in self.kept]
        if kept and family.stacks_experts and self.target.storage == "packed":
            raise CheckpointError(
                f"{kept[0]!r} would stay wide ({self.kept[kept[0]]}), but transformers cannot "
                f"load a {model_type} model in {self.target} with wide experts. Use fp8_row, or "
                "quantize every expert in mxfp4 or symmetric int4."
            )

    def _refuse_to_do_nothing(self, source: Checkpoint) -> None:
        reasons = Counter(why for why in self.kept.values() if why != _NOT_LINEAR)
        listed = "; ".join(f"{count} kept: {why}" for why, count in reasons.most_common())
        is_ragged = self.target.dialect.name == "deepseek" and "128" in listed
        fix = " The compressed_tensors dialect takes partial blocks." if is_ragged else ""
        raise CheckpointError(
            f"{source.path} has nothing to quantize as {self.target} "
            f"({listed or 'no float matrix is named *.weight'}).{fix}"
        )


def _plain_entries(source: Checkpoint) -> Iterator[tuple[str, Entry]]:
    for name, entry in source.entries.items():
        if isinstance(entry, RefusedEntry):
            entry.read()
        if not isinstance(entry, Entry):
            raise CheckpointError(
                f"{name!r} is already {entry.read_scaling().format or 'quantized'}, and "
                "quantizing twice adds up the errors. Start from the unquantized checkpoint."
            )
        yield name, entry
