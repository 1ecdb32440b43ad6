"""ld and st, in every state space, and ldmatrix and stmatrix."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import Fragment, ldmatrix_fragment
from tiletwin.reference.layouts.narrow import unpack_chunks
from tiletwin.reference.layouts.rare_fragments import byte_matrix_fragment
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.alu import storage
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.clocks import GPU
from tiletwin.simulator.core.doubts import masks_from, masks_into
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.kernel import Reach
from tiletwin.simulator.core.lanes import ALL_LANES, Lanes, lanes_of
from tiletwin.simulator.core.waits import Waits
from tiletwin.simulator.instructions.decoder import Decoder, Pointer, instruction
from tiletwin.simulator.instructions.memory_order import (
    Ordering,
    sleep_if_spinning,
)
from tiletwin.simulator.machine.addressing import local_index, split
from tiletwin.simulator.machine.batch import leading, stacked
from tiletwin.simulator.machine.memory import LocalMemory, Memory
from tiletwin.simulator.machine.regions import REGION_BITS, SHARED_REGION
from tiletwin.simulator.machine.scheduler import Machine
from tiletwin.simulator.machine.warp import Action, Warp, WarpAccess
from tiletwin.simulator.ptx.syntax import Address, Operand, Register, Symbol

CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "mmio", "unified")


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
    if len(slots) == 1 and columns.dtype == warp.registers[slots[0]].dtype:  # the commonest load
        return warp.write_packed(slots[0], columns[..., 0], lanes)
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
    """Read a piece for each lane."""
    data = None
    for memory, pieces, offsets, part in split(space, addresses, size, access):
        if isinstance(memory, LocalMemory):
            found = memory.read(local_index(part, offsets, size), part)
        else:
            found = memory.read(offsets, size, part)
        if isinstance(pieces, slice):
            return found
        data = np.empty((len(pieces), size), np.uint8) if data is None else data
        data = with_pieces(data, pieces, found)
    assert data is not None
    return data


def store(space: str, addresses: Array, data: Array, access: WarpAccess) -> None:
    """Write a piece for each lane."""
    for memory, pieces, offsets, part in split(space, addresses, data.shape[-1], access):
        if isinstance(memory, LocalMemory):
            memory.write(local_index(part, offsets, data.shape[-1]), data[..., pieces, :], part)
        else:
            memory.write(offsets, data[..., pieces, :], part)
            access.warp.machine.changes += 1


def to_registers(
    access: WarpAccess,
    slots: Sequence[int],
    lanes: Lanes,
    read: Callable[[WarpAccess], Array],
    fill: Callable[[Array], None],
) -> Array:
    """Read, and `fill` registers with that. Any undefined bits go the same way."""
    data = read(access)
    if origin := access.undefined:
        masks = leading(read(access.for_masks(origin)), 2)
        masks_into(access.warp, slots, lanes, origin, partial(fill, masks))
    fill(data)
    return data


def from_registers(
    access: WarpAccess,
    slots: Sequence[int],
    pack: Callable[[], Array],
    write: Callable[[Array, WarpAccess], None],
) -> None:
    """Write what `pack` makes of some registers. Any undefined bits go the same way."""
    write(pack(), access)
    if access.warp.doubts and (doubt := masks_from(access.warp, slots, pack)):
        write(doubt.mask, access.for_masks(doubt.origin))


def _site_of(d: Decoder, name: str, address: Operand, ordering: Ordering, **traits: object) -> Site:
    is_data = id(d.instruction) in d.linker.volatile_data
    # NVIDIA's own compare-and-swap loops begin with a plain load. If it is stale, they go round.
    is_guess = id(d.instruction) in d.linker.guesses and ordering.scope in (0, GPU)
    return d.site(
        name,
        atomic_scope=GPU if is_guess else 0 if is_data else ordering.scope,
        acquires=ordering.acquires,
        releases=ordering.releases,
        observes=name == "load" and bool(ordering.scope) and not is_data,
        volatile=ordering.is_volatile,
        follows_values=True,
        array=d.linker.shared_variable_at(d.routine, address),
        **traits,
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
    d.is_solitary = not (ordering.scope and space in ("global", "generic"))
    modifiers = d.instruction.modifiers
    is_cached = not (ordering.scope or "cg" in modifiers or "cv" in modifiers)
    site = _site_of(
        d, "load", address, ordering, is_cached=is_cached, non_coherent="nc" in modifiers
    )
    d.reach = None if ordering.scope else Reach(space, pointer.slot, pointer.offset, size, False)

    def run(warp: Warp, lanes: Lanes) -> Waits | None:
        addresses, access = pointer.addresses(warp, lanes), warp.access(site, lanes)
        fill = partial(set_from_bytes, warp, results, lanes, type)
        data = to_registers(access, results, lanes, partial(load, space, addresses, size), fill)
        if ordering.scope:
            memory, pieces, offsets, part = split(space, addresses, size, access)[0]
            if isinstance(memory, Memory):
                return sleep_if_spinning(memory, leading(offsets), leading(data, 2)[pieces], part)
        return None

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
    d.arithmetic_on = () if is_constant else None
    return run_once if is_constant else run


@instruction("st", batched=True)
def st(d: Decoder) -> Action:
    address, values, *_policy = d.operands(2, 3)
    ordering = Ordering.take(d, "weak")
    space, pointer = _space_and_pointer(d, address)
    count, type = take_vector(d), d.take_type()
    sources = [d.source(item, type, or_wider=True) for item in d.items(values, count)]
    site = _site_of(d, "store", address, ordering)
    size = count * storage(type).itemsize
    d.carried = [slot for slot in sources if slot != pointer.slot]
    is_plain = not ordering.scope and (count == 1 or space == "local")
    d.reach = Reach(space, pointer.slot, pointer.offset, size, True) if is_plain else None

    def run(warp: Warp, lanes: Lanes) -> None:
        pack = partial(bytes_of, warp, sources, lanes, type)
        write = partial(store, space, pointer.addresses(warp, lanes))
        from_registers(warp.access(site, lanes), sources, pack, write)

    return run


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
    d.require("sync")
    d.require("aligned")
    fragment, element, packed_bits = _take_matrix_form(d)
    count = fragment.shape[0] // 8  # a register holds eight rows
    space, givers = d.take_space(), lanes_of(2 ** (8 * count) - 1)
    site = d.site(name, collective=True, follows_values=True)
    d.whole_warp()

    if name == "ldmatrix":
        registers, address = d.operands(2)
        slots = [d.result(item, "b32") for item in d.items(registers, count)]
    else:
        address, registers = d.operands(2)
        slots = d.carried = d.source_list(d.items(registers, count), "b32")
    pointer = d.pointer(address, space)

    def collect(warp: Warp) -> Array:
        rows = fragment.to_matrix(bytes_of(warp, slots, ALL_LANES, "b32").view(element))
        return rows.view(np.uint8)

    def deal_out(warp: Warp, rows: Array) -> None:
        rows = unpack_chunks(rows, packed_bits) if packed_bits else rows
        set_from_bytes(warp, slots, ALL_LANES, "b32", fragment.to_registers(rows.view(element)))

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, name)
        addresses, access = pointer.addresses(warp, givers), warp.access(site, givers)
        if space == "generic" and np.count_nonzero(addresses >> REGION_BITS != SHARED_REGION):
            raise Trap(
                "out-of-bounds",
                f"{warp} gives this {name} an address that is not in shared memory.",
                "Copy the tile to shared memory first.",
            )
        if name == "ldmatrix":
            read = partial(load, space, addresses, CHUNK_BYTES)
            to_registers(access, slots, lanes, read, partial(deal_out, warp))
        else:
            from_registers(access, slots, partial(collect, warp), partial(store, space, addresses))

    return run


def _take_matrix_form(d: Decoder) -> tuple[Fragment, str, int]:
    """The fragment, its elements' numpy type, and their bits in memory if they are packed there."""
    shape = d.require("m8n8", *(("m16n16", "m8n16") if d.name == "ldmatrix" else ("m16n8",)))
    count = int(d.require(*("x1", "x2", "x4")[: 2 if shape == "m16n16" else 3])[1:])
    if shape == "m8n8":
        d.require("b16")
        return ldmatrix_fragment(count, trans=d.take("trans") is not None), "u2", 0
    d.needs_capability(100)
    if shape != "m8n16":
        d.require("trans")
    formats = {"m16n16": ("b8", "b8x16"), "m8n16": ("b8x16",), "m16n8": ("b8",)}[shape]
    bits = 0 if d.require(*formats) == "b8" else int(d.require("b4x16_p64", "b6x16_p32")[1])
    return byte_matrix_fragment(shape, count), "u1", bits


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
