"""Write LLVM IR as if it were Python: arithmetic on a `Value` appends an instruction.

Python's own `for` and `if` run while the code is written, so they unroll and specialise it.
`Function.loop` and `Function.when` write the loops and branches that run later. Every argument,
size and address is an `i64`, and addresses count bytes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias, TypeVar

ValueOrInt: TypeAlias = "Value | int"
T = TypeVar("T")  # a record's fields are ints where it is filled in, and Values where it is read


@dataclass(frozen=True)
class Type:
    """A scalar such as `i32` or `float`, or a vector of `lanes` of them."""

    element: str
    lanes: int | None = None

    def __str__(self) -> str:
        return self.element if self.lanes is None else f"<{self.lanes} x {self.element}>"

    @property
    def suffix(self) -> str:
        """The type as the name of an intrinsic spells it."""
        element = "f32" if self.element == "float" else self.element
        return element if self.lanes is None else f"v{self.lanes}{element}"


I64 = Type("i64")


@dataclass(frozen=True)
class Value:
    """A register or a constant. The operators are those of signed integers, lane by lane."""

    function: "Function"
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def apply(self, opcode: str, other: ValueOrInt) -> "Value":
        return self.function.emit(self.type, f"{opcode} {self}, {self._like(other).name}")

    def compare(self, opcode: str, other: ValueOrInt) -> "Value":
        truth = Type("i1", self.type.lanes)
        return self.function.emit(truth, f"{opcode} {self}, {self._like(other).name}")

    def convert(self, opcode: str, element: str, lanes: int | None = None) -> "Value":
        """Change the element type with `zext`, `fpext`, `bitcast` or the like."""
        target = Type(element, lanes or self.type.lanes)
        if target == self.type:
            return self
        return self.function.emit(target, f"{opcode} {self} to {target}")

    def where(self, condition: "Value", other: ValueOrInt) -> "Value":
        """Keep this value where `condition` holds, and take `other` elsewhere."""
        return self.function.emit(self.type, f"select {condition}, {self}, {self._like(other)}")

    def at_most(self, limit: ValueOrInt) -> "Value":
        return self.where(self < limit, limit)

    def cdiv(self, step: ValueOrInt) -> "Value":
        return (self + step - 1) // step

    def shuffle(self, other: "Value", picks: Sequence[int]) -> "Value":
        """Pick lanes from this vector followed by `other`."""
        result, mask = Type(self.type.element, len(picks)), self.function.indices(picks)
        return self.function.emit(result, f"shufflevector {self}, {other}, {mask}")

    def broadcast(self, lanes: int) -> "Value":
        single = self.convert("bitcast", self.type.element, 1)
        return single.shuffle(single, [0] * lanes)

    def _like(self, other: ValueOrInt) -> "Value":
        return other if isinstance(other, Value) else self.function.constant(other, self.type)

    def __add__(self, other: ValueOrInt) -> "Value":
        return self.apply("add", other)

    def __sub__(self, other: ValueOrInt) -> "Value":
        return self.apply("sub", other)

    def __mul__(self, other: ValueOrInt) -> "Value":
        return self.apply("mul", other)

    def __floordiv__(self, other: ValueOrInt) -> "Value":
        return self.apply("udiv", other)  # only sizes are divided, and none is negative

    def __mod__(self, other: ValueOrInt) -> "Value":
        return self.apply("urem", other)

    def __and__(self, other: ValueOrInt) -> "Value":
        return self.apply("and", other)

    def __or__(self, other: ValueOrInt) -> "Value":
        return self.apply("or", other)

    def __xor__(self, other: ValueOrInt) -> "Value":
        return self.apply("xor", other)

    def __lshift__(self, other: ValueOrInt) -> "Value":
        return self.apply("shl", other)

    def __rshift__(self, other: ValueOrInt) -> "Value":
        return self.apply("lshr", other)

    def __lt__(self, other: ValueOrInt) -> "Value":
        return self.compare("icmp slt", other)

    def __gt__(self, other: ValueOrInt) -> "Value":
        return self.compare("icmp sgt", other)

    def equals(self, other: ValueOrInt) -> "Value":
        return self.compare("icmp eq", other)

    def __bool__(self) -> bool:
        raise TypeError("A Value is known only at run time. Branch with Function.when.")


class Variable:
    """A value that a loop or a branch may replace. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._function, self._type = initial.function, initial.type
        self._slot = self._function.allocate(str(initial.type))
        self.value = initial

    @property
    def value(self) -> Value:
        return self._function.emit(self._type, f"load {self._type}, {self._slot}")

    @value.setter
    def value(self, new: Value) -> None:
        self._function.write(f"store {new}, {self._slot}")


