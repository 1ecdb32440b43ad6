"""Put in a pointer's spare bits which array it points into, so that it keeps that wherever it goes.

All of a thread's own arrays lie in one block of local memory, and a CTA's in one of shared memory.
An index that runs off one array lands in the next, and only the pointer's origin can tell.
"""

from dataclasses import replace

from tiletwin.simulator.core.kernel import LocalArray, Routine
from tiletwin.simulator.core.shared_layout import LOCAL_TAG_SHIFT
from tiletwin.simulator.loader.dataflow import base_of, pointers_into, registers_in
from tiletwin.simulator.ptx.syntax import Address, Constant, Function, Instruction, Register, Symbol

_MOST_LOCAL_TAGS = 127  # so that a local address fits 32 bits
_MOST_SHARED_TAGS = 62
_SMALLEST_TILE = 128  # bytes that a descriptor can describe
_STATICALLY_CHECKED = ("ld", "st", "atom", "red")
_OTHER_SPACES = {"global", "param", "local", "const", "param::entry", "param::func"}
_FIELD_MASK = 0x3FFFF  # the compiler drops from it the low bits that it knows to be zero


def tag_local_arrays(routine: Routine, arrays: list[LocalArray]) -> None:
    """Compilers take each array's address by adding to %SP or %SPL. Add its tag there too."""
    function = routine.function
    depot = next((v for v in function.variables.values() if "__local_depot" in v.name), None)
    starts = {
        pc: int(offset.value)
        for pc, x in enumerate(function.body)
        if x.opcode == "add"
        and isinstance(base := x.operands[1], Register)
        and base.name in ("%SP", "%SPL")
        and isinstance(offset := x.operands[2], Constant)
    }
    bounds = sorted(set(starts.values()))
    if depot is None or len(arrays) + len(bounds) > _MOST_LOCAL_TAGS:
        return
    tags = {start: tag for tag, start in enumerate(bounds, len(arrays) + 1)}
    origin = routine.frame_offsets[depot.name]
    for start, end in zip(bounds, [*bounds[1:], depot.size], strict=False):
        arrays.append(LocalArray(routine, origin + start, end - start))
    for pc, start in starts.items():
        x, tagged = function.body[pc], Constant(start + (tags[start] << LOCAL_TAG_SHIFT))
        function.body[pc] = replace(x, operands=(*x.operands[:2], tagged))


def shared_to_tag(functions: list[Function], sizes: dict[str, int]) -> tuple[list[str], list[str]]:
    """The shared variables to tag, and those that cannot be.

    Where the text shows which variable every access goes to, addresses stay as a GPU has them.
    """
    names = set(sizes)
    if len(names) < 2 or all(_is_plain(function, names) for function in functions):
        return [], []
    spilt = {name for function in functions for name in _in_unmasked_descriptors(function)}
    if "" in spilt:
        spilt.update(name for name in names if sizes[name] >= _SMALLEST_TILE)
    tagged = sorted(names - spilt)[:_MOST_SHARED_TAGS]
    return tagged, sorted(names.difference(tagged))


def _is_plain(function: Function, names: set[str]) -> bool:
    pointers = pointers_into(function, names.__contains__)
    for x in function.body:
        if x.opcode in ("ldmatrix", "stmatrix", "wmma", "cp"):
            return False
        if x.opcode in _STATICALLY_CHECKED and _OTHER_SPACES.isdisjoint(x.modifiers):
            base = base_of(next(y for y in [*x.operands, Address(None)] if isinstance(y, Address)))
            if isinstance(base, Register) and base not in pointers:
                return False
    return True


def _in_unmasked_descriptors(function: Function) -> set[str]:
    """The variables whose tags would spill into other fields of a tensor core's descriptor."""
    writers: dict[Register, list[Instruction]] = {}
    pending: list[Register] = []
    for x in function.body:
        if x.name.startswith(("wgmma.mma", "tcgen05.mma", "tcgen05.cp")):
            pending += [y for y in x.operands if isinstance(y, Register) and y.type.endswith("64")]
        else:
            for register in registers_in(x.operands[:1]):
                writers.setdefault(register, []).append(x)
    found: set[str] = set()
    while pending:
        for x in writers.pop(pending.pop(), ()):
            last = x.operands[-1]
            if x.opcode == "bfe" or (
                x.opcode == "and" and isinstance(last, Constant) and 0 <= last.value <= _FIELD_MASK
            ):
                continue
            found.update(y.name for y in x.operands if isinstance(y, Symbol))
            pending += registers_in(x.operands[1:])
            if x.opcode == "ld" and not (function.is_entry and "param" in x.modifiers):
                found.add("")  # it may come from any of them
    return found
