"""The addresses of a kernel's parameters, and of its shared, global and constant variables."""

from collections.abc import Iterable, Iterator

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import round_up
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.simulator.alu import constant_bits
from tiletwin.simulator.core.shared_layout import FIRST_OFFSET
from tiletwin.simulator.loader.names import plain_name
from tiletwin.simulator.machine.global_memory import (
    FIRST_FREE_REGION,
    PARAMETER_REGION,
    allocation_address,
)
from tiletwin.simulator.ptx.syntax import (
    TYPE_BITS,
    Address,
    Function,
    Module,
    Operand,
    PtxError,
    Symbol,
    Variable,
    Vector,
)

MAX_VARIABLE_BYTES = 256 << 20  # of a kernel's own __device__ and __constant__ variables together
MAX_PARAMETER_BYTES = 32764


def functions_in_use(module: Module, entry: Function) -> list[Function]:
    """The entry, then every function that it may call."""
    used = {entry.name: entry}
    for name in names_in_use(module, entry):
        function = module.functions.get(name)
        if function is not None and function.defined and not function.is_entry:
            used[name] = function
    return list(used.values())


def names_in_use(module: Module, entry: Function) -> dict[str, None]:
    """Every symbol that can be reached from the entry, through code or through initialisers."""
    found: dict[str, None] = {}
    pending = [entry.name]
    while pending:
        name = pending.pop()
        if name in found:
            continue
        found[name] = None
        if name in module.functions:
            for instruction in module.functions[name].body:
                pending += _symbols_in(instruction.operands)
        elif name in module.variables:
            pending += _symbols_in(module.variables[name].initial)
    return found


def _symbols_in(operands: Iterable[Operand | None]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, Symbol):
            yield operand.name
        elif isinstance(operand, Address):
            yield from _symbols_in([operand.base])
        elif isinstance(operand, Vector):
            yield from _symbols_in(operand.items)


class Symbols:
    """Places what `functions` use. A function's address is its number among them, from 1."""

    def __init__(self, module: Module, functions: list[Function]) -> None:
        entry = functions[0]
        used = names_in_use(module, entry)
        # A key is (function, name), or ("", name) for what the whole module sees.
        variables = {("", name): v for name, v in module.variables.items() if name in used}
        variables |= {(f.name, name): v for f in functions for name, v in f.variables.items()}
        self._places: dict[tuple[str, str], tuple[str, int]] = {
            ("", function.name): ("generic", number) for number, function in enumerate(functions, 1)
        }
        self._place_parameters(entry)
        self._place_shared({key: v for key, v in variables.items() if v.space == "shared"})
        self._place_globals({k: v for k, v in variables.items() if v.space in ("global", "const")})

    def find(self, function: Function | None, name: str) -> tuple[str, int]:
        """A symbol's state space and its address there."""
        place = self._places.get((function.name if function else "", name))
        place = place or self._places.get(("", name))
        if place is None:
            raise PtxError(f"{name} is declared, but has no address in this kernel.", 0)
        return place

    def static_shared(self, function: Function, name: str) -> Buffer | None:
        """The shared variable of a fixed size that a symbol names, if it names one."""
        return self._static.get((function.name if name in function.variables else "", name))

    def _place_parameters(self, entry: Function) -> None:
        self.parameter_offsets: list[int] = []
        self.parameter_bytes = 0
        for parameter in entry.parameters:
            offset = round_up(self.parameter_bytes, parameter.align)
            address = allocation_address(PARAMETER_REGION) + offset
            self._places[entry.name, parameter.name] = "param", address
            self.parameter_offsets.append(offset)
            self.parameter_bytes = offset + parameter.size
        if self.parameter_bytes > MAX_PARAMETER_BYTES:
            raise InvalidValueError(
                f"the kernel's parameters take {self.parameter_bytes} bytes, and the limit is "
                f"{MAX_PARAMETER_BYTES}. Pass large data in arrays."
            )

    def _place_shared(self, variables: dict[tuple[str, str], Variable]) -> None:
        self._static: dict[tuple[str, str], Buffer] = {}
        end = FIRST_OFFSET
        dynamic = {key: variable for key, variable in variables.items() if variable.extern}
        for key, variable in variables.items():
            if key not in dynamic:
                offset, name = round_up(end, variable.align), plain_name(variable.name)
                self._places[key] = "shared", offset
                self._static[key] = Buffer(name=name, stage_bytes=variable.size, offset=offset)
                end = offset + variable.size
        self.shared_variables = list(self._static.values())
        # With no static variable this is 1024, which is why kernels get by with a lesser alignment.
        self.dynamic_start = round_up(end, max([16, *(v.align for v in dynamic.values())]))
        self.dynamic_name = "dynamic shared memory"
        for key, variable in dynamic.items():
            self._places[key] = "shared", self.dynamic_start
            self.dynamic_name = plain_name(variable.name)

    def _place_globals(self, variables: dict[tuple[str, str], Variable]) -> None:
        total = sum(variable.size for variable in variables.values())
        if total > MAX_VARIABLE_BYTES:
            raise InvalidValueError(
                f"the kernel's global variables take {total} bytes, and the limit is "
                f"{MAX_VARIABLE_BYTES}. Pass large data in arrays."
            )
        for region, (key, variable) in enumerate(variables.items(), FIRST_FREE_REGION):
            self._places[key] = variable.space, allocation_address(region)
        self.global_variables = [(v, self._initial_bytes(v)) for v in variables.values()]

    def _initial_bytes(self, variable: Variable) -> Array:
        size = TYPE_BITS[variable.type] // 8
        values = [
            self.find(None, value.name)[1] + value.offset
            if isinstance(value, Symbol)
            else constant_bits(value, variable.type)
            for value in variable.initial
        ]
        data = b"".join((value % 256**size).to_bytes(size, "little") for value in values)
        return np.frombuffer(data[: variable.size], np.uint8)
