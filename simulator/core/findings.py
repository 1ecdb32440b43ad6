"""What a run found wrong, in a form that reads like a compiler's diagnostics."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from typing import Literal, NamedTuple, TypeAlias, cast

from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError, TiletwinError

Severity: TypeAlias = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

KINDS = (
    *("argument", "assertion", "bank-conflict", "barrier", "compiler", "deadlock", "descriptor"),
    *("divergence", "endless-loop", "fence", "launch-control", "layout", "lifetime", "limit"),
    *("mbarrier", "misaligned", "out-of-bounds", "phase", "race", "registers", "tensor-memory"),
    *("tma", "trap", "unchecked", "uninitialized", "unspecified"),
    *(
        "double-free",
        "host-pointer",
        "host-race",
        "invalid-free",
        "refused",
        "stream-race",
        "use-after-free",
    ),
)

_NOTED_BY_LINE = ("compiler", "unchecked", "unspecified")
_QUOTE_WIDTH = 160
_OTHER_PLACES = 3  # that a merged note quotes
_WAIVING_COMMENT = re.compile(r"tiletwin: waive ([a-z, -]+)")

# Triton's compiler chooses the barriers, fences and layouts, so its users get other advice or none.
_PYTHON_FIXES = {
    "out-of-bounds": "Check the offsets, and give the access a mask= that covers the edge.",
    "uninitialized": "Write these elements first, or leave them out with mask= and other=. If it "
    "is a quotient, rule out a divisor of zero.",
    "race": "Give each program its own elements, or use an atomic. Within one program, put "
    "tl.debug_barrier() between the two.",
    "endless-loop": "Check the loop's condition and its step.",
}


@dataclass(frozen=True)
class SourceLine:
    """A line of the kernel's source, and the call through which it was inlined, if any."""

    file: str
    line: int
    text: str
    caller: "SourceLine | None" = None
    # In an unrolled loop, the compiler's line table may not tell two outer calls apart.
    other_callers: "tuple[SourceLine, ...]" = field(default=(), compare=False)
    ptx: "SourceLine | None" = field(default=None, compare=False)  # the line of ready PTX

    def __hash__(self) -> int:
        return self.line  # the checks look lines up all the time, and few lines share a number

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
        if len(quoted) > 6:  # the middle of a library's chain of templates says little
            through = f"and through {len(quoted) - 5} more calls, from "
            quoted[2:-2] = [(through, quoted[-3][1])]
        quoted += [("or perhaps from ", line) for line in self.other_callers]
        quoted += [("as ", self.ptx)] if self.ptx else []
        return [f"    {label}{line} | {line.text[:_QUOTE_WIDTH]}" for label, line in quoted]


Related: TypeAlias = tuple[str, SourceLine]  # another party to a finding: what it is, and where


@dataclass(kw_only=True)
class Finding:
    """One thing that is wrong with a kernel, however often it happened.

    An error can give a wrong result or a hang on a GPU. A warning happens to work but should be
    mended, or costs speed. A note is the rest, such as a rule that libraries break safely.
    """

    kind: str
    severity: Severity
    message: str
    where: SourceLine
    related: tuple[Related, ...] = ()
    fix: str = ""
    count: int = 1
    _breadth: int = field(default=0, compare=False, repr=False)  # see `Findings.add`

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


