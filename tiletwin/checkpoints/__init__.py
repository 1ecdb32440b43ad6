"""Read, check and write safetensors checkpoints, one tensor at a time."""

from tiletwin.checkpoints.audit import WeightReport, inspect_checkpoint
from tiletwin.checkpoints.checkpoint import Checkpoint
from tiletwin.checkpoints.container import CheckpointError
from tiletwin.checkpoints.convert import Conversion, TensorReport, quantize_checkpoint

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "Conversion",
    "TensorReport",
    "WeightReport",
    "inspect_checkpoint",
    "quantize_checkpoint",
]
