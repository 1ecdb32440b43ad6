"""cp.reduce.async.bulk: a bulk store that combines its data with what global memory holds."""

from dataclasses import replace
from functools import cache

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.instructions.atomics import FLOAT_ORDER
from tiletwin.simulator.instructions.boxes import (
    Box,
    Span,
)
from tiletwin.simulator.instructions.updates import Update
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.global_memory import Allocation
from tiletwin.simulator.machine.warp import WarpAccess

# With a map of any other type, an H100 stops at an illegal instruction.
_REDUCED_TYPES = {
    "add": ("u32", "s32", "u64", "f16", "bf16", "f32", "f64"),
    **dict.fromkeys(("min", "max"), ("u32", "s32", "u64", "s64", "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), ("u32", "s32", "u64")),
}


def reduced_type(box: Box, operation: str) -> str:
    type = box.map.element.replace("tf32", "f32").removesuffix(".ftz")
    if type not in _REDUCED_TYPES[operation]:
        raise Trap(
            "tma",
            f"TMA cannot {operation} the elements of {box.name}, which are .{box.map.element}.",
            f"Give the map one of the types {', '.join(_REDUCED_TYPES[operation])}.",
        )
    return type


def reduce_into(
    operation: str, type: str, end: Box | Span, data: Array, access: WarpAccess
) -> None:
    flushes = not isinstance(end, Box) or "ftz" in end.map.element
    try:
        update = _update(operation, type, flushes)
    except KeyError:
        raise Trap("tma", f"TMA cannot {operation} values of type .{type}.") from None
    machine, own = access.warp.machine, replace(end, offsets=leading(end.offsets))
    if operation == "add" and "f" in type:
        message = f"PTX does not fix the bits of this reduction: {FLOAT_ORDER}."
        machine.findings.add("unspecified", "note", access.site.where, message)
    old = own.read(access)
    if machine.batch is not None:
        memory = end.allocation if isinstance(end, Box) else end.memory
        assert isinstance(memory, Allocation)
        for offsets, part in end.parts(data) if isinstance(end, Box) else [(end.offsets, data)]:
            update.defer(memory, offsets, part, access)
    own.write(update.applied(old, leading(data, 2)), access)


@cache
def _update(operation: str, type: str, flushes: bool) -> Update:
    return Update(operation, type, in_global=flushes)
