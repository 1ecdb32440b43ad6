"""Find the user's own names and lines for what the PTX holds."""

import re
from dataclasses import replace

from tiletwin.hw.compiler import compiler_warnings
from tiletwin.hw.compiler.unit import unquote
from tiletwin.hw.program.includes import INSTALLED
from tiletwin.hw.program.source import Source
from tiletwin.hw.program.symbols import find_symbol, kernel_names
from tiletwin.hw.program.symbols import plain_name as plain_name
from tiletwin.simulator.alu import OPCODES
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.kernel import WarningAtLine
from tiletwin.simulator.loader.user_files import is_library, lines_on_disk, shown_path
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
        self._is_ready = source.is_ptx
        given = {name: name for name in source.files} | dict(source.aliases)
        for number, quoted in module.files.items():
            path = unquote(quoted)
            if path.startswith(INSTALLED):
                continue
            if path in given and not (source.is_ptx and path == source.name):
                self._files[number] = given[path], source.lines(given[path])
            elif source.is_ptx and not is_library(path):
                self._files[number] = shown_path(path), lines_on_disk(path)

    def line_of(self, instruction: Instruction, nearby: SourceLine | None) -> SourceLine:
        """The instruction's source line; or, where the compiler gives none, the one `nearby`."""
        text = " ".join(self._ptx_lines[instruction.line - 1].split())
        ptx = SourceLine(self._ptx_name, instruction.line, text)
        found = self._locate(instruction.location) or nearby
        if found is None or found.file == self._ptx_name:
            return ptx
        found = self._with_other_callers(instruction, found)
        return replace(found, ptx=ptx) if self._is_ready else found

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

    def _locate(self, location: Location | None) -> SourceLine | None:
        if location is None:
            return None
        if location not in self._known:
            line = self._locate(location.inlined_at)
            # Lines inside a library's headers are left out: the caller's line says more.
            name, lines = self._files.get(location.file, ("", []))
            if 0 < location.line <= len(lines):
                is_python = name.endswith(".py")
                number = location.line if is_python else _statement_start(lines, location.line)
                line = SourceLine(name, number, lines[number - 1].strip(), line)
            elif name and location.line and self._is_ready:  # the file is gone, or has changed
                line = SourceLine(name, location.line, "", line)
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


def warnings_for(source: Source, arch: str, module: Module, entry: Function) -> list[WarningAtLine]:
    """The compiler's warnings, but for those within the lines of the source's other kernels."""
    spans = [
        _span_of(function, module)
        for function in module.functions.values()
        if function.is_entry and function.body
    ]
    own = _span_of(entry, module) if entry.body else ("", range(0))
    found = []
    for warning in compiler_warnings(source, arch):
        inside = [span for span in spans if warning.file == span[0] and warning.line in span[1]]
        if own in inside or not inside:
            lines = source.lines(warning.file) if warning.file in source.files else []
            text = "".join(lines[warning.line - 1 : warning.line]).strip()
            where = SourceLine(warning.file, warning.line, text)
            found.append(WarningAtLine(warning.topic, where, warning.message))
    return found


def _span_of(function: Function, module: Module) -> tuple[str, range]:
    """The file and the lines that a function's own statements are in."""
    places = [x.location for x in function.body if x.location and x.location.line]
    own = [place for place in places if place.inlined_at is None]
    if not own:
        return "", range(0)
    lines = [place.line for place in own if place.file == own[0].file]
    return unquote(module.files.get(own[0].file, "")), range(min(lines), max(lines) + 1)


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
