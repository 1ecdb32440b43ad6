"""Read a PTX module: its header, variables and functions, and the statements of each function."""

import re
from collections import defaultdict
from functools import lru_cache

from tiletwin.simulator.ptx.operands import read_instruction, read_symbol_offset, resolve
from tiletwin.simulator.ptx.scopes import Scope
from tiletwin.simulator.ptx.syntax import Function, Label, Location, Module, PtxError, Symbol
from tiletwin.simulator.ptx.tokens import END, Tokens, integer_value, is_name
from tiletwin.simulator.ptx.variables import (
    SPACES,
    read_parameters,
    read_registers,
    read_variables,
)

MAX_NESTING = 64

_LINKAGE = (".visible", ".extern", ".weak", ".common")
_FUNCTION_DIRECTIVES = (
    *(".maxntid", ".reqntid", ".minnctapersm", ".maxnctapersm", ".maxnreg", ".noreturn"),
    *(".reqnctapercluster", ".explicitcluster", ".maxclusterrank", ".blocksareclusters"),
    *(".abi_preserve", ".abi_preserve_control"),
)


@lru_cache(maxsize=64)
def parse(text: str) -> Module:
    """Return the syntax tree, which callers share and must not change.

    >>> module = parse(".version 8.0 .target sm_80 .entry k() { .reg .b32 r; mov.b32 r, 7; }")
    >>> module.functions["k"].body[0].name
    'mov.b32'
    """
    tokens = Tokens(text)
    try:
        return _read_module(tokens)
    except RecursionError:
        raise tokens.error("brackets are nested too deeply.") from None


def _read_module(tokens: Tokens) -> Module:
    module = _read_header(tokens)
    scope = Scope()
    while tokens.peek() != END:
        extern = False
        while tokens.peek() in _LINKAGE:
            extern |= tokens.take() == ".extern"
        if tokens.peek() in (".entry", ".func"):
            _read_function(tokens, scope, module)
        elif tokens.peek() in SPACES:
            module.variables |= {v.name: v for v in read_variables(tokens, scope, extern)}
        elif tokens.accept(".alias"):
            alias = tokens.name()
            tokens.expect(",")
            scope.names[alias] = resolve(tokens, scope)
            tokens.expect(";")
        elif not _read_annotation(tokens, module):
            raise tokens.unexpected("a function, a variable or a directive")
    return module


def _read_header(tokens: Tokens) -> Module:
    tokens.expect(".version")
    version = re.fullmatch(r"([0-9]{1,3})\.([0-9]{1,3})", tokens.peek())
    if version is None:
        raise tokens.unexpected("a version such as 8.7")
    tokens.take()
    tokens.expect(".target")
    target, options = tokens.name(), []
    while tokens.accept(","):
        options.append(tokens.name())
    if tokens.accept(".address_size"):
        tokens.expect("64")
    return Module((int(version[1]), int(version[2])), target, is_optimised="debug" not in options)


def _read_annotation(tokens: Tokens, module: Module) -> bool:
    """Read a directive that is meant for the assembler or a debugger, if one comes next."""
    if tokens.accept(".file"):
        number, name = tokens.integer(), tokens.string()
        if tokens.peek().startswith('"'):
            name += "/" + tokens.string()
        module.files[number] = name
        while tokens.accept(","):
            tokens.integer()  # the time stamp and the size
    elif tokens.accept(".section"):
        tokens.take()
        tokens.expect("{")
        while tokens.take() != "}":
            pass
    elif tokens.accept(".pragma"):
        tokens.string()
        while tokens.accept(","):
            tokens.string()
        tokens.expect(";")
    else:
        return False
    return True


def _read_function(tokens: Tokens, outer: Scope, module: Module) -> None:
    line = tokens.line
    is_entry = tokens.take() == ".entry"
    scope = Scope(outer)
    returns = [] if is_entry else read_parameters(tokens, scope)
    function = Function(tokens.name(), is_entry, line, returns=returns)
    outer.names[function.name] = Symbol(function.name)
    function.parameters = read_parameters(tokens, scope)
    function.registers = scope.used

    while tokens.peek() not in ("{", ";"):
        if tokens.peek() in _FUNCTION_DIRECTIVES:
            name = tokens.take()[1:]
            function.directives[name] = _read_integers(tokens)
        elif not _read_annotation(tokens, module):
            break
    # A declaration needs no semicolon where another directive follows it.
    if tokens.accept(";") or tokens.peek() in (*_LINKAGE, ".entry", ".func"):
        module.functions.setdefault(function.name, function)
        return
    if module.functions.get(function.name, function).defined:
        raise PtxError(f"{function.name} is defined twice. Rename one.", line)
    _Body(tokens, module, function).read(scope)
    function.defined = True
    module.functions[function.name] = function


