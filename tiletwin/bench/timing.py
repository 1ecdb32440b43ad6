"""Time GPU calls against each other.

An H100 under load throttles, and cuBLAS drifts by over 10% from one run to the next. So a figure is
always a ratio to a peer timed in the same rounds.
"""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

from tiletwin.hw.errors import UnavailableError

FLUSH_BYTES = 256 << 20  # several times any L2
PAUSE_SECONDS = 0.01


def require_torch() -> Any:
    """Import the torch that supplies the peers, the events and the arrays."""
    try:
        import torch
    except ImportError:
        raise UnavailableError(
            "timing on the GPU needs torch. In the checkout, run `pip install '.[peers]'`."
        ) from None
    if not torch.cuda.is_available():
        raise UnavailableError("timing on the GPU needs one, and a CUDA build of torch.")
    return torch


def time_on_gpu(calls: Mapping[str, Callable[[], object]], rounds: int = 30) -> dict[str, float]:
    """Return each call's median time in seconds, with everything that it launches.

    Every round runs all the calls, each on a cold L2, and every other round reverses their order.
    """
    torch = require_torch()
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    for call in calls.values():
        call()  # compiles
    events: dict[str, list[Any]] = {name: [] for name in calls}
    for index in range(rounds + 2):
        for name in reversed(list(calls)) if index % 2 else calls:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            flush.zero_()  # also keeps the GPU busy while the host queues the call
            start.record()
            calls[name]()
            end.record()
            events[name].append((start, end))
    torch.cuda.synchronize()
    return {
        name: statistics.median(start.elapsed_time(end) for start, end in pairs[2:]) / 1e3
        for name, pairs in events.items()
    }


def kernel_seconds(calls: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Return the median time of each call's own kernels, as CUPTI reports it.

    This is what `simulator.profile` predicts. Each call finds a cold L2, and follows a pause, so
    that no earlier work has made the GPU throttle.
    """
    torch = require_torch()
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    for call in calls.values():
        call()  # compiles
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for call in [*calls.values()] * rounds:
            flush.zero_()
            torch.cuda.synchronize()
            time.sleep(PAUSE_SECONDS)
            call()
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() if event.device_type.name == "CUDA"]
    kernels.sort(key=lambda event: event.time_range.start)
    totals: list[float] = []
    for kernel in kernels:
        if kernel.name == kernels[0].name:  # a flush, which starts the next call
            totals.append(0.0)
        else:
            totals[-1] += kernel.device_time / 1e6
    return {name: statistics.median(totals[i :: len(calls)]) for i, name in enumerate(calls)}
