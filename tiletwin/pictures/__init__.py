"""Pictures of bits, layouts, plans, runs and speeds.

Each function returns a `Picture`: a matplotlib figure that shows itself in Jupyter, and that
`savefig` writes to a file. None uses pyplot, so none opens a window or keeps a figure alive.
"""

from tiletwin.pictures.canvas import Picture
from tiletwin.pictures.cycles import cycles
from tiletwin.pictures.floats import float_bits, mismatch, tensor_core_step
from tiletwin.pictures.memory import memory_map
from tiletwin.pictures.orders import loop_order, packed_b, tile_order
from tiletwin.pictures.pipelines import schedule, timeline
from tiletwin.pictures.scales import quantization_error, scale_atom, scale_blocks
from tiletwin.pictures.speed import bars, roofline
from tiletwin.pictures.tiles import banks, fragment

__all__ = [
    "Picture",
    "banks",
    "bars",
    "cycles",
    "float_bits",
    "fragment",
    "loop_order",
    "memory_map",
    "mismatch",
    "packed_b",
    "quantization_error",
    "roofline",
    "scale_atom",
    "scale_blocks",
    "schedule",
    "tensor_core_step",
    "tile_order",
    "timeline",
]
