"""Small checkpoints, written by the safetensors library and not by us."""

import json

import numpy as np
from safetensors import TensorSpec, serialize_file

from tiletwin.reference.base.element_types import BFLOAT16, E4M3


def save(path, tensors, metadata=None):
    arrays = {name: np.array(x, order="C") for name, x in tensors.items()}
    specs = {
        name: TensorSpec(
            dtype=x.dtype.name, shape=x.shape, data_ptr=x.ctypes.data, data_len=x.nbytes
        )
        for name, x in arrays.items()
    }
    serialize_file(specs, path, metadata)
    return path


def save_sharded(folder, tensors):
    """Deal the tensors out to two shards, so that those of one weight are parted."""
    folder.mkdir()
    shard_of = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save(folder / shard, {name: x for name, x in tensors.items() if shard_of[name] == shard})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    return folder


def wide_model():
    shapes = {
        "model.embed_tokens.weight": (8, 160),
        "model.layers.0.norm.weight": (160,),
        "model.layers.0.mlp.gate.weight": (4, 160),
        "model.layers.0.mlp.gate_proj.weight": (130, 160),
        "model.layers.0.mlp.up_proj.weight": (130, 160),
        "model.layers.0.mlp.down_proj.weight": (160, 130),
        "model.layers.0.self_attn.o_proj.weight": (600, 160),
        "lm_head.weight": (8, 160),
    }
    rng = np.random.default_rng(0)
    return {
        name: rng.normal(0, 1 + i, shape).astype(BFLOAT16)
        for i, (name, shape) in enumerate(shapes.items())
    }


# In each dialect, a weight whose every value is 12.
def deepseek(stem="fc."):
    return {
        stem + "weight": np.full((130, 32), 3, E4M3),
        stem + "weight_scale_inv": np.full((2, 1), 4, np.float32),
    }


def gpt_oss(joint="_"):
    return {
        f"fc.weight{joint}blocks": np.full((2, 3, 4, 16), 0x55, np.uint8),
        f"fc.weight{joint}scales": np.full((2, 3, 4), 129, np.uint8),
    }


def modelopt(stem="fc.", tensor_scale=2):
    return {
        stem + "weight": np.full((3, 16), 0x55, np.uint8),
        stem + "weight_scale": np.full((3, 2), 2, E4M3),
        stem + "weight_scale_2": np.float32(tensor_scale),
    }


def compressed_tensors(stem="fc."):
    return {
        stem + "weight_packed": np.full((3, 16), 0x55, np.uint8),
        stem + "weight_scale": np.full((3, 2), 2, E4M3),
        stem + "weight_global_scale": np.float32([0.5]),
    }
