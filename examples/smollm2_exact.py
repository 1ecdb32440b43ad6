"""Run SmolLM2-135M-Instruct with an H100's bits in every linear layer, on a laptop or a GPU.

    python examples/smollm2_exact.py            # needs torch and transformers; downloads 270 MB
    python examples/smollm2_exact.py FOLDER     # or a local copy, or another small language model

The layers between the matmuls stay torch's, and round differently on different machines. So each
linear layer is checked by itself, on the very input that it got in the model.
"""

import argparse
import hashlib
import sys

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tiletwin.torch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The capital of France is"
linear = torch.nn.functional.linear


def record_layers(model, tokens):
    """Run the model, and return its logits and each linear layer with its input and output."""
    records = []
    hooks = [
        layer.register_forward_hook(lambda layer, x, y: records.append((layer, x[0][0], y[0])))
        for layer in model.modules()
        if isinstance(layer, torch.nn.Linear)
    ]
    logits = model(tokens).logits
    for hook in hooks:
        hook.remove()
    return logits, records


def ignores_the_batch(layer, x, y):
    """Whether the last token alone gets the bits that it got among the others."""
    return torch.equal(layer(x[-1:]), y[-1:])


def is_equal_on_the_cpu(layer, x, y):
    bias = None if layer.bias is None else layer.bias.cpu()
    return torch.equal(linear(x.cpu(), layer.weight.cpu(), bias), y.cpu())


def digest(layers):
    """Hash every layer's output for a seeded input, to compare with another machine's."""
    rng, summary = np.random.default_rng(0), hashlib.sha256()
    for layer in layers:
        x = torch.from_numpy(rng.standard_normal((4, layer.in_features), np.float32))
        summary.update(layer(x.to(layer.weight)).float().cpu().numpy().tobytes())
    return summary.hexdigest()[:16]


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default=MODEL)
    name = parser.parse_args().model
    has_hopper = torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
    device = "cuda" if has_hopper else "cpu"
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        # Eager attention is written as matmuls, which `exact` takes. Fused attention is not.
        model = AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.bfloat16, attn_implementation="eager", use_safetensors=True
        ).to(device)
    except OSError as error:
        sys.exit(f"Cannot load {name} ({type(error).__name__}). Pass a model's folder.")
    tokens = tokenizer(PROMPT, return_tensors="pt").input_ids.to(device)

    with tiletwin.torch.exact(gpu="h100"):
        logits, records = record_layers(model, tokens)
        checks = {"alone as in a batch": ignores_the_batch}
        if has_hopper:
            checks[f"on the CPU as on the {torch.cuda.get_device_name()}"] = is_equal_on_the_cpu
        counts = {what: sum(check(*record) for record in records) for what, check in checks.items()}
        summary = digest(layer for layer, _, _ in records)

    print(f"{PROMPT}{tokenizer.decode(logits[0, -1].argmax())}")
    for what, count in counts.items():
        print(f"{count} of {len(records)} linear layers give the same bits {what}.")
    print(f"Their digest is {summary}, computed on {device}. It should be the same on any machine.")
    return 0 if set(counts.values()) == {len(records)} else 1


if __name__ == "__main__":
    sys.exit(main())
