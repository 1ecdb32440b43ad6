"""What Blackwell adds to the machine: tensor memory, tcgen05, and cluster launch control.

Read `tensor_memory` first, then `stream`. Importing the package registers the instructions.
None of this has been compared with a Blackwell GPU: `docs/blackwell.md` gives the evidence.
"""

from tiletwin.simulator.instructions.blackwell import (
    allocation,
    launch_control,
    mma,
    ordering,
    stream,
    transfers,
)

__all__ = ["allocation", "launch_control", "mma", "ordering", "stream", "transfers"]
