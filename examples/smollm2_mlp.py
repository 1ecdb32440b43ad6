"""Run a real layer, a SwiGLU MLP of SmolLM2-135M-Instruct, in bfloat16, FP8, MXFP4 and NVFP4.

    python examples/smollm2_mlp.py                       # downloads 270 MB with huggingface_hub
    python examples/smollm2_mlp.py model.safetensors     # or any checkpoint with Llama's names

It prints each format's error. With a GPU it also runs the kernels, and compares their bits with the
reference's.
"""

import argparse
import sys

import ml_dtypes
import numpy as np

from tiletwin import hw, reference
from tiletwin.checkpoints import Checkpoint

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The formats of the activations and of the weights. None leaves them in bfloat16.
SCHEMES = {
    "bfloat16": (None, None),
    "FP8": ("fp8_1x128", "fp8_128x128"),
    "MXFP4 weights": (None, "mxfp4"),
    "NVFP4 weights": (None, "nvfp4"),
    "MXFP4": ("mxfp4", "mxfp4"),
    "NVFP4": ("nvfp4", "nvfp4"),
}


def mlp(side, x, gate_up, down, scheme, **where):
    """down(silu(gate(x)) * up(x)). The same lines run on `reference` and on `hw`."""
    activations, weights = scheme

    def narrowed(values, format):
        return side.quantize(values, format) if format else values

    hidden = side.swiglu(
        narrowed(x, activations), narrowed(gate_up, weights), order="gate_up", **where
    )
    return side.matmul(
        narrowed(hidden, activations), narrowed(down, weights), transpose_b=True, **where
    )


def exact_mlp(x, gate_up, down):
    """The same layer in float64, which stands for the truth."""
    gate, up = np.split(x.astype(float) @ gate_up.astype(float).T, 2, axis=1)
    return (gate / (1 + np.exp(-gate)) * up) @ down.astype(float).T


def load_layer(path, layer, tokens):
    """Return an input, the stacked gate and up weights, and the down weights."""
    checkpoint = Checkpoint(path)

    def read(module):
        name = f"model.layers.{layer}.{module}.weight"
        if not isinstance(weight := checkpoint.get(name), np.ndarray):
            sys.exit(f"{path} has no unquantized {name}. Check the file and --layer.")
        return weight.astype(ml_dtypes.bfloat16)

    # The layer's input has unit RMS, times the norm's gain. We draw the first part at random.
    gain = read("post_attention_layernorm")
    x = np.random.default_rng(0).normal(size=(tokens, len(gain))) * gain.astype(float)
    # Stacking before quantizing gives gate and up one NVFP4 tensor scale, as a fused kernel needs.
    gate_up = np.vstack([read("mlp.gate_proj"), read("mlp.up_proj")])
    return x.astype(ml_dtypes.bfloat16), gate_up, read("mlp.down_proj")


def download():
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        sys.exit("Run `pip install huggingface_hub`, or pass a local checkpoint.")
    try:
        return hf_hub_download(MODEL, "model.safetensors")
    except OSError as error:
        sys.exit(f"Cannot download {MODEL} ({type(error).__name__}). Pass a local checkpoint.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", nargs="?", help=f"a local copy of {MODEL}")
    parser.add_argument("--layer", type=int, default=15)
    options = parser.parse_args()
    layer = load_layer(options.checkpoint or download(), options.layer, tokens=32)
    try:
        gpu = hw.current_gpu()
    except hw.UnavailableError:
        gpu = None

    exact = exact_mlp(*layer)
    all_equal = True
    print(f"{'format':14} {'error':>7}  bits on the {gpu.name if gpu else 'GPU'}")
    for name, scheme in SCHEMES.items():
        expected = mlp(reference, *layer, scheme, gpu=gpu or "h100")
        error = np.linalg.norm(expected.astype(float) - exact) / np.linalg.norm(exact)
        verdict = "not run: there is no GPU"
        if gpu:
            is_equal = mlp(hw, *layer, scheme).tobytes() == expected.tobytes()
            verdict = "equal to the reference's" if is_equal else "DIFFERENT from the reference's"
            all_equal &= is_equal
        print(f"{name:14} {error:7.2%}  {verdict}")
    return 0 if all_equal else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except reference.TiletwinError as error:
        sys.exit(str(error))
