"""Turn LLVM IR into machine code in this process, with llvmlite and no C compiler."""

import ctypes
import threading
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tiletwin.hw.compiler.cache import cached
from tiletwin.hw.cpu.ir import Function
from tiletwin.hw.cpu.targets import Target

_LLVM = threading.Lock()  # one thread at a time may use LLVM's global context
_ENGINES: list[Any] = []  # each owns some code, whose bare address other code may hold


@dataclass(frozen=True)
class Routine:
    """A loaded function. Calling it through ctypes releases the GIL."""

    address: int
    call: Any


def load(function: Function, target: Target) -> Routine:
    """Compile a function, or fetch it from the disk cache, and make it callable."""
    from llvmlite import binding

    text = str(function)
    with _LLVM:
        machine = _machine(target, binding.get_process_triple())
        key = [binding.llvm_version_info, machine.triple, target.features, text]
        files = cached(key, lambda: {"object": machine.emit_object(_optimize(text, machine))})
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
        engine.add_object_file(binding.ObjectFileRef.from_data(files["object"]))
        engine.finalize_object()
        _ENGINES.append(engine)
        address = engine.get_function_address(function.name)
    return Routine(address, signature(len(function.arguments))(address))


def wrap(function: Callable[..., None], arguments: int) -> Routine:
    """Give a Python function an address, at which generated code can call it."""
    call = signature(arguments)(function)
    return Routine(address_of(call), call)


def address_of(function: Any) -> int:
    """Return the address of a ctypes function."""
    return ctypes.c_size_t.from_buffer(function).value


class Fields:
    """A record of `i64`s in memory, as `Function.load_fields` reads it."""

    def __init__(self, values: Iterable[int]) -> None:
        self._memory = array("q", values)
        self.address = self._memory.buffer_info()[0]


def signature(arguments: int) -> Any:
    """Return the ctypes type of a generated function."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)


def _machine(target: Target, triple: str) -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # No CPU model is named, so the code uses the target's features and no others.
    features = ",".join(f"+{feature}" for feature in target.features)
    return binding.Target.from_triple(triple).create_target_machine(
        features=features, opt=3, jit=True
    )


def _optimize(text: str, machine: Any) -> Any:
    """Move variables into registers. The generator has already unrolled and vectorised."""
    from llvmlite import binding

    module = binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    options = binding.create_pipeline_tuning_options()
    passes.run(module, binding.create_pass_builder(machine, options))
    return module