class Waiver(NamedTuple):
    """Findings to leave out: those of a kind, perhaps only where they quote a file or a line."""

    kind: str
    file: str = ""
    line: int = 0

    @classmethod
    def parse(cls, text: str) -> "Waiver":
        """Read KIND, KIND:LINE, KIND:FILE or KIND:FILE:LINE.

        >>> Waiver.parse("race:kernel.cu:12"), Waiver.parse("race:12").line
        (Waiver(kind='race', file='kernel.cu', line=12), 12)
        """
        if not isinstance(text, str):
            raise InvalidTypeError(f'a waiver is {text!r}, but must be text such as "race:12".')
        kind, _, place = text.partition(":")
        if kind not in KINDS:
            raise InvalidValueError(
                f"the waiver {text!r} must start with a kind of finding, as in race:kernel.cu:12. "
                f"The kinds are {', '.join(KINDS)}."
            )
        file, _, line = place.rpartition(":")
        if line.isdecimal() and int(line) == 0:
            raise InvalidValueError(f"the waiver {text!r} names line 0, but lines count from 1.")
        return cls(kind, file, int(line)) if line.isdecimal() else cls(kind, place)

    def covers(self, finding: Finding) -> bool:
        return finding.kind == self.kind and any(
            self.line in (0, line.line) and f"/{line.file}".endswith(self._tail)
            for line in finding.lines
        )

    @property
    def _tail(self) -> str:
        return self.file and "/" + self.file.lstrip("/")


def parse_waivers(texts: Iterable[str]) -> list[Waiver]:
    """One waiver needs no list around it."""
    is_many = isinstance(texts, Iterable) and not isinstance(texts, str)
    return list(map(Waiver.parse, texts if is_many else [cast(str, texts)]))


