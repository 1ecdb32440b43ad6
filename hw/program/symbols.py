"""The kernels of a PTX module, and the names by which both the GPU and the simulator find them."""

import re
from collections.abc import Sequence

from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError

TEMPLATE_ADVICE = (
    "Instantiate a template in the source, as in `template __global__ void k<128>(float*);`, and "
    "name it without its arguments."
)

_LENGTH = re.compile(r"\d+")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_FUNCTION = re.compile(r"\.(entry|func)\b\s*(?:\([^)]*\)\s*)?([\w$]+)")
_CALL = re.compile(r"\bcall(?:\.uni)?\s*(?:\([^)]*\)\s*,)?\s*([\w$]+)")
# A cooperative launch puts the address of the grid's barrier in these two registers.
_GRID_BARRIER = re.compile(r"%envreg[12]\b")


def plain_name(mangled: str) -> str:
    """Take the C++ name out of a function's or a variable's symbol.

    >>> plain_name("_ZZ6matmulPfE4tile"), plain_name("_Z6matmulPf"), plain_name("_ZN2ns3addEv")
    ('tile', 'matmul', 'add')
    """
    mangled = mangled.partition("#")[0]
    if mangled.startswith("_ZZ"):  # a function's own variable, whose name comes last
        for match in re.finditer(r"E(\d+)(?=([A-Za-z_]\w*)$)", mangled):
            length, rest = int(match[1]), match[2]
            if length <= len(rest) and re.fullmatch(r"(_\d+)?", rest[length:]):
                return rest[:length]
    name = mangled
    if prefix := re.match(r"_Z(N?)L?", mangled):
        position = prefix.end()
        while digits := _LENGTH.match(mangled, position):
            position = digits.end() + int(digits[0])
            name = mangled[digits.end() : position]
            if not prefix[1]:
                break
    return name


def find_symbol(symbols: Sequence[str], entry: str) -> str:
    """Look a kernel up among a module's, by its symbol or by its C++ name."""
    if not isinstance(entry, str):
        raise InvalidTypeError(f"entry is {entry!r}, but must be the kernel's name.")
    matches = [entry] if entry in symbols else [x for x in symbols if plain_name(x) == entry]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InvalidValueError(
            f"{len(matches)} kernels are called {entry}. Use one of {', '.join(matches)}."
        )
    names = ", ".join(kernel_names(symbols)) or "none"
    advice = f" {TEMPLATE_ADVICE}" if "<" in entry or not symbols else ""
    raise InvalidValueError(
        f"entry is {entry!r}, but the source has no such kernel. Its kernels are: {names}.{advice}"
    )


def kernel_names(symbols: Sequence[str]) -> list[str]:
    """What to call each kernel: its C++ name, or its symbol where several share the name."""
    names = list(map(plain_name, symbols))
    return [x if names.count(x) == 1 else symbol for x, symbol in zip(names, symbols, strict=True)]


def cooperative_kernels(ptx: str) -> dict[str, bool]:
    """Say of each kernel whether it, or a function that it calls, uses the grid's barrier."""
    _, *parts = _FUNCTION.split(_COMMENT.sub("", ptx))
    functions = list(zip(parts[0::3], parts[1::3], parts[2::3], strict=True))
    users = {name for _, name, body in functions if _GRID_BARRIER.search(body)}
    calls = [(name, set(_CALL.findall(body))) for _, name, body in functions if users]
    while more := {name for name, callees in calls if callees & users} - users:
        users |= more
    return {name: name in users for kind, name, _ in functions if kind == "entry"}
