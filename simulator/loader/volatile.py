"""Tell volatile flags from volatile data.

To PTX a volatile access is a relaxed atomic one, and so cannot race. That is what a flag needs. But
people also declare data volatile, in the belief that this orders it. A flag is what a loop waits
on, or what only decides a branch. Any other volatile load is judged as a plain one.
"""

from collections.abc import Iterator

from tiletwin.simulator.loader.dataflow import base_of, registers_in
from tiletwin.simulator.ptx.syntax import Function, Instruction, Label, Not, Register

_NO_RESULT = ("st", "red", "bra", "brx", "call", "ret", "exit", "stmatrix")


def volatile_data(function: Function) -> list[Instruction]:
    """The volatile loads and stores that are not of a flag."""
    body = function.body
    volatile = [pc for pc, x in enumerate(body) if "volatile" in x.modifiers]
    if not volatile:
        return []
    flow = _Flow(function)
    loads = [pc for pc in volatile if body[pc].opcode == "ld"]
    polls = [body[pc] for pc in loads if flow.is_polled(pc)]
    flags = {id(poll) for poll in polls}
    for pc in loads:
        load, users = body[pc], [body[user] for user in flow.dependents(pc)]
        # A compiler peels the first turn off a loop, and people write one by hand.
        is_first_poll = any(
            load.operands[1] == poll.operands[1] or (load.location == poll.location is not None)
            for poll in polls
        )
        is_passed_on = any(x.opcode == "st" and x.modifiers[0].startswith("param") for x in users)
        if is_passed_on or (
            any(x.opcode in ("bra", "ret", "exit") for x in users)
            and (is_first_poll or not flow.is_stored(pc))
        ):
            flags.add(id(load))
    is_heard = flags or not function.is_entry or any(map(_may_read_a_flag, body))
    return [body[pc] for pc in (loads if is_heard else volatile) if id(body[pc]) not in flags]


def _may_read_a_flag(x: Instruction) -> bool:
    return x.opcode in ("atom", "red", "call") or bool({"relaxed", "acquire"} & set(x.modifiers))


def _results(x: Instruction) -> list[Register]:
    return [] if x.opcode in _NO_RESULT else registers_in(x.operands[:1])


class _Flow:
    """Which instructions a value can reach, going by registers' names alone."""

    def __init__(self, function: Function) -> None:
        self._body, self._labels = function.body, function.labels
        self._readers: dict[Register, list[int]] = {}
        for pc, x in enumerate(self._body):
            guard = [x.guard] if x.guard else []
            for register in registers_in([*x.operands[bool(_results(x)) :], *guard]):
                self._readers.setdefault(register, []).append(pc)
            for operand in (*x.operands, *guard):
                if isinstance(operand, Not):
                    self._readers.setdefault(operand.register, []).append(pc)
        self._loops = [
            range(target, pc + 1)
            for pc in range(len(self._body))
            for target in self._targets(pc)
            if target <= pc
        ]
        self._reached: dict[int, tuple[set[int], set[Register]]] = {}

    def dependents(self, load: int) -> set[int]:
        return self._reach(load)[0]

    def is_stored(self, load: int) -> bool:
        users, values = self._reach(load)
        return any(
            x.opcode in ("st", "atom", "red") and values & set(registers_in(x.operands[1:]))
            for x in (self._body[pc] for pc in users)
        )

    def is_polled(self, pc: int) -> bool:
        """Whether a load decides when its loop ends, or reads one global place over and over."""
        load, loops = self._body[pc], [loop for loop in self._loops if pc in loop]
        if not loops:
            return False
        loop = min(loops, key=len)
        for user in self.dependents(pc).intersection(loop):
            leaves = any(target not in loop[1:] for target in self._targets(user))
            if leaves or self._body[user].opcode in ("ret", "exit"):
                return True
        address = load.operands[1]
        return "shared" not in load.modifiers and not any(
            base_of(address) in _results(x) or (x.opcode == "st" and x.operands[0] == address)
            for x in self._body[loop.start : loop.stop]
        )

    def _targets(self, pc: int) -> Iterator[int]:
        x = self._body[pc]
        labels = [y.name for y in x.operands if isinstance(y, Label)] if x.opcode == "bra" else []
        return (self._labels[name] for name in labels if name in self._labels)

    def _reach(self, load: int) -> tuple[set[int], set[Register]]:
        if load not in self._reached:
            users, pending = set[int](), _results(self._body[load])
            values = set(pending)
            while pending:
                for pc in self._readers.get(pending.pop(), ()):
                    users.add(pc)
                    new = [x for x in _results(self._body[pc]) if x not in values]
                    values.update(new)
                    pending += new
            self._reached[load] = users, values
        return self._reached[load]
