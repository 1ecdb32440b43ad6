"""What a run found wrong, in a form that reads like a compiler's diagnostics."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Literal, TypeAlias

from tiletwin.reference.base.errors import TiletwinError

Severity: TypeAlias = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

_QUOTE_WIDTH = 160


@dataclass(frozen=True)
class SourceLine:
    """A line of the kernel's source, and the call through which it was inlined, if any."""

    file: str
    line: int
    text: str
    caller: "SourceLine | None" = None
    # In an unrolled loop, the compiler's line table may not tell two outer calls apart.
    other_callers: "tuple[SourceLine, ...]" = field(default=(), compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def chain(self) -> Iterator["SourceLine"]:
        """This line, then each of its callers, out to the kernel's own line."""
        line: SourceLine | None = self
        while line is not None:
            yield line
            line = line.caller

    def quote(self) -> list[str]:
        labels = chain([""], repeat("called from "))
        quoted = [*zip(labels, self.chain(), strict=False)]
        quoted += [("or perhaps from ", line) for line in self.other_callers]
        return [f"    {label}{line} | {line.text[:_QUOTE_WIDTH]}" for label, line in quoted]


Related: TypeAlias = tuple[str, SourceLine]  # another party to a finding: what it is, and where


@dataclass(kw_only=True)
class Finding:
    """One thing that is wrong with a kernel, however often it happened.

    An error can give a wrong result or a hang. A warning breaks a rule of the PTX manual that
    working kernels also break, or costs speed. A note is something to know about the result.
    """

    kind: str
    severity: Severity
    message: str
    where: SourceLine
    related: tuple[Related, ...] = ()
    fix: str = ""
    count: int = 1

    @property
    def file(self) -> str:
        return self.where.file

    @property
    def line(self) -> int:
        """The number of the source line at fault."""
        return self.where.line

    @property
    def parties(self) -> tuple[SourceLine, ...]:
        """The line at fault, and then the related ones."""
        return self.where, *(where for _, where in self.related)

    @property
    def lines(self) -> tuple[SourceLine, ...]:
        """Every line that the finding quotes: each party's, and their callers'."""
        return tuple(line for party in self.parties for line in party.chain())

    def __str__(self) -> str:
        repeats = f" ({self.count} times)" if self.count > 1 else ""
        text = [f"{self.where}: {self.severity}: {self.kind}: {self.message}{repeats}"]
        text += self.where.quote()
        for label, where in self.related:
            text += [f"  {label}:", *where.quote()]
        if self.fix:
            text.append(f"  fix: {self.fix}")
        return "\n".join(text)


class KernelError(TiletwinError, RuntimeError):
    """A simulated kernel did something wrong. `findings` holds the errors."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__(findings)
        self.findings = list(findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class Trap(Exception):
    """Raised by an instruction that cannot go on. The run ends, with an error at its line."""

    def __init__(self, kind: str, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.fix = fix


class Findings:
    """A run's findings. Those of one kind, between the same lines, are merged."""

    def __init__(self) -> None:
        self._merged: dict[Hashable, Finding] = {}
        self.is_muted = False

    def counts(self) -> dict[Hashable, int]:
        return {key: finding.count for key, finding in self._merged.items()}

    def repeat(self, since: dict[Hashable, int], times: int) -> None:
        """Count again, `times` over, all that has been added since `counts` returned `since`."""
        for key, finding in self._merged.items():
            finding.count += (finding.count - since.get(key, 0)) * times

    def add(
        self,
        kind: str,
        severity: Severity,
        where: SourceLine,
        message: str,
        *,
        fix: str = "",
        related: Sequence[Related] = (),
    ) -> None:
        if self.is_muted:
            return
        key = kind, severity, where, frozenset(line for _, line in related), fix
        if key in self._merged:
            self._merged[key].count += 1
            return
        self._merged[key] = Finding(
            kind=kind,
            severity=severity,
            message=message[0].upper() + message[1:],
            where=where,
            related=tuple(related),
            fix=fix,
        )

    def sorted(self) -> list[Finding]:
        """Errors first, and otherwise in the order found, so causes come before their effects."""
        found = list(self._merged.values())
        # A read that overtakes its write also sees unwritten bytes, but the race is the cause.
        racing = {where for f in found if f.kind == "race" for where in f.parties}
        found = [f for f in found if f.kind != "uninitialized" or f.where not in racing]
        # The warning on such a read says nothing that the error on its use does not.
        used = {f.where for f in found if f.kind == "uninitialized" and f.severity == "error"}
        found = [
            f
            for f in found
            if f.kind != "uninitialized" or f.severity == "error" or f.where not in used
        ]
        return sorted(found, key=lambda finding: SEVERITIES.index(finding.severity))
