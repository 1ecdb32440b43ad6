"""The kinds of model whose quantized folders are tested to load, by config.json's `model_type`.

A tensor's name does not say whether its module is a `torch.nn.Linear`, which is all that loaders
convert, nor whether the model reaches into that module for its weight. So each family is listed,
and the tests load a small model of every type with transformers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tiletwin.checkpoints.container import CheckpointError
from tiletwin.checkpoints.model_config import ModelConfig
from tiletwin.checkpoints.target import Storage


@dataclass(frozen=True, kw_only=True)
class ModelFamily:
    """Models whose modules have the same names. Lists of names are separated by spaces."""

    types: str
    linears: str  # the last word of each linear module in a numbered layer
    prefix: str = "model"  # what a model with a head puts before the names of its body
    heads: str = "lm_head score"  # linear modules that a file may lack, as they are tied or new
    renames: tuple[tuple[str, str], ...] = ()  # a part of a name in the file, and in the model
    towers: str = ""  # the modules that read images, which stay wide
    stacks_experts: bool = False  # the loader decodes a layer's experts itself, into one tensor
    cannot_load: Mapping[Storage, str] = field(default_factory=dict)  # and why not

    def is_linear(self, module: str) -> bool:
        words = module.split(".")
        is_in_layer = any(map(str.isdigit, words)) and set(words).isdisjoint(self.towers.split())
        return is_in_layer and words[-1] in self.linears.split()

    def aliases(self, module: str) -> set[str]:
        """Return the names that a loader may know a module by, with a head and without."""
        names = {module, *(module.replace(old, new) for old, new in self.renames)}
        bare = {name.removeprefix(self.prefix + ".") for name in names}
        if module in ("lm_head", "score"):
            return names
        return names | bare | {f"{self.prefix}.{name}" for name in bare}


_LIKE_LLAMA = (
    "llama mistral ministral qwen2 qwen3 gemma gemma2 gemma3_text phi3 olmo olmo2 olmo3 "
    "granite cohere cohere2 stablelm smollm3 glm glm4 exaone4 helium nemotron arcee seed_oss "
    "apertus ernie4_5 ministral3 hunyuan_v1_dense vaultgemma"
)
_ATTENTION = "q_proj k_proj v_proj o_proj "
_LLAMA = _ATTENTION + "gate_proj up_proj down_proj "
_DELTA_NET = "in_proj_qkv in_proj_z out_proj"
_OPT = "q_proj k_proj v_proj out_proj fc1 fc2"
_FUSED_QKV = "query_key_value dense dense_h_to_4h dense_4h_to_h"
_READS_WEIGHT = "the model's code reads each linear module's weight, which packing removes"
_SKIPS_DECODING = "generating calls the encoder before the loader has decoded its weights"
_ENCODER_DECODER: dict[Storage, str] = {"packed": _READS_WEIGHT, "bytes": _SKIPS_DECODING}
_REBUILDS_EXPERTS = "the loader looks for each expert under a name of its own"

FAMILIES = [
    ModelFamily(types=_LIKE_LLAMA, linears=_LLAMA + "qkv_proj gate_up_proj"),
    ModelFamily(
        types="gemma3 mistral3 llava",
        linears=_LLAMA,
        towers="vision_tower",
        renames=(("language_model.model", "language_model"), (".vision_model", "")),
    ),
    ModelFamily(
        types="qwen2_5_vl qwen2_vl qwen3_vl",
        linears=_LLAMA,
        towers="visual",
        renames=(("model.layers", "language_model.layers"),),
    ),
    ModelFamily(types="qwen3_5 qwen3_5_text", linears=_LLAMA + _DELTA_NET, towers="visual mtp"),
    ModelFamily(types="lfm2", linears="q_proj k_proj v_proj in_proj out_proj w1 w2 w3"),
    ModelFamily(types="phi starcoder2", linears=_ATTENTION + "dense fc1 fc2 c_fc c_proj"),
    ModelFamily(types="opt", linears=_OPT),
    ModelFamily(types="bart", linears=_OPT, cannot_load=_ENCODER_DECODER),
    ModelFamily(
        types="gpt_neox", linears=_FUSED_QKV, prefix="gpt_neox", heads="lm_head embed_out score"
    ),
    ModelFamily(types="bloom", linears=_FUSED_QKV, prefix="transformer"),
    ModelFamily(
        types="falcon",
        linears=_FUSED_QKV,
        prefix="transformer",
        cannot_load={"packed": _READS_WEIGHT, "deepseek": "the loader skips its FalconLinear"},
    ),
    ModelFamily(
        types="gptj gpt_neo mpt",
        linears="q_proj k_proj v_proj out_proj fc_in fc_out c_fc c_proj Wqkv up_proj down_proj",
        prefix="transformer",
    ),
    ModelFamily(
        types="gpt_bigcode",
        linears="c_attn c_fc c_proj",
        prefix="transformer",
        cannot_load={"packed": _READS_WEIGHT},
    ),
    ModelFamily(
        types="qwen2_moe qwen3_moe olmoe glm4_moe deepseek_v2 deepseek_v3",
        linears=_LLAMA + "q_a_proj q_b_proj kv_a_proj_with_mqa kv_b_proj",
        stacks_experts=True,
    ),
    ModelFamily(
        types="mixtral phimoe",
        linears=_ATTENTION + "w1 w2 w3",
        renames=(("block_sparse_moe", "mlp"), ("block_sparse_moe.gate", "mlp.router")),
        stacks_experts=True,
    ),
    ModelFamily(
        types="granitemoe gpt_oss", linears=_ATTENTION, renames=(("input_linear", "experts"),)
    ),
    ModelFamily(
        types="llama4_text",
        linears=_LLAMA,
        cannot_load={"packed": _REBUILDS_EXPERTS, "bytes": _REBUILDS_EXPERTS},
    ),
    # Mamba's GPU kernels take the weights of its other projections, and would not scale them.
    ModelFamily(types="mamba mamba2", linears="in_proj", prefix="backbone"),
    # T5 converts its activations to the type of wo's weight.
    ModelFamily(
        types="t5",
        linears="q k v o wi wi_0 wi_1",
        prefix="transformer",
        cannot_load=_ENCODER_DECODER,
    ),
    ModelFamily(
        types="bert",
        linears="query key value dense",
        prefix="bert",
        heads="cls.predictions.decoder pooler.dense classifier",
    ),
    ModelFamily(
        types="roberta xlm-roberta",
        linears="query key value dense",
        prefix="roberta",
        heads="lm_head.decoder pooler.dense classifier.dense classifier.out_proj",
    ),
    ModelFamily(
        types="modernbert",
        linears="Wqkv Wo Wi",
        heads="decoder head.dense classifier",
        cannot_load={"packed": _READS_WEIGHT},
    ),
    ModelFamily(
        types="distilbert",
        linears="q_lin k_lin v_lin out_lin lin1 lin2",
        prefix="distilbert",
        heads="vocab_projector pre_classifier classifier",
    ),
]
FAMILY_OF = {model_type: family for family in FAMILIES for model_type in family.types.split()}

STORED_K_BY_N = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")


def find_family(config: ModelConfig, for_loader: bool) -> ModelFamily | None:
    """Return a model's family. Without one, weights can be chosen only by their names."""
    model_type = str(config.model.get("model_type") or "")
    if model_type in STORED_K_BY_N:
        raise CheckpointError(
            f"a {model_type} model stores its matrices as [K, N] in Conv1D modules, and loaders "
            "quantize only Linear ones. It has nothing that tiletwin can quantize."
        )
    if for_loader and model_type and model_type not in FAMILY_OF:
        raise CheckpointError(
            f"model_type is {model_type!r}, and tiletwin has not been tested to write a folder "
            "of that type which loads. To quantize its matrices by their names, for your own "
            "loader, name an output that ends in .safetensors."
        )
    text = config.model.get("text_config")
    text_type = text.get("model_type", "llama") if isinstance(text, dict) else "llama"
    # These two wrap a language model of any type.
    if for_loader and model_type in ("llava", "mistral3") and text_type not in _LIKE_LLAMA.split():
        raise CheckpointError(
            f"the language model of this {model_type} is a {text_type!r}, which tiletwin has not "
            "been tested to write. For your own loader, name an output that ends in .safetensors."
        )
    return FAMILY_OF.get(model_type)
