"""A module's global and constant variables, which all its kernels share."""

from collections.abc import Hashable
from functools import lru_cache

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.alu import constant_bits
from tiletwin.simulator.core.kernel import GlobalVariable
from tiletwin.simulator.loader.names import plain_name
from tiletwin.simulator.machine.regions import allocation_address, variable_region
from tiletwin.simulator.ptx.parser import parse
from tiletwin.simulator.ptx.syntax import TYPE_BITS, Symbol, Variable


def variable_key(ptx: str, name: str, function: str = "") -> Hashable:
    return hash(ptx), function, name


@lru_cache(maxsize=64)
def module_variables(ptx: str) -> dict[tuple[str, str], GlobalVariable]:
    """By (function, name), or by ("", name) for those that the whole module sees."""
    module = parse(ptx)
    scopes = {"": module.variables} | {name: f.variables for name, f in module.functions.items()}
    declared = {
        (function, name): variable
        for function, variables in scopes.items()
        for name, variable in variables.items()
        if variable.space in ("global", "const")
    }
    regions = {(f, name): variable_region(variable_key(ptx, name, f)) for f, name in declared}
    addresses = module.function_addresses()
    addresses |= {name: allocation_address(region) for (_, name), region in regions.items()}
    return {
        key: GlobalVariable(
            name=plain_name(variable.name),
            region=regions[key],
            size=variable.size,
            is_constant=variable.space == "const",
            initial=_initial_bytes(variable, addresses),
        )
        for key, variable in declared.items()
    }


def _initial_bytes(variable: Variable, addresses: dict[str, int]) -> Array:
    size = TYPE_BITS[variable.type] // 8
    values = [
        addresses.get(value.name, 0) + value.offset
        if isinstance(value, Symbol)
        else constant_bits(value, variable.type)
        for value in variable.initial
    ]
    data = b"".join((value % 256**size).to_bytes(size, "little") for value in values)
    return np.frombuffer(data[: variable.size], np.uint8)
