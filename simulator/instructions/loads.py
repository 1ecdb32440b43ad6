"""ld and st, in every state space, and ldmatrix and stmatrix."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import ldmatrix_fragment
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.alu import storage
from tiletwin.simulator.checks.banks import count_wavefronts
from tiletwin.simulator.checks.overruns import check_within
from tiletwin.simulator.checks.unwritten import doubts_in, run_both_ways
from tiletwin.simulator.core.clocks import GPU
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import ALL_LANES, Lanes, lanes_of
from tiletwin.simulator.core.waits import Waits
from tiletwin.simulator.instructions.decoder import Decoder, Pointer, instruction
from tiletwin.simulator.instructions.flags import (
    Ordering,
    hand_over,
    sleep_if_spinning,
    take_over,
)
from tiletwin.simulator.machine.addressing import local_index, split
from tiletwin.simulator.machine.batch import leading, stacked
from tiletwin.simulator.machine.memory import LocalMemory, Memory
from tiletwin.simulator.machine.scheduler import Machine
from tiletwin.simulator.machine.shared_memory import SharedMemory
from tiletwin.simulator.machine.warp import Action, Warp, WarpAccess
from tiletwin.simulator.ptx.syntax import Address, Operand, Register, Symbol

CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "mmio", "unified")
_WEAK = Ordering(0, acquires=False, releases=False)


def take_vector(d: Decoder) -> int:
    return int((d.take("v2", "v4", "v8") or "v1")[1:])


def bytes_of(warp: Warp, slots: Sequence[int], lanes: Lanes, type: str) -> Array:
    """Lay some registers side by side, as the bytes [..., lane, size] that a store would write."""
    dtype = storage(type)
    values = [lanes.pick(warp.registers[slot]).astype(dtype, copy=False) for slot in slots]
    columns = values[0][..., None] if len(values) == 1 else stacked(values).swapaxes(-1, -2)
    return np.ascontiguousarray(columns).view(np.uint8)


def set_from_bytes(warp: Warp, slots: Sequence[int], lanes: Lanes, type: str, data: Array) -> None:
    """Deal the bytes [..., lane, size] out to registers, which may be wider than `type`."""
    columns = data.view(storage(type))
    for index, slot in enumerate(slots):
        value, register_type = np.ascontiguousarray(columns[..., index]), warp.registers[slot].dtype
        if register_type != value.dtype:
            signed = value.view(f"i{value.itemsize}") if type[0] == "s" else value
            value = signed.astype(register_type)
        warp.write_packed(slot, value, lanes)


def with_pieces(data: Array, pieces: Array | slice, part: Array) -> Array:
    """Fill in some pieces of the bytes [..., piece, size], and return the whole."""
    if isinstance(pieces, slice):
        return part
    if part.ndim > data.ndim:
        data = data[None].repeat(len(part), axis=0)
    data[..., pieces, :] = part
    return data


def load(space: str, addresses: Array, size: int, access: WarpAccess) -> Array:
    """Read a piece for each lane, with a weak access."""
    return _load(space, addresses, size, access, _WEAK)[0]


def _load(
    space: str, addresses: Array, size: int, access: WarpAccess, ordering: Ordering
) -> tuple[Array, Waits | None]:
    shape = addresses.shape[-1], size
    data, sleep = np.empty(shape, np.uint8), None
    for memory, pieces, offsets, part in split(space, addresses, size, access):
        if isinstance(memory, LocalMemory):
            found = memory.read(local_index(part, offsets, size), part)
        else:
            found = memory.read(offsets, size, part)
        data = with_pieces(data, pieces, found)
        if part.unwritten is not None and part is not access:
            mask = access.unwritten.mask if access.unwritten else np.zeros(shape, np.uint8)
            mask[pieces] = part.unwritten.mask
            access.unwritten = part.unwritten._replace(mask=mask)
        if isinstance(memory, SharedMemory):
            count_wavefronts(memory, offsets, size, part, store=False)
        if ordering.scope and isinstance(memory, Memory):
            take_over(memory, leading(offsets), part, ordering)
            sleep = sleep_if_spinning(memory, leading(offsets), leading(found, 2), part)
    return data, sleep


def _deliver(
    access: WarpAccess, slots: list[int], lanes: Lanes, data: Array, fill: Callable[[Array], None]
) -> None:
    """Fill registers with what was read, and put in doubt those that hold unwritten bytes."""
    if (origin := access.unwritten) is not None:
        other = partial(fill, data ^ origin.mask)
        run_both_ways(access.warp, slots, lanes, origin, other, partial(fill, data))
    fill(data)


def store(
    space: str, addresses: Array, data: Array, access: WarpAccess, ordering: Ordering = _WEAK
) -> None:
    """Write a piece for each lane."""
    size = data.shape[-1]
    for memory, pieces, offsets, part in split(space, addresses, size, access):
        stored = data[..., pieces, :]
        if isinstance(memory, LocalMemory):
            memory.write(local_index(part, offsets, size), stored, part)
            continue
        memory.write(offsets, stored, part)
        access.warp.machine.changes += 1
        if isinstance(memory, SharedMemory):
            count_wavefronts(memory, offsets, size, part, store=True)
        if ordering.scope:
            hand_over(memory, leading(offsets), part, ordering, replaces=True)
        elif access.warp.machine.is_checked:
            _report_collision(memory, leading(offsets), stored, part)


def _report_collision(memory: Memory, offsets: Array, data: Array, access: WarpAccess) -> None:
    places = offsets.tolist()
    if len(set(places)) == len(places):
        return
    last = {place: piece for piece, place in enumerate(places)}
    winners = [last[place] for place in places]
    lost = (data[..., winners, :] != data).any(axis=-1)
    if not access.warp.agree(lost.any(axis=-1), 0):
        return
    loser = int(leading(lost).argmax())
    winner = winners[loser]
    access.warp.machine.findings.add(
        "race",
        "error",
        access.site.where,
        f"in this {access.site.name}, {access.who(loser)} and {access.who(winner)} write "
        f"different values to {memory.describe(int(offsets[loser]))}.",
        fix="Give each thread its own address, or use an atomic.",
    )


def _space_and_pointer(d: Decoder, operand: Operand) -> tuple[str, Pointer]:
    space = d.take_space()
    if space == "param" and isinstance(operand, Address):
        # Only a kernel's own parameters are in parameter memory. A call's are on the stack.
        base = operand.base
        on_stack = isinstance(base, Symbol) and base.name in d.routine.frame_offsets
        if on_stack or (isinstance(base, Register) and not d.routine.function.is_entry):
            space = "local"
    d.ignore("L1::", "L2::")
    while d.take(*CACHE_OPERATORS):
        pass
    return space, d.pointer(operand, space)


def kept_in_variable(
    d: Decoder, address: Operand, pointer: Pointer, size: int, name: str, run: Action
) -> Action:
    """Hold an access to the static shared variable that its address comes from, if that shows."""
    variable = d.linker.shared_variable_at(d.routine, address)
    if variable is None:
        return run

    def check_then_run(warp: Warp, lanes: Lanes) -> Waits | None:
        check_within(variable, warp.agree(pointer.addresses(warp, lanes)), size, name, warp, lanes)
        return run(warp, lanes)

    return check_then_run


class _ParameterLoads:
    """The registers that each load of a kernel parameter gives, which every warp can share."""

    def __init__(self, machine: Machine) -> None:
        self.values: dict[Action, list[Array]] = {}


@instruction("ld", "ldu", batched=True)
def ld(d: Decoder) -> Action:
    destination, address, *_policy = d.operands(2, 3)
    ordering = Ordering.take(d, "weak")
    space, pointer = _space_and_pointer(d, address)
    count, type = take_vector(d), d.take_type()
    results = [d.result(item, type, or_wider=True) for item in d.items(destination, count)]
    size = count * storage(type).itemsize
    # NVIDIA's own compare-and-swap loops begin with a plain load. If it is stale, they go round.
    scope = ordering.scope or (GPU if id(d.instruction) in d.linker.guesses else 0)
    d.is_solitary = not (ordering.scope and space in ("global", "generic"))
    site = d.site("load", atomic_scope=scope, follows_values=True)

    def run(warp: Warp, lanes: Lanes) -> Waits | None:
        addresses, access = pointer.addresses(warp, lanes), warp.access(site, lanes)
        data, sleep = _load(space, addresses, size, access, ordering)
        _deliver(access, results, lanes, data, partial(set_from_bytes, warp, results, lanes, type))
        return sleep

    def run_once(warp: Warp, lanes: Lanes) -> None:
        known = warp.machine.state(_ParameterLoads).values
        if run not in known:
            addresses = pointer.addresses(warp, ALL_LANES)
            data = load(space, addresses, size, warp.access(site, ALL_LANES))
            before = [warp.registers[slot] for slot in results]
            set_from_bytes(warp, results, ALL_LANES, type, data)
            known[run] = [warp.registers[slot] for slot in results]
            for slot, value in zip(results, before, strict=True):
                warp.registers[slot] = value
        for slot, value in zip(results, known[run], strict=True):
            warp.write(slot, value, lanes)

    is_constant = space == "param" and isinstance(getattr(address, "base", None), Symbol)
    return run_once if is_constant else kept_in_variable(d, address, pointer, size, "load", run)


@instruction("st", batched=True)
def st(d: Decoder) -> Action:
    address, values, *_policy = d.operands(2, 3)
    ordering = Ordering.take(d, "weak")
    space, pointer = _space_and_pointer(d, address)
    count, type = take_vector(d), d.take_type()
    sources = [d.source(item, type, or_wider=True) for item in d.items(values, count)]
    site = d.site("store", atomic_scope=ordering.scope)

    def run(warp: Warp, lanes: Lanes) -> None:
        data = bytes_of(warp, sources, lanes, type)
        access = warp.access(site, lanes)
        if warp.doubts:
            access.doubted = doubts_in(warp, sources, partial(bytes_of, warp, sources, lanes, type))
        store(space, pointer.addresses(warp, lanes), data, access, ordering)

    return kept_in_variable(d, address, pointer, count * storage(type).itemsize, "store", run)


def require_whole_warp(warp: Warp, lanes: Lanes, name: str) -> None:
    if lanes.bits != ALL_LANES.bits:
        raise Trap(
            "divergence",
            f"only {lanes} of {warp} run this {name}, but it needs all 32.",
            "Take it out of the branch, and launch whole warps.",
        )


@instruction("ldmatrix", "stmatrix", batched=True)
def move_matrices(d: Decoder) -> Action:
    """Lane r gives the address of row r, and each lane holds a quarter of one row of a matrix."""
    name = d.name
    for modifier in ("sync", "aligned", "m8n8", "b16"):
        d.require(modifier)
    count = int(d.require("x1", "x2", "x4")[1:])
    fragment = ldmatrix_fragment(count, trans=d.take("trans") is not None)
    space, givers = d.take_space(), lanes_of(2 ** (8 * count) - 1)
    site = d.site(name, collective=True, follows_values=True)
    d.whole_warp()

    if name == "ldmatrix":
        registers, address = d.operands(2)
        slots = [d.result(item, "b32") for item in d.items(registers, count)]
    else:
        address, registers = d.operands(2)
        slots = d.source_list(d.items(registers, count), "b32")
    pointer = d.pointer(address, space)

    def deal_out(warp: Warp, rows: Array) -> None:
        set_from_bytes(warp, slots, ALL_LANES, "b32", fragment.to_registers(rows.view(np.uint16)))

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, name)
        addresses, access = pointer.addresses(warp, givers), warp.access(site, givers)
        if name == "ldmatrix":
            rows = load(space, addresses, CHUNK_BYTES, access)
            _deliver(access, slots, lanes, rows, partial(deal_out, warp))
        else:
            rows = fragment.to_matrix(bytes_of(warp, slots, lanes, "b32").view(np.uint16))
            store(space, addresses, rows.view(np.uint8), access)

    return run


@instruction("movmatrix", batched=True)
def transpose_matrix(d: Decoder) -> Action:
    for modifier in ("sync", "aligned", "m8n8", "trans", "b16"):
        d.require(modifier)
    result_operand, source_operand = d.operands(2)
    result, source = d.result(result_operand, "b32"), d.source(source_operand, "b32")
    fragment = ldmatrix_fragment(1)
    d.whole_warp()

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, "movmatrix")
        matrix = fragment.to_matrix(bytes_of(warp, [source], lanes, "b32").view(np.uint16))
        set_from_bytes(warp, [result], lanes, "b32", fragment.to_registers(matrix.swapaxes(-1, -2)))

    return run
