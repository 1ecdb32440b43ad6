"""What the compiler and the assembler know that the PTX no longer shows."""

import re

from tiletwin.hw.compiler import assembler_errors, compile_ptx
from tiletwin.hw.errors import CompileError, UnavailableError
from tiletwin.hw.program.source import Source
from tiletwin.reference.base.gpus import Gpu
from tiletwin.simulator.core.findings import Findings, Severity
from tiletwin.simulator.core.kernel import Kernel

# Most of the compiler's other warnings are about style, and NVIDIA's own samples draw some of them.
_SERIOUS = re.compile(
    r"redefin|missing return|does not return|out of range|past the end|by zero|shift count|overflow"
    r'|use of "="|incompatible with corresponding format|local variable|stack memory'
)
_ONLY_IN_CPP20 = re.compile(r"volatile.* deprecated|deprecated.*volatile")
_SHOWN = 8  # of the assembler's errors


def refuse_illegal(source: Source, kernel: Kernel, gpu: Gpu) -> str:
    """Raise if the assembler would. If there is none that can judge, return the reason."""
    try:
        errors = assembler_errors(source, gpu.arch)
    except UnavailableError as error:
        return str(error)
    if not errors:
        return ""
    ptx = compile_ptx(source, gpu.arch).split("\n")
    places = {step.instruction.line: step.where for step in kernel.steps}
    text = [f"{source.name} cannot run on {gpu.name} ({gpu.arch}): the assembler refuses it."]
    for found in errors[:_SHOWN]:
        if where := places.get(found.line):
            text += [f"{where}: {found.message}", *where.quote()]
        else:
            text += [str(found), *(f"    {x.strip()}" for x in ptx[found.line - 1 : found.line])]
    raise CompileError("\n".join(text))


def report_compilers_view(kernel: Kernel, why_not_assembled: str, findings: Findings) -> None:
    for topic, where, message in kernel.warnings:
        if topic == "unset":
            message = f"{message}, says the compiler, which may then give it any value."
            findings.add("uninitialized", "warning", where, message, fix="Give it a value first.")
        elif topic == "other" and not _ONLY_IN_CPP20.search(message):
            severity: Severity = "warning" if _SERIOUS.search(message) else "note"
            findings.add("compiler", severity, where, f"the compiler warns: {message}")
    if why_not_assembled:
        findings.add(
            "unchecked",
            "note",
            kernel.steps[kernel.entry.start].where,
            f"no assembler was asked whether this GPU can run the kernel: {why_not_assembled}",
        )
