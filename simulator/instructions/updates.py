"""What an atomic operation does to memory, where pieces that share an address take turns."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator import alu
from tiletwin.simulator.machine.addressing import find_shared, split
from tiletwin.simulator.machine.batch import Reduction, leading
from tiletwin.simulator.machine.global_memory import Allocation
from tiletwin.simulator.machine.memory import Memory
from tiletwin.simulator.machine.scatters import scattered_offsets
from tiletwin.simulator.machine.warp import WarpAccess

Combine: TypeAlias = Callable[..., Array]  # (old value, operands...) -> new value, on raw bits

_UFUNCS: dict[str, np.ufunc] = {
    **{"add": np.add, "min": np.minimum, "max": np.maximum},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
_NEVER_FLUSHED = 2.0**-100  # sums of float32s this large are multiples of a normal number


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


class Update:
    """One operation on one type. KeyError if there is none such."""

    def __init__(self, operation: str, type: str, *, in_global: bool) -> None:
        self._combine = combiner(operation, type, in_global=in_global)
        self._bits = alu.storage(type)
        # numpy can run some of them in turn by itself, on values of this type.
        is_integer = type[0] in "bus" and type[1:] in ("16", "32", "64")
        is_native = (
            operation in _UFUNCS if is_integer else f"{operation}.{type}" in ("add.f32", "add.f64")
        )
        self._ufunc = _UFUNCS[operation] if is_native else None
        kind = {"s": "i", "f": "f"}.get(type[0], "u")
        self._native = np.dtype(f"{kind}{self._bits.itemsize}") if is_native else self._bits

    def run(self, memory: Memory, offsets: Array, values: list[Array], access: WarpAccess) -> Array:
        """Update the pieces with the bytes `values`, and return the bytes that each one found."""
        batch, size = access.warp.machine.batch, values[0].shape[-1]
        every_row, offsets = offsets, leading(offsets)
        before = memory.read(offsets, size, access)
        if isinstance(memory, Allocation) and batch is not None:
            assert access.site.reduces  # or the kernel would not be under replay
            self.defer(memory, every_row, values[0], access)
            values = [leading(values[0], 2)]
        found, after = self._in_turn(offsets, before, values)
        memory.write(offsets, after, access)
        access.warp.machine.changes += not np.array_equal(leading(after, 2), leading(before, 2))
        return found

    def defer(self, memory: Allocation, offsets: Array, values: Array, access: WarpAccess) -> None:
        """Leave the followers' updates of global memory for when their batch has ended."""
        batch, size = access.warp.machine.batch, values.shape[-1]
        assert batch is not None
        memory.check_writeable(leading(offsets), size, access)
        offsets = batch.defer(memory, Reduction(offsets, values, self.reduce))
        memory.agree_on_written(offsets, size, access)
        if memory.footprint is not None:
            for writes in False, True:
                memory.footprint.add(access.site, offsets, size, writes)

    def scatter(self, addresses: Array, values: Array, access: WarpAccess) -> bool:
        """Update shared memory at each cluster's own addresses. Return False if that cannot be."""
        warp, size, first = access.warp, values.shape[-1], addresses.item(0)
        offsets = scattered_offsets(warp, addresses, first - find_shared(warp, first)[1], size)
        if offsets is None:
            return False
        rows = warp.cta.shared.rows(len(offsets))
        places = (offsets[0][:, None] + np.arange(size)).ravel()
        theirs = rows[1:, places]
        for memory, _, own, part in split("shared", addresses[0], size, access):
            assert isinstance(memory, Memory)
            self.run(memory, own, [leading(values, 2)], part)
        rows[1:, places] = theirs  # the leader's update went to every row
        flat = offsets + np.arange(0, rows.size, rows.shape[1])[:, None]
        terms = np.broadcast_to(values, (*offsets.shape, size))[1:].reshape(-1, size)
        self.reduce(Memory(rows.reshape(-1)), flat[1:].ravel(), terms)
        return True

    def reduce(self, memory: Memory, offsets: Array, values: Array) -> None:
        """Update any number of pieces with no check, where nobody asks what each one found."""
        places, which = np.unique(offsets, return_inverse=True)
        before = memory.peek(places, values.shape[-1])
        totals, terms = (
            before.view(self._native).copy(),
            np.ascontiguousarray(values).view(self._native),
        )
        if self._ufunc is not None:
            for column in range(totals.shape[1]):
                self._ufunc.at(totals[:, column], which, terms[:, column])
            if self._native.kind != "f" or _are_ordinary(
                np.vstack([before.view(self._native), terms]), totals
            ):
                memory.poke(places, totals.view(np.uint8))
                return
        memory.poke(offsets, self._in_turn(offsets, before[which], [values])[1])

    def applied(self, old: Array, values: Array) -> Array:
        """The bytes that `old` become, where no two pieces share an address."""
        return self._apply(old.view(self._bits), [values.view(self._bits)]).view(np.uint8)

    def _in_turn(self, offsets: Array, before: Array, values: list[Array]) -> tuple[Array, Array]:
        """The bytes [..., piece, size] that each piece finds, and that its address is left with."""
        arrays = [before, *values]
        if any(x.ndim > 2 for x in arrays):
            arrays = list(np.broadcast_arrays(*arrays))
        found, *operands = (np.ascontiguousarray(x).view(self._bits) for x in arrays)
        places = len(set(offsets.tolist()))
        if places == len(offsets):
            return found.view(np.uint8), self._apply(found, operands).view(np.uint8)
        if places == 1 and self._ufunc is not None:  # a counter or a sum, and so a running total
            terms = np.concatenate([found[..., :1, :], operands[0]], axis=-2).view(self._native)
            totals = self._ufunc.accumulate(terms, axis=-2, dtype=self._native)
            if self._native.kind != "f" or _are_ordinary(terms, totals):
                last = totals[..., -1:, :].repeat(len(offsets), axis=-2)
                return np.ascontiguousarray(totals[..., :-1, :]).view(np.uint8), last.view(np.uint8)
        _, firsts, which, counts = np.unique(offsets, True, True, True)
        queue, starts = np.argsort(which, kind="stable"), np.cumsum(counts) - counts
        found, current, busy = found.copy(), found[..., firsts, :], np.arange(len(counts))
        for turn in range(counts.max()):
            busy = busy[counts[busy] > turn]
            pieces = queue[starts[busy] + turn]
            old = found[..., pieces, :] = current[..., busy, :]
            current[..., busy, :] = self._apply(old, [x[..., pieces, :] for x in operands])
        return found.view(np.uint8), np.ascontiguousarray(current[..., which, :]).view(np.uint8)

    def _apply(self, old: Array, operands: list[Array]) -> Array:
        new = self._combine(old.ravel(), *(x.ravel() for x in operands))
        return new.astype(self._bits, copy=False).reshape(old.shape)


def _are_ordinary(terms: Array, totals: Array) -> bool:
    """Whether sums met nothing that the hardware treats otherwise than numpy does."""
    tiny = np.count_nonzero((terms != 0) & (np.abs(terms) < _NEVER_FLUSHED))
    return not tiny and not np.isnan(totals).any()
