"""Small random models of each family, and what transformers makes of their quantized folders."""

import json
from unittest import mock

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from tiletwin.checkpoints import Checkpoint
from tiletwin.reference import Quantized

# Each model's config takes those of these that it has.
SIZES = {
    **dict.fromkeys(["hidden_size", "word_embed_proj_dim", "q_lora_rank", "kv_lora_rank"], 128),
    **dict.fromkeys(["intermediate_size", "intermediate_size_mlp", "hidden_dim", "d_ff"], 256),
    **dict.fromkeys(["ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 128),
    **dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size"], 128),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "decoder_attention_heads"], 2),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 2),
    **dict.fromkeys(["num_hidden_layers", "decoder_layers", "num_decoder_layers"], 1),
    **dict.fromkeys(["head_dim", "d_kv", "vocab_size", "max_position_embeddings"], 64),
    **{"num_experts_per_tok": 2, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 0},
    **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
}
TOWER_SIZES = {"depth": 1, "num_heads": 2, "embed_dim": 128, "deepstack_visual_indexes": [0]}
TOWER_SIZES |= {"image_size": 28, "num_position_embeddings": 4, "out_hidden_size": 128}
SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 12, 12]}
PARTICULARS = {
    **{name: {"rope_parameters": SECTIONS} for name in ("qwen2_vl_text", "qwen2_5_vl_text")},
    "qwen3_5_text": {
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 1),
    },
    "modernbert": {"cls_token_id": 1, "sep_token_id": 2},
    "gpt_neo": {"attention_types": [[["global"], 1]]},
    "mamba2": {"num_heads": 4, "n_groups": 1, "state_size": 62, "chunk_size": 8},
    "t5": {"decoder_start_token_id": 0, "feed_forward_proj": "gated-gelu"},
}
TOKENS = torch.tensor([[5, 9, 33, 7, 2]])


def model_class(model_type):
    if model_type in ("t5", "bart"):
        return transformers.AutoModelForSeq2SeqLM
    if "vision_config" in transformers.CONFIG_MAPPING[model_type].sub_configs:
        return transformers.AutoModelForImageTextToText
    if "bert" in model_type:
        return transformers.AutoModelForMaskedLM
    return transformers.AutoModelForCausalLM


def small_settings(default, sizes=SIZES):
    if hasattr(default, "vision_config"):
        parts = {"text_config": sizes, "vision_config": sizes | TOWER_SIZES}
        return {
            key: {"model_type": part.model_type} | small_settings(part, parts[key])
            for key in parts
            if (part := getattr(default, key))
        }
    settings = {
        name: size
        for name, size in sizes.items()
        if hasattr(default, name) and not isinstance(getattr(type(default), name, None), property)
    }
    if default.model_type.startswith("deepseek"):
        settings.pop("head_dim", None)
    return settings | PARTICULARS.get(default.model_type, {})


def save_model(folder, model_type, dtype="bfloat16", auto=None, **settings):
    settings = small_settings(transformers.AutoConfig.for_model(model_type)) | settings
    config = transformers.AutoConfig.for_model(model_type, **settings)
    torch.manual_seed(0)
    (auto or model_class(model_type)).from_config(
        config, dtype=getattr(torch, dtype)
    ).save_pretrained(folder)
    return folder


def save_decoded(folder, wide, narrow):
    """Save a wide model that has the values which we decode from the narrow one."""
    folder.mkdir(exist_ok=True)
    config = json.loads((narrow / "config.json").read_text())
    del config["quantization_config"]
    (folder / "config.json").write_text(json.dumps(config))
    tensors = load_file(wide / "model.safetensors")
    dtype = getattr(torch, config.get("dtype") or config.get("torch_dtype", "float32"))
    for name, weight in Checkpoint(narrow).items():
        if isinstance(weight, Quantized):
            tensors[name] = torch.from_numpy(weight.dequantize()).to(dtype)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def load(folder, auto, **options):
    """Return a model, and the keys that its loader missed or had no use for."""
    torch.manual_seed(0)  # for a new head
    model, info = auto.from_pretrained(folder, output_loading_info=True, **options)
    return model, {kind: sorted(keys) for kind, keys in info.items()}


@torch.no_grad()
def outputs(model):
    for weight in model.parameters():  # a mapped file's alignment can change the order of a sum
        weight.data = weight.data.clone()
    if model.config.is_encoder_decoder:  # generating calls the encoder apart from the model
        result = model.generate(
            TOKENS, max_new_tokens=1, output_logits=True, return_dict_in_generate=True
        )
        return result.logits[0]
    return model(TOKENS, use_cache=False)[0]


def assert_loads_as_decoded(wide, narrow, auto, **options):
    """Check that both models give the same bits, and that no key of ours is lost or lacking."""
    decoded = narrow.with_name(narrow.name + "-decoded")
    expected, expected_keys = load(save_decoded(decoded, wide, narrow), auto)
    model, keys = load(narrow, auto, **options)
    assert keys == expected_keys
    ours, theirs = outputs(expected), outputs(model)
    assert ours.isfinite().all() and torch.equal(ours, theirs)


def assert_fills_the_gpu_modules(narrow, auto):
    """With a GPU, transformers keeps DeepSeek's FP8 narrow. Check that each scale finds a home."""
    with mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
        model, keys = load(narrow, auto)
    assert not any(keys.values())
    assert any(weight.dtype == torch.float8_e4m3fn for weight in model.parameters())
