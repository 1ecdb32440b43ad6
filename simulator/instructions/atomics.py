"""atom and red. Lanes that name the same address take turns."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator import alu
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.waits import Waits
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.flags import (
    Ordering,
    hand_over,
    sleep_if_spinning,
    take_over,
)
from tiletwin.simulator.instructions.lanewise import noting_open_bits
from tiletwin.simulator.instructions.loads import (
    bytes_of,
    kept_in_variable,
    set_from_bytes,
    take_vector,
)
from tiletwin.simulator.machine.addressing import split
from tiletwin.simulator.machine.global_memory import Allocation
from tiletwin.simulator.machine.memory import LocalMemory, Memory
from tiletwin.simulator.machine.warp import Action, Warp, WarpAccess

Combine: TypeAlias = Callable[..., Array]  # (old value, operands...) -> new value, on raw bits

OPERATIONS = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")
FLOAT_ORDER = "the sum depends on the order in which the threads arrive"


def _compare_and_swap(old: Array, expected: Array, new: Array) -> Array:
    return np.where(old == expected, new, old)


_SPECIAL: dict[str, Combine] = {
    "exch": lambda old, new: new,
    "cas": _compare_and_swap,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def combiner(operation: str, type: str, *, in_global: bool) -> Combine:
    """What an atomic does to a value. KeyError if it does not exist for this type."""
    if operation in _SPECIAL:
        return _SPECIAL[operation]
    if operation in ("and", "or", "xor"):
        type = "b" + type[1:]
    elif operation == "add" and "f" in type:
        # Global memory adds float32 in the L2 cache, which flushes subnormals to zero.
        operation = "add.rn.ftz" if type == "f32" and in_global else "add.rn"
    return alu.lanewise(f"{operation}.{type}")


@instruction("atom", "red")
def atomic(d: Decoder) -> Action:
    ordering, space = Ordering.take(d, "relaxed"), d.take_space()
    operation, count, type = d.require(*OPERATIONS), take_vector(d), d.take_type()
    d.ignore("noftz", "L2::")
    returns, arity = d.name == "atom", 2 if operation == "cas" else 1
    operands = d.operands(returns + 1 + arity, returns + 2 + arity)
    results = [d.result(item, type) for item in d.items(operands[0], count)] if returns else []
    pointer = d.pointer(operands[returns], space)
    sources = [d.source_list(d.items(x, count), type) for x in operands[returns + 1 :][:arity]]
    try:
        combine = {flag: combiner(operation, type, in_global=flag) for flag in (False, True)}
    except KeyError:
        raise d.error(f"cannot {operation} values of type .{type}.") from None
    size = count * alu.storage(type).itemsize
    site = d.site("atomic", atomic_scope=ordering.scope)
    may_spin = returns and operation in ("cas", "exch", "add", "or")

    def run(warp: Warp, lanes: Lanes) -> Waits | None:
        values = [bytes_of(warp, slots, lanes, type) for slots in sources]
        old, sleep = np.empty((lanes.count, size), np.uint8), None
        addresses, access = pointer.addresses(warp, lanes), warp.access(site, lanes)
        for memory, pieces, offsets, part in split(space, addresses, size, access):
            if isinstance(memory, LocalMemory):
                raise Trap("out-of-bounds", "an atomic cannot act on local memory.")
            function = combine[isinstance(memory, Allocation)]
            own = [value[pieces] for value in values]
            old[pieces] = _update(memory, offsets, part, function, type, own)
            if returns:
                take_over(memory, offsets, part, ordering)
            hand_over(memory, offsets, part, ordering, replaces=False)
            if may_spin and np.array_equal(memory.peek(offsets, size), old[pieces]):
                sleep = sleep_if_spinning(memory, offsets, old[pieces], part)
        if returns:
            set_from_bytes(warp, results, lanes, type, old)
        return sleep

    action = kept_in_variable(d, operands[returns], pointer, size, "atomic", run)
    is_float_sum = operation == "add" and "f" in type
    return noting_open_bits(d, FLOAT_ORDER, action) if is_float_sum else action


def _update(
    memory: Memory,
    offsets: Array,
    access: WarpAccess,
    combine: Combine,
    type: str,
    values: list[Array],
) -> Array:
    """Apply each lane's operation in turn, and return the bytes that each one found."""
    before = memory.read(offsets, values[0].shape[1], access)
    dtype = alu.storage(type)
    found, operands = before.view(dtype).copy(), [value.view(dtype) for value in values]
    places = offsets.tolist()
    if len(set(places)) == len(places):
        after = combine(found.ravel(), *(x.ravel() for x in operands)).reshape(found.shape)
    else:
        current: dict[int, Array] = {}
        for piece, place in enumerate(places):
            found[piece] = current.get(place, found[piece])
            current[place] = combine(found[piece], *(x[piece] for x in operands))
        after = np.array([current[place] for place in places])
    after = np.ascontiguousarray(after, dtype).view(np.uint8)
    memory.write(offsets, after, access)
    access.warp.machine.changes += not np.array_equal(after, before)
    return found.view(np.uint8)
