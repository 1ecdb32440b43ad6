"""Tell volatile flags from volatile data.

To PTX a volatile access is a relaxed atomic one, and so cannot race. That is what a flag needs. But
people also declare data volatile, in the belief that this orders it.

A load that a loop waits on is a flag's, and so is a store of a value that all threads agree on. A
load whose value is stored is data. The rest could be either: a load that only decides a branch, and
a store of a thread's own value. Each is sound beside a flag's access, but two of them are data.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tiletwin.simulator.loader.dataflow import base_of, registers_in
from tiletwin.simulator.ptx.syntax import (
    Function,
    Instruction,
    Label,
    Not,
    Operand,
    Register,
    Special,
    Symbol,
    Vector,
)

_NO_RESULT = ("st", "red", "bra", "brx", "call", "ret", "exit", "stmatrix")
_STEERS = ("bra", "ret", "exit")

_Value: TypeAlias = tuple[str, str]  # a function, and a register or a parameter of it
_THREADS_OWN = "", ""  # the source of all that may differ between threads


class VolatileRoles(NamedTuple):
    """The ids of volatile instructions. Those of flags are in neither set."""

    data: set[int]
    ambiguous: set[int]


def volatile_roles(functions: Sequence[Function]) -> VolatileRoles:
    body = [x for function in functions for x in function.body]
    volatile = [pc for pc, x in enumerate(body) if "volatile" in x.modifiers]
    roles = VolatileRoles(set(), set())
    if not volatile:
        return roles
    flow = _Flow(functions)
    loads = [pc for pc in volatile if body[pc].opcode == "ld"]
    polls = {pc: body[pc] for pc in loads if flow.is_polled(pc)}
    for pc in set(loads).difference(polls):
        load = body[pc]
        # A compiler peels the first turn off a loop, and people write one by hand.
        is_first_poll = any(
            load.operands[1] == poll.operands[1] or (load.location == poll.location is not None)
            for poll in polls.values()
        )
        steers = any(body[user].opcode in _STEERS for user in flow.dependents(pc))
        if not (steers and is_first_poll):
            (roles.ambiguous if steers and not flow.is_stored(pc) else roles.data).add(id(load))
    is_heard = len(roles.data) < len(loads) or any(map(_may_read_a_flag, body))
    for pc in set(volatile).difference(loads):
        if not is_heard:
            roles.data.add(id(body[pc]))
        elif flow.stores_own_value(pc):
            roles.ambiguous.add(id(body[pc]))
    return roles


def _may_read_a_flag(x: Instruction) -> bool:
    return x.opcode in ("atom", "red") or bool({"relaxed", "acquire"} & set(x.modifiers))


def _is_of_parameter(x: Instruction) -> bool:
    return x.opcode in ("ld", "st") and any(y.startswith("param") for y in x.modifiers)


def _results(x: Instruction) -> list[Register]:
    return [] if x.opcode in _NO_RESULT else registers_in(x.operands[:1])


def _values(function: Function, operands: Iterable[Operand | None]) -> Iterator[_Value]:
    for operand in operands:
        if isinstance(operand, Special):
            yield _THREADS_OWN
        elif isinstance(operand, Symbol):
            yield function.name, operand.name
        elif operand is not None:
            registers = registers_in([operand.register if isinstance(operand, Not) else operand])
            yield from ((function.name, register.name) for register in registers)


class _Flow:
    """Which instructions a value can reach, through calls too, going by names alone.

    The functions' bodies are numbered as one.
    """

    def __init__(self, functions: Sequence[Function]) -> None:
        self._functions = {function.name: function for function in functions}
        self._body: list[tuple[Function, Instruction]] = []
        self._feeds: defaultdict[_Value, list[_Value]] = defaultdict(list)
        self._readers: defaultdict[_Value, list[int]] = defaultdict(list)
        self._calls: defaultdict[str, list[int]] = defaultdict(list)  # by callee
        self._targets: list[list[int]] = []
        for function in functions:
            start = len(self._body)
            for x in function.body:
                self._add(function, x)
                names = [y.name for y in x.operands if isinstance(y, Label) and x.opcode == "bra"]
                self._targets.append([start + function.labels[name] for name in names])
        self._loops = [
            range(target, pc + 1)
            for pc, targets in enumerate(self._targets)
            for target in targets
            if target <= pc
        ]
        self._threads_own = _reached([_THREADS_OWN], self._feeds)
        self._loaded: dict[int, set[_Value]] = {}

    def _add(self, function: Function, x: Instruction) -> None:
        results: Sequence[Operand | None] = _results(x)
        sources: list[Operand | None] = [*x.operands[bool(results) :], x.guard]
        if x.opcode == "call":
            self._link(function, x)
        elif _is_of_parameter(x) and x.opcode == "st":
            results = [base_of(x.operands[0])]
        elif _is_of_parameter(x):
            sources.append(base_of(x.operands[1]))
        elif x.opcode in ("ld", "ldu", "atom"):
            self._feeds[_THREADS_OWN] += _values(function, results)
        for value in _values(function, sources):
            self._readers[value].append(len(self._body))
            self._feeds[value] += _values(function, results)
        self._body.append((function, x))

    def _link(self, caller: Function, call: Instruction) -> None:
        results, target, arguments = call.operands[:3]
        assert isinstance(results, Vector) and isinstance(arguments, Vector)
        name = target.name if isinstance(target, Symbol) else None
        for callee in self._functions.values():
            if callee.is_entry or name not in (None, callee.name):  # a pointer may name any
                continue
            self._calls[callee.name].append(len(self._body))
            for argument, parameter in zip(arguments.items, callee.parameters, strict=False):
                for value in _values(caller, [argument]):
                    self._feeds[value].append((callee.name, parameter.name))
            for returned in callee.returns:
                self._feeds[callee.name, returned.name] += _values(caller, results.items)

    def _made_from(self, load: int) -> set[_Value]:
        if load not in self._loaded:
            function, x = self._body[load]
            self._loaded[load] = _reached(_values(function, _results(x)), self._feeds)
        return self._loaded[load]

    def dependents(self, load: int) -> set[int]:
        return {pc for value in self._made_from(load) for pc in self._readers[value]}

    def is_stored(self, load: int) -> bool:
        users = (self._body[pc] for pc in self.dependents(load))
        return any(
            not self._made_from(load).isdisjoint(_values(function, x.operands[1:]))
            for function, x in users
            if x.opcode in ("st", "atom", "red") and not _is_of_parameter(x)
        )

    def stores_own_value(self, pc: int) -> bool:
        function, store = self._body[pc]
        return not self._threads_own.isdisjoint(_values(function, store.operands[1:]))

    def is_polled(self, pc: int) -> bool:
        """Whether a load decides when its loop ends, or tests one global place over and over."""
        load, users = self._body[pc][1], self.dependents(pc)
        for loop in self._loops_around(pc, set()):
            inside = [user for user in users if user in loop]
            for user in inside:
                leaves = any(target not in loop[1:] for target in self._targets[user])
                if leaves or self._body[user][1].opcode in ("ret", "exit"):
                    return True
            address = load.operands[1]
            is_repeated = pc in loop and not any(
                base_of(address) in _results(x) or (x.opcode == "st" and x.operands[0] == address)
                for _, x in self._body[loop.start : loop.stop]
            )
            is_tested = any(self._body[user][1].opcode == "setp" for user in inside)
            if is_repeated and is_tested and "shared" not in load.modifiers:
                return True
        return False

    def _loops_around(self, pc: int, seen: set[str]) -> Iterator[range]:
        """The innermost loop around an instruction, or else around each call of its function."""
        name = self._body[pc][0].name
        if loops := [loop for loop in self._loops if pc in loop]:
            yield min(loops, key=len)
        elif name not in seen:
            seen.add(name)
            for call in self._calls[name]:
                yield from self._loops_around(call, seen)


def _reached(starts: Iterable[_Value], feeds: Mapping[_Value, list[_Value]]) -> set[_Value]:
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(feeds.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
