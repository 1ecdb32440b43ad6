"""atom and red. Lanes that name the same address take turns."""

import numpy as np

from tiletwin.simulator import alu
from tiletwin.simulator.core.clocks import GPU
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.waits import Waits
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.lanewise import noting_open_bits
from tiletwin.simulator.instructions.loads import (
    bytes_of,
    set_from_bytes,
    take_vector,
    with_pieces,
)
from tiletwin.simulator.instructions.memory_order import (
    Ordering,
    sleep_if_spinning,
)
from tiletwin.simulator.instructions.updates import Update
from tiletwin.simulator.machine.addressing import split
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.global_memory import Allocation
from tiletwin.simulator.machine.memory import LocalMemory
from tiletwin.simulator.machine.warp import Action, Warp

OPERATIONS = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")
FLOAT_ORDER = "the sum depends on the order in which the threads arrive"


@instruction("atom", "red", batched=True)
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
        updates = {flag: Update(operation, type, in_global=flag) for flag in (False, True)}
    except KeyError:
        raise d.error(f"cannot {operation} values of type .{type}.") from None
    size = count * alu.storage(type).itemsize
    is_used = returns and not d.linker.read_registers.isdisjoint(d.items(operands[0]))
    reduces = not is_used and ordering.scope == GPU and arity == 1
    d.is_solitary = reduces or space == "shared"
    site = d.site(
        "atomic",
        atomic_scope=ordering.scope,
        acquires=ordering.acquires,
        releases=ordering.releases,
        updates=True,
        observes=is_used,
        reduces=reduces,
        array=d.linker.shared_variable_at(d.routine, operands[returns]),
    )
    scatters = space == "shared" and not is_used and arity == 1 and not ordering.acquires
    may_spin = returns and operation in ("cas", "exch", "add", "or")

    def run(warp: Warp, lanes: Lanes) -> Waits | None:
        values = [bytes_of(warp, slots, lanes, type) for slots in sources]
        old, sleep = np.empty((lanes.count, size), np.uint8), None
        addresses, access = pointer.addresses(warp, lanes), warp.access(site, lanes)
        if scatters and addresses.ndim > 1 and updates[False].scatter(addresses, values[0], access):
            return None
        for memory, pieces, offsets, part in split(space, addresses, size, access):
            if isinstance(memory, LocalMemory):
                raise Trap("out-of-bounds", "an atomic cannot act on local memory.")
            update = updates[isinstance(memory, Allocation)]
            own = [value[..., pieces, :] for value in values]
            found = update.run(memory, offsets, own, part)
            old, offsets = with_pieces(old, pieces, found), leading(offsets)
            found = leading(found, 2)
            if may_spin and np.array_equal(leading(memory.peek(offsets, size), 2), found):
                sleep = sleep_if_spinning(memory, offsets, found, part)
        if returns:
            set_from_bytes(warp, results, lanes, type, old)
        return sleep

    is_float_sum = operation == "add" and "f" in type
    return noting_open_bits(d, FLOAT_ORDER, run) if is_float_sum else run
