"""The addresses of a kernel's parameters, and of its shared, global and constant variables."""

from collections.abc import Iterable, Iterator

from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import round_up
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.simulator.core.kernel import GlobalVariable
from tiletwin.simulator.core.shared_layout import FIRST_OFFSET, SHARED_TAG_SHIFT
from tiletwin.simulator.loader.names import plain_name
from tiletwin.simulator.loader.variables import module_variables
from tiletwin.simulator.machine.regions import PARAMETER_REGION, allocation_address
from tiletwin.simulator.ptx.syntax import (
    Address,
    Function,
    Module,
    Operand,
    PtxError,
    Symbol,
    Variable,
    Vector,
)

MAX_VARIABLE_BYTES = 16 << 30  # of a module's __device__ and __constant__ variables together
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
                # A pointer to a function may come from the host, or from another kernel.
                if instruction.opcode == "call" and not isinstance(instruction.operands[1], Symbol):
                    pending += _address_taken(module)
        elif name in module.variables:
            pending += _symbols_in(module.variables[name].initial)
    return found


def _address_taken(module: Module) -> Iterator[str]:
    """The functions that anything in the module names, other than to call them."""
    operands: list[Operand] = [x for each in module.variables.values() for x in each.initial]
    for function in module.functions.values():
        operands += [x for each in function.body if each.opcode == "mov" for x in each.operands]
    return (name for name in _symbols_in(operands) if name in module.functions)


def _symbols_in(operands: Iterable[Operand | None]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, Symbol):
            yield operand.name
        elif isinstance(operand, Address):
            yield from _symbols_in([operand.base])
        elif isinstance(operand, Vector):
            yield from _symbols_in(operand.items)


class Symbols:
    """Places what `functions` use, the first of which is the entry."""

    def __init__(self, module: Module, functions: list[Function], ptx: str) -> None:
        entry = functions[0]
        used = names_in_use(module, entry)
        # A key is (function, name), or ("", name) for what the whole module sees.
        variables = {("", name): v for name, v in module.variables.items() if name in used}
        variables |= {(f.name, name): v for f in functions for name, v in f.variables.items()}
        self._places: dict[tuple[str, str], tuple[str, int]] = {
            ("", name): ("generic", number) for name, number in module.function_addresses().items()
        }
        self._place_parameters(entry)
        self._place_shared({key: v for key, v in variables.items() if v.space == "shared"})
        self._place_globals(module_variables(ptx))

    def find(self, function: Function | None, name: str) -> tuple[str, int]:
        """A symbol's state space and its address there."""
        place = self._places.get((function.name if function else "", name))
        place = place or self._places.get(("", name))
        if place is None:
            raise PtxError(f"{name} is declared, but has no address in this kernel.", 0)
        return place

    def shared_in(self, function: Function) -> dict[str, Buffer]:
        """The shared variables that a function can name. Its own hide the module's."""
        return {
            key[1]: self._static.get(key, self.dynamic)
            for key, (space, _) in self._places.items()
            if space == "shared" and key[0] in ("", function.name)
        }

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
        start = round_up(end, max([16, *(v.align for v in dynamic.values())]))
        name = "dynamic shared memory"
        for key, variable in dynamic.items():
            self._places[key], name = ("shared", start), plain_name(variable.name)
        # Only a launch knows its size.
        self.dynamic = Buffer(name=name, stage_bytes=1 << SHARED_TAG_SHIFT, offset=start)

    def _place_globals(self, variables: dict[tuple[str, str], GlobalVariable]) -> None:
        total = sum(variable.size for variable in variables.values())
        if total > MAX_VARIABLE_BYTES:
            raise InvalidValueError(
                f"the kernel's global variables take {total} bytes, and the limit is "
                f"{MAX_VARIABLE_BYTES}. Pass large data in arrays."
            )
        for key, variable in variables.items():
            space = "const" if variable.is_constant else "global"
            self._places[key] = space, allocation_address(variable.region)
        self.global_variables = {variable.region: variable for variable in variables.values()}
