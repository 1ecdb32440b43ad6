"""What a program registers as it starts: a module for each source file, and its kernels."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tiletwin.hw.compiler.cache import cached
from tiletwin.hw.errors import CompileError
from tiletwin.hw.program.source import Source
from tiletwin.programs.cuda.build import advice_for
from tiletwin.programs.cuda.fat_binary import Entry, best_ptx
from tiletwin.programs.cuda.tools import cuda_tool, identity, run_tool
from tiletwin.programs.sources import ptx_source
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.simulator.checks.compiler import refuse_illegal
from tiletwin.simulator.core.kernel import Kernel
from tiletwin.simulator.loader.linker import load_kernel
from tiletwin.simulator.ptx.parser import parse

DEFAULT_SHARED_LIMIT = 48 << 10  # a kernel must ask before it takes more


@dataclass(eq=False)
class Module:
    """Its PTX is read on first use, since a library may register many that never run."""

    name: str
    forms: list[Entry]
    gpu: Gpu
    scratch: Path

    @cached_property
    def ptx(self) -> Entry:
        if found := best_ptx(self.forms, self.gpu):
            return found
        forms = ", ".join(map(str, self.forms)) or "nothing"
        raise InvalidValueError(
            f"the program holds no PTX that {self.gpu.name} can run: it was built for {forms}. "
            f"{advice_for(self.gpu)}"
        )

    @cached_property
    def source(self) -> Source:
        return ptx_source(self.name, self.ptx.text())


@dataclass(eq=False)
class Function:
    """A kernel, and the attributes that the program has set on it."""

    module: Module
    name: str
    attributes: dict[str, int] = field(default_factory=dict)

    @cached_property
    def kernel(self) -> Kernel:
        return load_kernel(self.module.source, self.name, self.module.gpu)

    @cached_property
    def directives(self) -> dict[str, tuple[int, ...]]:
        return parse(self.module.source.text).functions[self.name].directives

    @cached_property
    def may_signal_host(self) -> bool:
        """Whether it has an access or a fence that is meant to reach the host while it runs."""
        return any(
            "sys" in modifiers or ("volatile" in modifiers and "shared" not in modifiers)
            for modifiers in (step.instruction.modifiers for step in self.kernel.steps)
        )

    @cached_property
    def resources(self) -> dict[str, int]:
        """The registers, static shared bytes and stack that the assembler gives the kernel."""
        ptxas, module = cuda_tool("ptxas"), self.module
        target = str(module.ptx).replace("compute", "sm")
        arch = target if target[-1] in "af" else f"sm_{module.gpu.capability}"

        def assemble() -> dict[str, bytes]:
            path = module.scratch / "kernel.ptx"
            path.write_text(module.source.text, encoding="utf-8")
            command: list[str | Path] = [ptxas, "-v", f"-arch={arch}", "--entry", self.name, path]
            command += ["-o", path.with_suffix(".cubin")]
            return {"log": run_tool(command, module.scratch, "ptxas refuses the kernel").encode()}

        key = ["resources", identity(ptxas), arch, self.name, module.source.text]
        try:
            log = cached(key, assemble)["log"].decode()
        except CompileError:  # nvcc does not ask the assembler when it only makes PTX
            refuse_illegal(module.source, self.kernel, module.gpu)  # this names the user's line
            raise
        return {
            what: int(found[1]) if (found := re.search(rf"(\d+) {what}", log)) else 0
            for what in ("registers", "bytes smem", "bytes stack frame")
        }

    @property
    def static_shared_bytes(self) -> int:
        return self.resources["bytes smem"]

    @property
    def dynamic_shared_limit(self) -> int:
        default = DEFAULT_SHARED_LIMIT - self.static_shared_bytes
        return self.attributes.get("MaxDynamicSharedMemorySize", default)