class Function:
    """A function being written. It returns nothing, and works through the addresses it is given.

    >>> double = Function("double", "address")
    >>> (address,) = double.arguments
    >>> double.store(double.load(address, I64) * 2, address)
    >>> "mul i64 %v1, 2" in str(double)
    True
    """

    def __init__(self, name: str, *parameters: str) -> None:
        self.name = name
        self.arguments = [Value(self, I64, f"%{parameter}") for parameter in parameters]
        self._numbers = count()
        self._stack: list[str] = []
        self._body: list[str] = []
        self._needs: dict[str, None] = {}  # declarations and callees, each once and in order

    def __str__(self) -> str:
        """Return a whole module: this function, after everything that it calls."""
        return "\n".join([*self._needs, self._definition()])

    def _definition(self) -> str:
        header = f"define void @{self.name}({', '.join(map(str, self.arguments))}) nounwind {{"
        return "\n  ".join([header, *self._stack, *self._body, "ret void"]) + "\n}\n"

    def write(self, instruction: str) -> None:
        self._body.append(instruction)

    def emit(self, result: Type, instruction: str) -> Value:
        value = Value(self, result, f"%v{next(self._numbers)}")
        self.write(f"{value.name} = {instruction}")
        return value

    def constant(self, number: int, type: Type = I64) -> Value:
        if number == 0:
            return Value(self, type, "zeroinitializer")
        text = str(number) if type.lanes is None else f"splat ({type.element} {number})"
        return Value(self, type, text)

    def indices(self, numbers: Sequence[int]) -> Value:
        lanes = ", ".join(f"i32 {number}" for number in numbers)
        return Value(self, Type("i32", len(numbers)), f"<{lanes}>")

    def allocate(self, contents: str) -> Value:
        """Reserve room on the stack, and return a pointer to it."""
        slot = Value(self, Type("ptr"), f"%slot{next(self._numbers)}")
        self._stack.append(f"{slot.name} = alloca {contents}, align 64")
        return slot

    # Memory. Nothing is assumed about alignment, since numpy promises little.

    def load(self, address: Value, type: Type, mask: Value | None = None) -> Value:
        """Load a value. Lanes outside `mask` touch no memory, and read as zero."""
        if mask is None:
            return self.emit(type, f"load {type}, {_pointer(address)}, align 1")
        name = f"masked.load.{type.suffix}.p0"
        return self.intrinsic(name, type, _pointer(address), mask, self.constant(0, type))

    def store(self, value: Value, address: Value, mask: Value | None = None) -> None:
        if mask is None:
            self.write(f"store {value}, {_pointer(address)}, align 1")
        else:
            self._effect(f"masked.store.{value.type.suffix}.p0", value, _pointer(address), mask)

    def load_fields(self, address: Value, fields: int) -> list[Value]:
        """Load a record that consists of `i64`s."""
        return [self.load(address + 8 * index, I64) for index in range(fields)]

    def copy(self, destination: Value, source: Value, size: Value) -> None:
        volatile = self.constant(0, Type("i1"))
        self._effect("memcpy.p0.p0.i64", _pointer(destination), _pointer(source), size, volatile)

    def prefetch(self, address: Value) -> None:
        """Start fetching a cache line into L2. An address that is not ours does no harm."""
        read, locality, data = (self.constant(n, Type("i32")) for n in (0, 2, 1))
        self._effect("prefetch.p0", _pointer(address), read, locality, data)

    # Calls.

    def intrinsic(self, name: str, result: Type, *arguments: Value) -> Value:
        return self.emit(result, self._intrinsic_call(name, str(result), arguments))

    def _effect(self, name: str, *arguments: Value) -> None:
        self.write(self._intrinsic_call(name, "void", arguments))

    def _intrinsic_call(self, name: str, result: str, arguments: Sequence[Value]) -> str:
        types = ", ".join(str(argument.type) for argument in arguments)
        self._needs[f"declare {result} @llvm.{name}({types})"] = None
        return f"call {result} @llvm.{name}({', '.join(map(str, arguments))})"

    def call(self, callee: "Function | Value", *arguments: ValueOrInt) -> None:
        """Call a finished function, or whichever function is at an address."""
        if isinstance(callee, Function):
            self._needs |= callee._needs | {callee._definition(): None}
        name = f"@{callee.name}" if isinstance(callee, Function) else _pointer(callee).name
        self.write(f"call void {name}({', '.join(str(self._i64(x)) for x in arguments)})")

    def call_for(self, result: Type, address: Value, *arguments: Value) -> Value:
        """Call the C function at an address, and return what it returns."""
        listed = ", ".join(map(str, arguments))
        return self.emit(result, f"call {result} {_pointer(address).name}({listed})")

    # Control flow.

    def leave(self) -> None:
        """Return at once."""
        self.write("ret void")
        self.write(f"unreached{next(self._numbers)}:")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the block only if `condition` holds."""
        number = next(self._numbers)
        self.write(f"br {condition}, label %then{number}, label %after{number}")
        self.write(f"then{number}:")
        yield
        self.write(f"br label %after{number}")
        self.write(f"after{number}:")

    @contextmanager
    def loop(self, start: ValueOrInt, stop: ValueOrInt, step: ValueOrInt = 1) -> Iterator[Value]:
        """Run the block for each index in `range(start, stop, step)`, with a positive step."""
        number = next(self._numbers)
        counter = Variable(self._i64(start))
        with self.when(counter.value < stop):
            self.write(f"br label %loop{number}")
            self.write(f"loop{number}:")
            yield counter.value
            counter.value += step
            self.write(f"br {counter.value < stop}, label %loop{number}, label %done{number}")
            self.write(f"done{number}:")

    def strips(self, size: Value, lanes: int) -> Iterator[tuple[Value, int]]:
        """Cover `range(size)` with two loops: whole vectors, then the rest one by one.

        The body of the caller's `for` is written twice, and given the index and the lane count.
        """
        whole = size - size % lanes
        with self.loop(0, whole, lanes) as index:
            yield index, lanes
        with self.loop(whole, size) as index:
            yield index, 1

    def _i64(self, operand: ValueOrInt) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand)


def _pointer(address: Value) -> Value:
    return address.convert("inttoptr", "ptr")
