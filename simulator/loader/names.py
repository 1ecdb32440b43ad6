"""Find the user's own names and lines for what the PTX holds."""

import re
from dataclasses import replace

from tiletwin.hw.compiler.unit import unquote
from tiletwin.hw.program.source import Source
from tiletwin.hw.program.symbols import find_symbol, kernel_names
from tiletwin.hw.program.symbols import plain_name as plain_name
from tiletwin.simulator.alu import OPCODES
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.ptx.syntax import Function, Instruction, Location, Module

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ASM = re.compile(r"\b(asm|__asm__)\b")
_ASM_LINES = 64
_DECLARATION = re.compile(r"(.*\W)(\w+)")


class SourceMap:
    """Turns an instruction into the line that a finding should quote."""

    def __init__(self, source: Source, ptx: str, module: Module) -> None:
        self._ptx_name = source.name if source.is_ptx else f"{source.name} (PTX)"
        self._ptx_lines = ptx.split("\n")
        self._files: dict[int, tuple[str, list[str]]] = {}
        self._chains: dict[tuple[str, str, str], list[SourceLine]] = {}
        self._known: dict[Location, SourceLine | None] = {}
        paths = {number: unquote(path) for number, path in module.files.items()}
        # Ready PTX may come with the files that it was compiled from, as its headers.
        quotable, aliases = (
            dict(source.headers) if source.is_ptx else source.files,
            dict(source.aliases),
        )
        for number, path in paths.items():
            if (name := aliases.get(path, path)) in quotable:
                self._files[number] = name, source.lines(name)
        self._paths = paths if source.is_ptx else {}

    def line_of(self, instruction: Instruction, nearby: SourceLine | None) -> SourceLine:
        """The instruction's source line; or, where the compiler gives none, the one `nearby`."""
        found = self._locate(instruction.location) or nearby
        if found is not None and self._files and found.file != self._ptx_name:
            return self._with_other_callers(instruction, found)
        text = " ".join(self._ptx_lines[instruction.line - 1].split())
        return SourceLine(self._ptx_name, instruction.line, text, self._origin(instruction))

    def _with_other_callers(self, instruction: Instruction, where: SourceLine) -> SourceLine:
        """Add the other chains of calls that an unrolled copy of an instruction may belong to.

        A line table gives a call by its position, and that call's own callers only the first time.
        """
        if where.caller is None or where.caller.caller is None or instruction.opcode in OPCODES:
            return where
        key = instruction.name, str(where), str(where.caller)
        chains = self._chains.setdefault(key, [])
        if where not in chains:
            chains.append(where)
            return where
        ours = set(map(str, where.chain()))
        forks = (next((x for x in other.chain() if str(x) not in ours), None) for other in chains)
        return replace(where, other_callers=tuple(dict.fromkeys(filter(None, forks))))

    def _origin(self, instruction: Instruction) -> SourceLine | None:
        """Ready PTX may name a source that we were not given. It is cited, and never opened."""
        location = instruction.location
        if location is None or not location.line or location.file not in self._paths:
            return None
        return SourceLine(self._paths[location.file], location.line, "")

    def _locate(self, location: Location | None) -> SourceLine | None:
        if location is None:
            return None
        if location not in self._known:
            line = self._locate(location.inlined_at)
            # Lines inside NVIDIA's own headers are left out: the caller's line says more.
            name, lines = self._files.get(location.file, ("", []))
            if 0 < location.line <= len(lines):
                number = _statement_start(lines, location.line)
                line = SourceLine(name, number, lines[number - 1].strip(), line)
            self._known[location] = line
        return self._known[location]


def _statement_start(lines: list[str], number: int) -> int:
    """The compiler puts an asm statement at its last line, but the first one says what it does."""
    for earlier in range(number, max(number - _ASM_LINES, 0), -1):
        text = _COMMENT.sub("", lines[earlier - 1]).strip()
        if earlier < number and text.endswith((";", "{", "}")):
            break
        if _ASM.search(text):
            return earlier
    return number


def find_entry(module: Module, entry: str) -> Function:
    """Look a kernel up by its symbol, or by its C++ name."""
    return module.functions[find_symbol(_entry_symbols(module), entry)]


def entry_names(module: Module) -> list[str]:
    return kernel_names(_entry_symbols(module))


def _entry_symbols(module: Module) -> list[str]:
    return [f.name for f in module.functions.values() if f.is_entry and f.defined]


def read_signature(source: Source, function: Function) -> dict[str, str]:
    """Read each parameter's name and type from the source, since PTX only numbers them."""
    count = len(function.parameters)
    name = re.escape(plain_name(function.name))
    texts = [text for _, text in source.headers] if source.is_ptx else [source.text]
    text = "".join(_COMMENT.sub("", text) for text in texts if re.search(name, text))
    for signature in re.finditer(rf"\b{name}\s*\(([^;{{}}()]*)\)\s*{{", text):
        declarations = re.sub(r"<[^<>]*>|\[[^\]]*\]|=[^,]*", "", signature[1]).split(",")
        parts = [_DECLARATION.fullmatch(" ".join(part.split())) for part in declarations]
        types = {part[2]: part[1].strip() for part in parts if part}
        if len(types) == len(parts) == count:
            return types
    return {f"argument {index}": "" for index in range(count)}
