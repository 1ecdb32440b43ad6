"""Read one instruction, with its guard and operands."""

from tiletwin.simulator.ptx.constants import read_constant, read_integer
from tiletwin.simulator.ptx.refusals import refusal
from tiletwin.simulator.ptx.scopes import Scope
from tiletwin.simulator.ptx.syntax import (
    Address,
    Instruction,
    Location,
    Not,
    Operand,
    Pair,
    PtxError,
    Register,
    Sink,
    Symbol,
    Vector,
)
from tiletwin.simulator.ptx.tokens import Tokens


def read_instruction(tokens: Tokens, scope: Scope, location: Location | None) -> Instruction:
    line = tokens.line
    guard = _predicate(tokens, scope) if tokens.accept("@") else None
    if not tokens.peek()[:1].isalpha():
        raise tokens.unexpected("an instruction")
    opcode, *modifiers = tokens.take().split(".")
    while tokens.peek().startswith(".") and tokens.peek()[1:2].isalpha():
        modifiers.append(tokens.take()[1:])
    try:
        operands = _call_operands(tokens, scope) if opcode == "call" else _list(tokens, scope, ";")
    except PtxError:  # some features have operands of their own kind
        bare = Instruction(opcode, tuple(modifiers), ())
        if reason := refusal(bare):
            raise PtxError(f"{bare.name} {reason}", line) from None
        raise
    return Instruction(opcode, tuple(modifiers), operands, guard, line, location)


def read_symbol_offset(tokens: Tokens) -> int:
    """Read the `+ 8` or `- 8` that may follow a name."""
    return read_integer(tokens) if tokens.peek() in ("+", "-") else 0


def resolve(tokens: Tokens, scope: Scope) -> Operand:
    """Take a name, and return what it stands for."""
    found = scope.look_up(tokens.peek())
    if found is None:
        raise tokens.error(f"{tokens.peek()[:60]!r} is not declared. Is a `;` or `.reg` missing?")
    tokens.take()
    return found


def starts_name(token: str) -> bool:
    return (token[:1].isalpha() or token[:1] in ("%", "$", "_")) and token != "WARP_SZ"


def _list(tokens: Tokens, scope: Scope, closer: str) -> tuple[Operand, ...]:
    if tokens.accept(closer):
        return ()
    items = [_operand(tokens, scope)]
    while tokens.accept(","):
        items.append(_operand(tokens, scope))
    tokens.expect(closer)
    return tuple(items)


def _operand(tokens: Tokens, scope: Scope) -> Operand:
    if tokens.accept("["):
        return _address(tokens, scope)
    if tokens.accept("{"):
        first: Operand = Vector(_list(tokens, scope, "}"))
    elif tokens.peek() == "!" and starts_name(tokens.peek(1)):
        return _predicate(tokens, scope)
    elif starts_name(tokens.peek()):
        first = _named(tokens, scope)
    else:
        return read_constant(tokens)
    return Pair(first, _named(tokens, scope)) if tokens.accept("|") else first


def _named(tokens: Tokens, scope: Scope) -> Operand:
    if tokens.accept("_"):
        return Sink()
    found = resolve(tokens, scope)
    if isinstance(found, Symbol):
        return Symbol(found.name, read_symbol_offset(tokens))
    return found


def _predicate(tokens: Tokens, scope: Scope) -> Register | Not:
    negated = tokens.accept("!")
    line, name = tokens.line, tokens.peek()
    register = resolve(tokens, scope)
    if not isinstance(register, Register) or register.type != "pred":
        raise PtxError(f"{name} is used as a predicate. Declare it with `.reg .pred`.", line)
    return Not(register) if negated else register


def _address(tokens: Tokens, scope: Scope) -> Address:
    base: Register | Symbol | None = None
    if starts_name(tokens.peek()):
        name = tokens.peek()
        found = resolve(tokens, scope)
        if not isinstance(found, Register | Symbol):
            raise tokens.error(f"{name} cannot be an address. Use a register or a variable.")
        base, offset = found, read_symbol_offset(tokens)
    else:
        offset = read_integer(tokens)
    coordinates: tuple[Operand, ...] = ()
    if tokens.accept(","):
        inner = _operand(tokens, scope)
        coordinates = inner.items if isinstance(inner, Vector) else (inner,)
    tokens.expect("]")
    return Address(base, offset, coordinates)


def _call_operands(tokens: Tokens, scope: Scope) -> tuple[Operand, ...]:
    """Read `(results), callee, (arguments), prototype`, where only the callee must be written."""
    results = arguments = Vector(())
    if tokens.accept("("):
        results = Vector(_list(tokens, scope, ")"))
        tokens.expect(",")
    callee = resolve(tokens, scope)
    if tokens.peek() == "," and tokens.peek(1) == "(":
        tokens.position += 2
        arguments = Vector(_list(tokens, scope, ")"))
    prototype = (resolve(tokens, scope),) if tokens.accept(",") else ()
    tokens.expect(";")
    return (results, callee, arguments, *prototype)