def _read_integers(tokens: Tokens) -> tuple[int, ...]:
    values = [] if integer_value(tokens.peek()) is None else [tokens.integer()]
    while values and tokens.accept(","):
        values.append(tokens.integer())
    return tuple(values)


class _Body:
    """Reads the statements of one function into a flat list."""

    def __init__(self, tokens: Tokens, module: Module, function: Function) -> None:
        self.tokens = tokens
        self.module = module
        self.function = function
        self.labels_by_block = _find_labels(tokens)
        self.blocks = 0
        self.location: Location | None = None
        self.latest_at: dict[tuple[int, int, int], Location] = {}

    def read(self, scope: Scope) -> None:
        """Read one block, from its opening brace to its closing one."""
        tokens = self.tokens
        # A branch may come before its label, so a block's labels are declared on entry.
        for name in self.labels_by_block[tokens.position]:
            scope.names[name] = Label(name + scope.suffix)
        tokens.expect("{")
        while not tokens.accept("}"):
            if tokens.peek() == "{":
                self.blocks += 1
                self.read(Scope(scope, f"#{self.blocks}"))
            elif tokens.peek().startswith("."):
                self._directive(scope)
            elif tokens.peek(1) == ":":
                self._label(scope)
            elif not tokens.accept(";"):
                self.function.body.append(read_instruction(tokens, scope, self.location))

    def _directive(self, scope: Scope) -> None:
        tokens = self.tokens
        extern = tokens.accept(".extern")
        if tokens.accept(".loc"):
            self._location()
        elif tokens.accept(".reg"):
            read_registers(tokens, scope)
        elif tokens.peek() in SPACES:
            self.function.variables |= {v.name: v for v in read_variables(tokens, scope, extern)}
        elif not _read_annotation(tokens, self.module):
            raise tokens.error(f"{tokens.peek()[:40]!r} is no directive that a function may hold.")

    def _label(self, scope: Scope) -> None:
        tokens, function = self.tokens, self.function
        name = tokens.name() + scope.suffix
        if name in function.labels:
            raise tokens.error(f"the label {name} is defined twice. Put each in its own braces.")
        tokens.expect(":")
        if tokens.accept(".branchtargets"):
            targets = [resolve(tokens, scope)]
            while tokens.accept(","):
                targets.append(resolve(tokens, scope))
            labels = tuple(target.name for target in targets if isinstance(target, Label))
            if len(labels) < len(targets):
                raise tokens.error("every branch target must be a label.")
            function.branch_targets[name] = labels
            tokens.expect(";")
        elif tokens.peek() in (".callprototype", ".calltargets"):
            while tokens.take() != ";":
                pass  # the callee that an indirect call reaches brings its own signature
        else:
            function.labels[name] = len(function.body)

    def _location(self) -> None:
        """Read `.loc file line column`, and perhaps `, function_name f, inlined_at file ...`.

        The call site is given by its position alone. Its own callers are those of the latest
        `.loc` that named that position.
        """
        tokens = self.tokens
        position = (tokens.integer(), tokens.integer(), tokens.integer())
        caller = None
        while tokens.accept(","):
            if tokens.accept("function_name"):
                tokens.take()
                read_symbol_offset(tokens)
            else:
                tokens.expect("inlined_at")
                site = (tokens.integer(), tokens.integer(), tokens.integer())
                caller = self.latest_at.get(site) or Location(*site)
        self.location = self.latest_at[position] = Location(*position, caller)


def _find_labels(tokens: Tokens) -> dict[int, list[str]]:
    """Look through a body for labels, and list them by the position of their block's brace."""
    if tokens.peek() != "{":
        raise tokens.unexpected("`{`")
    labels: dict[int, list[str]] = defaultdict(list)
    open_braces = [tokens.position]
    for position in range(tokens.position + 1, len(tokens.texts)):
        token = tokens.texts[position]
        if token == "{":
            open_braces.append(position)
            if len(open_braces) > MAX_NESTING:
                raise PtxError(f"braces may be nested {MAX_NESTING} deep.", tokens.lines[position])
        elif token == "}":
            open_braces.pop()
            if not open_braces:
                return labels
        elif token == ":" and is_name(tokens.texts[position - 1]):
            labels[open_braces[-1]].append(tokens.texts[position - 1])
    raise PtxError("this brace is never closed.", tokens.lines[open_braces[-1]])
