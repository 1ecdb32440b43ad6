"""A GPU's rates and latencies: one JSON table for each, in `gpus/`.

`tiletwin bench calibrate` measures a table. A GPU with none of its own starts from the H100's
latencies, with the published figures of `gpus/published.json` in place of its rates.
"""

import json
import math
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu

TABLES = Path(__file__).parent / "gpus"
VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """Times are in SM cycles unless their names say otherwise."""

    card: str
    calibrated: bool = True
    clock_hz: float
    tensor_clock_hz: float  # the clock falls to this once the tensor cores are used at all
    throttled_clock_hz: float  # and to this when they are kept busy on random data
    launch_seconds: float  # of a kernel that does nothing
    cta_cycles: float  # between the starts of two CTAs on one SM
    rates: dict[str, float]  # for each kind of instruction: how long it occupies its unit
    latencies: dict[str, float]  # and how long its result takes
    tensor_flops: float  # for each SM and cycle, on 16-bit types
    l1_bytes: int  # with shared memory, which is carved out of it
    l2_bytes: int
    l2_bytes_per_second: float
    dram_bytes_per_second: float
    request_seconds: float  # of all of L2, for a request of one sector
    partial_write_seconds: float  # and for a write that does not fill its sector
    atomic_seconds: float  # between two atomics on one address


def read_table(path: str | os.PathLike[str]) -> Hardware:
    """Read what `tiletwin bench calibrate` printed."""
    try:
        table = json.loads(Path(path).read_bytes())
        if table.pop("version") != VERSION:
            raise ValueError(f"its version is not {VERSION}")
        hardware = Hardware(**table)
        _check_figures(table, json.loads((TABLES / "h100.json").read_bytes()))
        return hardware
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InvalidValueError(
            f"cannot read the calibration {path}: {error}. Run `tiletwin bench calibrate`."
        ) from None


def _check_figures(table: dict[str, Any], model: dict[str, Any]) -> None:
    """Every number of a `model` table must be there, and be one that can be divided by."""
    for name, example in model.items():
        value = table.get(name)
        is_figure = name != "version" and type(example) in (int, float)
        if isinstance(example, dict):
            _check_figures(table[name], example)
        elif is_figure and not (isinstance(value, int | float) and 0 < value < math.inf):
            raise ValueError(f"its {name} is {value!r}, but must be a positive number")


@cache
def hardware_of(gpu: Gpu) -> Hardware:
    if (own := TABLES / f"{gpu.name}.json").exists():
        return read_table(own)
    published = json.loads((TABLES / "published.json").read_bytes())
    cards = published["cards"]
    # A card that is not listed stands in for one of its architecture, or of the one before.
    capability = max(x["capability"] for x in cards.values() if x["capability"] <= gpu.capability)
    alike = [name for name, card in cards.items() if card["capability"] == capability]
    name = gpu.name if gpu.name in alike else alike[0]
    card, family = cards[name], published["architectures"][str(capability)]
    h100, clock = read_table(TABLES / "h100.json"), card["clock_mhz"] * 1e6
    # From Hopper on, the tensor cores' full rate is for wgmma and tcgen05, not for mma.sync.
    mma = 2 * 16 * 8 * 16 * 4 / card["tensor_flops"]
    rates = {"mma": max(mma, h100.rates["mma"]), **family["rates"]}
    throttles = capability in (90, 100)  # taken to do so as an H100 does
    return replace(
        h100,
        card=gpu.name if name == gpu.name else f"{gpu.name}, with the {name}'s clock and memory",
        calibrated=False,
        clock_hz=clock,
        tensor_clock_hz=clock * (h100.tensor_clock_hz / h100.clock_hz if throttles else 1),
        throttled_clock_hz=clock * (h100.throttled_clock_hz / h100.clock_hz if throttles else 1),
        rates=h100.rates | rates,
        tensor_flops=card["tensor_flops"],
        l1_bytes=family["l1_kib"] << 10,
        l2_bytes=card["l2_mib"] << 20,
        l2_bytes_per_second=published["l2_bytes_per_sm_cycle"] * gpu.sm_count * clock,
        dram_bytes_per_second=published["dram_efficiency"] * card["dram_gb_per_second"] * 1e9,
    )
