"""Every family of instructions. Importing a module enters its handlers in the decoder's table."""

from tiletwin.simulator.instructions import (  # noqa: F401
    addresses,
    atomics,
    barriers,
    blackwell,
    builtins,
    bulk_copies,
    bulk_zeros,
    control,
    cp_async,
    fences,
    lanewise,
    loads,
    mbarriers,
    mma_sync,
    reductions,
    remote_stores,
    tensor_map_edits,
    warp_level,
    wgmma,
    wmma,
)