def _is_waived_in_source(finding: Finding) -> bool:
    comments = (_WAIVING_COMMENT.search(line.text) for line in finding.lines)
    return any(finding.kind in re.split("[, ]+", found[1]) for found in comments if found)


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Merge findings of one kind between the same source lines, of one launch or of many.

    Errors come first, and otherwise the order stays, so that causes come before their effects.
    What working code does safely takes one note of each kind, however many lines do it.
    """
    findings = sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
    found: dict[Hashable, Finding] = {}
    for finding in findings:
        parties = frozenset(finding.parties)
        # Either party to a race may come second, and so be the one that it is found at. Its lesser
        # instances are left to the worst and broadest, whose fix mends them too.
        is_race = finding.kind == "race"
        key: Hashable = (finding.kind, is_race or (finding.severity, finding.where), parties)
        is_liberty = (
            finding.severity == "note" and finding.kind not in _NOTED_BY_LINE and key not in found
        )
        key = finding.kind if is_liberty else key
        if (first := found.get(key)) is None:
            found[key] = replace(finding)
            continue
        first.count += finding.count
        is_broader = finding.severity == first.severity and finding._breadth > first._breadth
        if is_broader and not is_liberty:
            found[key] = replace(finding, count=first.count)
        others = sum(label == "the like" for label, _ in first.related)
        if is_liberty and finding.where not in first.parties and others < _OTHER_PLACES:
            first.related += (("the like", finding.where),)
    # A barrier that mends a race between warps often mends those within one, so they come first.
    races = [x for x in found.values() if x.kind == "race"]
    in_turn = iter(sorted(races, key=lambda x: (SEVERITIES.index(x.severity), not x._breadth)))
    return [next(in_turn) if x.kind == "race" else x for x in found.values()]


def summary(findings: Iterable[Finding], waived: Sequence[Finding] = ()) -> str:
    """Count findings in a few words, such as "1 error, 2 notes, 1 waived"."""
    counts = Counter(finding.severity for finding in findings)
    parts = [f"{counts[x]} {x}{'s' * (counts[x] > 1)}" for x in SEVERITIES if counts[x]]
    return ", ".join([*(parts or ["no findings"]), *[f"{len(waived)} waived"] * bool(waived)])


@dataclass
class _Entry:
    finding: Finding
    excuses: list[Callable[[], str]] | None  # one for each time; None if one time had none
    explains: Sequence[str]

    def judged(self) -> Finding:
        why = ""
        for excuse in self.excuses or ():
            if not (why := excuse()):
                break
        if not why:
            return self.finding
        return replace(self.finding, severity="note", message=f"{self.finding.message} {why}")


class Findings:
    """A run's findings."""

    def __init__(self, waivers: Sequence[Waiver] = ()) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._endings: list[Finding] = []
        self.waivers = waivers
        self.is_muted = False
        self._verdict: tuple[list[Finding], list[Finding]] | None = None

    def counts(self) -> dict[Hashable, int]:
        return {key: entry.finding.count for key, entry in self._entries.items()}

    def has_added(self, kind: str, since: dict[Hashable, int]) -> bool:
        found = ((key, entry.finding) for key, entry in self._entries.items())
        return any(x.kind == kind and x.count > since.get(key, 0) for key, x in found)

    def awaits_excuses(self, since: dict[Hashable, int]) -> bool:
        """Whether anything added since `counts` will be judged by the branches that were taken."""
        entries = self._entries.items()
        return any(x.excuses and x.finding.count > since.get(key, 0) for key, x in entries)

    def repeat(self, since: dict[Hashable, int], times: int) -> None:
        """Count again, `times` over, all that has been added since `counts` returned `since`."""
        for key, entry in self._entries.items():
            entry.finding.count += (entry.finding.count - since.get(key, 0)) * times

    def add(
        self,
        kind: str,
        severity: Severity,
        where: SourceLine,
        message: str,
        *,
        fix: str = "",
        related: Sequence[Related] = (),
        excuse: Callable[[], str] | None = None,
        explains: Sequence[str] = (),
        breadth: int = 0,
        is_final: bool = False,
    ) -> None:
        """Note one occurrence.

        excuse: is asked at the end why this one was harmless. If all were, the finding is a note.
        explains: kinds of finding that, at the same lines, are only this one's effects.
        breadth: of findings that merge, the broadest is shown, since its fix mends the others.
        is_final: it ends the run. The rest of the kernel goes unchecked, so it cannot be waived.
        """
        if self.is_muted and not is_final:
            return
        self._verdict = None
        key = kind, severity, where, frozenset(line for _, line in related), fix, breadth
        entry = self._entries.get(key)
        if entry is None:
            if where.file.endswith(".py") and kind != "argument":
                fix = _PYTHON_FIXES.get(kind, "") if severity != "note" else ""
            finding = Finding(
                kind=kind,
                severity=severity,
                message=message[0].upper() + message[1:],
                where=where,
                related=tuple(related),
                fix=fix,
                count=0,
                _breadth=breadth,
            )
            entry = self._entries[key] = _Entry(finding, [], explains)
            self._endings += [finding] * is_final
        entry.finding.count += 1
        if excuse is None or severity == "note":
            entry.excuses = None
        elif entry.excuses is not None:
            entry.excuses.append(excuse)

    def reconsider(self) -> None:
        """The run has gone on, which may have changed counts and excuses."""
        self._verdict = None

    def sorted(self) -> list[Finding]:
        """What is not waived: errors, then warnings, then notes."""
        return self._judge()[0].copy()

    def ending(self) -> Finding | None:
        """The error that ended the run, if one did."""
        return next(iter(self._endings), None)

    def waived(self) -> list[Finding]:
        return self._judge()[1].copy()

    def _judge(self) -> tuple[list[Finding], list[Finding]]:
        if self._verdict is not None:
            return self._verdict
        found = [(entry.judged(), entry.explains) for entry in self._entries.values()]
        effects = {
            (kind, line)
            for cause, kinds in found
            for kind in kinds
            for line in cause.parties
            if cause.severity == "error"
        }
        # The note on an unwritten read says nothing that the finding on its use does not.
        used = {f.where for f, _ in found if f.kind == "uninitialized" and f.severity != "note"}
        kept: list[Finding] = []
        waived: list[Finding] = []
        for finding, _ in found:
            if any(finding is ending for ending in self._endings):
                kept.append(finding)
            elif (finding.kind, finding.where) in effects or (
                (finding.kind, finding.severity) == ("uninitialized", "note")
                and finding.where in used
            ):
                continue
            elif _is_waived_in_source(finding) or any(w.covers(finding) for w in self.waivers):
                waived.append(finding)
            else:
                kept.append(finding)
        self._verdict = merged(kept), merged(waived)
        return self._verdict
