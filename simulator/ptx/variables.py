"""Read declarations of registers, variables and parameters."""

import math
from dataclasses import dataclass

from tiletwin.reference.base.integers import round_up
from tiletwin.simulator.ptx.constants import read_constant, read_integer
from tiletwin.simulator.ptx.operands import read_symbol_offset, resolve, starts_name
from tiletwin.simulator.ptx.scopes import Scope
from tiletwin.simulator.ptx.syntax import TYPE_BITS, Constant, Symbol, Variable
from tiletwin.simulator.ptx.tokens import Tokens

SPACES = (".global", ".const", ".shared", ".local", ".param")
MAX_VARIABLE_BYTES = 1 << 30
MAX_INITIAL_ELEMENTS = 1 << 22


@dataclass
class _Kind:
    """What stands between the state space and the name."""

    type: str = ""
    lanes: int = 1
    align: int = 0


def read_registers(tokens: Tokens, scope: Scope) -> None:
    """Read what follows `.reg`, such as `.b32 a, %r<9>;`."""
    kind = _kind(tokens)
    while True:
        name = _new_name(tokens, scope)
        if tokens.accept("<"):
            if kind.lanes > 1 or name in scope.ranges:
                raise tokens.error(f"the range {name}<> must be of scalars, and declared once.")
            scope.ranges[name] = (tokens.integer(), kind.type)
            tokens.expect(">")
        else:
            scope.declare_register(name, kind.type, kind.lanes)
        if not tokens.accept(","):
            return tokens.expect(";")


def read_variables(tokens: Tokens, scope: Scope, extern: bool) -> list[Variable]:
    """Read a statement such as `.shared .align 16 .b8 tile[4096];`."""
    space = tokens.take()[1:]
    kind = _kind(tokens)
    variables = [_variable(tokens, scope, space, kind, extern)]
    while tokens.accept(","):
        variables.append(_variable(tokens, scope, space, kind, extern))
    tokens.expect(";")
    return variables


def read_parameters(tokens: Tokens, scope: Scope) -> list[Variable]:
    """Read a list in parentheses, if one comes next."""
    parameters: list[Variable] = []
    if not tokens.accept("("):
        return parameters
    while not tokens.accept(")"):
        if parameters:
            tokens.expect(",")
        if tokens.peek() not in (".param", ".reg"):
            raise tokens.unexpected("`.param`")
        space = tokens.take()[1:]
        parameters.append(_variable(tokens, scope, space, _kind(tokens), extern=False))
    return parameters


def _kind(tokens: Tokens) -> _Kind:
    kind = _Kind()
    of_pointee = False  # after `.ptr`, a space and an alignment describe what is pointed at
    while tokens.peek().startswith("."):
        word = tokens.peek()[1:]
        if word in TYPE_BITS and not kind.type:
            kind.type = tokens.take()[1:]
        elif word in ("v2", "v4"):
            kind.lanes = int(tokens.take()[2:])
        elif tokens.accept(".align"):
            align = tokens.integer()
            if align.bit_count() != 1:
                raise tokens.error(f"the alignment is {align}, but must be a power of two.")
            kind.align = kind.align if of_pointee else align
        elif tokens.accept(".attribute"):
            tokens.expect("(")
            tokens.expect(".managed")
            tokens.expect(")")
        elif word == "ptr" or (of_pointee and tokens.peek() in SPACES):
            of_pointee = True
            tokens.take()
        else:
            break
    if not kind.type:
        raise tokens.unexpected("a type such as `.b32`")
    return kind


def _new_name(tokens: Tokens, scope: Scope) -> str:
    # At the top of a module, an `.extern` declaration may come before the definition.
    if scope.parent is not None and tokens.peek() in scope.names and tokens.peek(1) != "<":
        raise tokens.error(f"{tokens.peek()} is declared twice in one block. Rename one.")
    return tokens.name()


def _variable(tokens: Tokens, scope: Scope, space: str, kind: _Kind, extern: bool) -> Variable:
    line = tokens.line
    name = _new_name(tokens, scope)
    if space == "reg":
        scope.declare_register(name, kind.type, kind.lanes)
    elif kind.type == "pred":
        raise tokens.error(f"{name} is a predicate in memory. Declare it with `.reg`.")
    else:
        scope.names[name] = Symbol(name + scope.suffix)

    shape = []
    while tokens.accept("["):
        shape.append(0 if tokens.peek() == "]" else read_integer(tokens))
        tokens.expect("]")
    shape += [kind.lanes] if kind.lanes > 1 else []
    element_bytes = max(1, TYPE_BITS[kind.type] // 8)
    if min(shape, default=0) < 0 or math.prod(shape) * element_bytes > MAX_VARIABLE_BYTES:
        raise tokens.error(f"{name} must have between 0 and {MAX_VARIABLE_BYTES} bytes.")

    initial = _initialiser(tokens, scope, shape) if tokens.accept("=") else []
    row = max(1, math.prod(shape[1:]))
    count = math.prod(shape) or round_up(len(initial), row)
    if len(initial) > count:
        raise tokens.error(f"{name} has {count} elements, but {len(initial)} initial values.")
    align = kind.align or element_bytes * kind.lanes
    return Variable(
        name + scope.suffix, space, kind.type, count, align, extern, tuple(initial), line
    )


def _initialiser(tokens: Tokens, scope: Scope, shape: list[int]) -> list[Constant | Symbol]:
    """Flatten nested braces. A short row is filled with zeros, as in C."""
    if not tokens.accept("{"):
        return [_initial_value(tokens, scope)]
    row = max(1, math.prod(shape[1:]))
    values: list[Constant | Symbol] = []
    while not tokens.accept("}"):
        if values:
            tokens.expect(",")
        padding = -len(values) % row if tokens.peek() == "{" else 0
        if len(values) + padding > MAX_INITIAL_ELEMENTS:
            raise tokens.error(f"an initialiser may have {MAX_INITIAL_ELEMENTS} elements at most.")
        values += [Constant(0)] * padding
        values += _initialiser(tokens, scope, shape[1:])
    return values


def _initial_value(tokens: Tokens, scope: Scope) -> Constant | Symbol:
    if not starts_name(tokens.peek()):
        return read_constant(tokens)
    generic = tokens.accept("generic")
    if generic:
        tokens.expect("(")
    symbol = resolve(tokens, scope)
    if not isinstance(symbol, Symbol):
        raise tokens.error("an initial value must be a constant, a variable or a function.")
    if generic:
        tokens.expect(")")
    return Symbol(symbol.name, read_symbol_offset(tokens), generic)
