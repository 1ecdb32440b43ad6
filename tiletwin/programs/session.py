"""One program's run: its device, how each launch is run, and what the user is told on the way."""

import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np

from tiletwin.hw.program.launches import Dim3
from tiletwin.programs import clock
from tiletwin.programs.forecast import Forecast, remark_on_loop
from tiletwin.programs.launches import Launch, Outcome
from tiletwin.programs.repeats import Repeats, Turn
from tiletwin.reference.base.arguments import as_integer
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.gpus import Gpu
from tiletwin.simulator import Device, Finding, KernelError, SourceLine, Stream
from tiletwin.simulator.checks.coverage import OTHER_SEEDS
from tiletwin.simulator.core.streams import Moment
from tiletwin.simulator.loader.linker import load_kernel

INCOMPLETE = (
    "OUTPUTS ARE INCOMPLETE: only a sample of each launch's CTAs ran. Whatever the program prints "
    "or checks from them is wrong, and a fault in another CTA is not found."
)


@dataclass
class Row:
    """The launches of one kernel at one size, for the table. `ways` counts how they were run."""

    name: str
    shape: str
    where: SourceLine
    ways: Counter[str] = field(default_factory=Counter)
    seconds: float | None = None  # predicted, for the latest of them
    host_seconds: float = 0.0


class Session:
    """Runs a program's launches on `device`, and keeps what is needed to report on them."""

    def __init__(
        self,
        gpu: str | Gpu = "h100",
        *,
        kernels: str | Sequence[str] = (),
        sample: bool = False,
        all_configs: bool = False,
        seed: int = 0,
        max_steps: int | None = None,
        waive: str | Sequence[str] = (),
    ) -> None:
        self.device = Device(gpu, waive=waive)
        self.patterns = [kernels] if isinstance(kernels, str) else list(kernels)
        self.sample, self.all_configs = sample, all_configs
        self.seed, self.max_steps = as_integer(seed, "seed"), max_steps
        self.rows: dict[Hashable, Row] = {}
        self.remarks: list[str] = []
        self._doubts: dict[str, Sequence[str]] = {}  # about each kernel's predicted time
        self.matched: set[str] = set()  # the patterns that some kernel has matched
        self.is_incomplete = False
        self.write: Callable[[str], object] = lambda text: print(text, file=sys.stderr, flush=True)
        self.repeats = Repeats(self.device)
        self._shown: set[Hashable] = set()
        self.device.sift = self._at_users_lines

    @property
    def findings(self) -> list[Finding]:
        """Everything found so far: errors, then warnings, then notes."""
        return self.device.findings

    @property
    def errors(self) -> list[Finding]:
        return self.device.errors

    @property
    def ways(self) -> Counter[str]:
        """How many launches were run in each way."""
        return sum((row.ways for row in self.rows.values()), Counter[str]())

    def raise_on_error(self) -> None:
        """Raise `KernelError` if any finding is an error."""
        if errors := self.errors:
            raise KernelError(errors)

    def say(self, remark: str) -> None:
        """Tell the user, once, of something that was done otherwise than on a GPU."""
        if remark not in self.remarks:
            self.remarks.append(remark)
            self.write(f"tiletwin: {remark}")

    def show_new_findings(self) -> None:
        for finding in self.findings:
            key = finding.kind, finding.severity, finding.where, finding.message
            if key not in self._shown:
                self._shown.add(key)
                self.write(f"{finding}\n")

    def forget_findings(self) -> None:
        """Start afresh, so that a fault which has been seen is found and shown again."""
        self.device.findings = []
        self.repeats.clear()
        self._shown.clear()

    def milliseconds(self, start: Moment, end: Moment) -> float:
        """The time between two events. It is never 0, by which programs would divide."""
        self.say(clock.CAVEAT)
        for name, notes in self._doubts.items():
            if notes:
                self.say(f"the time of {name} is less sure. {' '.join(notes)}")
        for row in self.rows.values():
            if row.seconds is None:
                self.say(f"no time could be predicted for {row.name}, so events count none for it.")
        return (end.seconds - start.seconds or clock.LAUNCH_SECONDS) * 1e3

    def launch(self, launch: Launch, stream: Stream | None = None) -> Outcome:
        shape = f"<<<{_sizes(launch.grid)}, {_sizes(launch.block)}>>>"
        kernel = load_kernel(launch.source, launch.entry, self.device.gpu)
        turn = Turn(
            self.repeats,
            replace(launch, args=(), aliases={}),
            launch.parameters(kernel),
            self.device.being_written(stream) if launch.overlaps_previous else (),
        )

        def run() -> tuple[Outcome, str]:
            result = self._run(launch, stream)
            turn.heed_only(self.device.parameters_read)
            return result

        return self._take(turn, launch.entry, launch.name, shape, stream, run)

    def answer(
        self,
        name: str,
        shape: str,
        remark: str,
        compute: Callable[[], None],
        *,
        settings: Hashable,
        reads: Sequence[Array],
        writes: Sequence[Array],
        stream: Stream | None,
        seconds: float,
    ) -> None:
        """Do a library's work on the host, in place of its kernels."""

        def run() -> tuple[Outcome, str]:
            self.device.check_written(name, reads)
            self.device.perform(name, name, reads, writes, stream)
            if self.sample:
                self.say(f"{name} was not computed, since a sample leaves nothing to compare.")
                self._mark_incomplete()
                return Outcome("", seconds), "skipped"
            self.say(remark)
            compute()
            return Outcome("", seconds), "answered"

        arrays = [*reads, *writes]
        layouts = tuple((x.shape, x.strides, x.dtype) for x in arrays)
        addresses = np.array([self.device.address(x) for x in arrays], np.uint64).tobytes()
        self._take(
            Turn(self.repeats, (name, settings, layouts), addresses), name, name, shape, stream, run
        )

    def _take(
        self,
        turn: Turn,
        symbol: str,
        name: str,
        shape: str,
        stream: Stream | None,
        run: Callable[[], tuple[Outcome, str]],
    ) -> Outcome:
        started, heap = time.perf_counter(), self.device.space.heap_used
        outcome, way = turn.repeat(name, stream), "repeated"
        if outcome is None:
            outcome, way = run()
            uses_heap = any(block.kind == "heap" for block in self.device.touched)
            if outcome.fault is None and not uses_heap and self.device.space.heap_used == heap:
                turn.remember(outcome)
        self.device.spend(outcome.seconds or 0, stream)
        if (symbol, shape) not in self.rows:
            self.rows[symbol, shape] = Row(name, shape, self.device.locate())
        row = self.rows[symbol, shape]
        row.ways[way] += 1
        row.seconds = outcome.seconds
        row.host_seconds += time.perf_counter() - started
        self.show_new_findings()
        if way != "repeated" and (
            remark := remark_on_loop(name, row.ways.total(), row.host_seconds)
        ):
            self.say(remark)
        return outcome

    def _run(self, launch: Launch, stream: Stream | None) -> tuple[Outcome, str]:
        matches = {
            x
            for x in self.patterns
            for name in (launch.name, launch.entry)
            if fnmatchcase(name, f"*{x}*")
        }
        self.matched |= matches
        is_checked = bool(matches) or not self.patterns
        ctas = self._choose_ctas(launch)
        profile = clock.predict(self.device, launch)
        self._doubts.setdefault(launch.name, profile.notes if profile else [])
        for block, alias in launch.aliases.items():
            block.alias = alias
        try:
            run = self.device.launch(
                launch.source,
                launch.entry,
                grid=launch.grid,
                block=launch.block,
                args=launch.args,
                shared_bytes=launch.shared_bytes,
                cluster=launch.cluster,
                stream=stream,
                seed=self.seed,
                ctas=ctas,
                overlaps_previous=launch.overlaps_previous,
                max_steps=self.max_steps or "auto",
                progress=Forecast(launch.name, self.say),
                checks=is_checked,
                assemble=False,  # each kind of program has asked the assembler by now
            )
        finally:
            for block in launch.aliases:
                block.alias = None
        if ctas is not None:
            self._mark_incomplete()
            for block in [*launch.aliases, *self.device.touched]:
                block.written = None  # the CTAs that did not run might have written any of it
        if run.error_output:
            self.write(run.error_output.rstrip())
        way = ("checked" if is_checked else "unchecked") + " in part" * (ctas is not None)
        if is_checked and not run.errors and OTHER_SEEDS in run.caveats:
            self.say(f"{launch.name} was checked under one seed. {OTHER_SEEDS}")
        return Outcome(run.output, profile.seconds if profile else None, run.fault), way

    def _at_users_lines(self, findings: list[Finding]) -> list[Finding]:
        """Move what lies in a library's kernel, such as Thrust's, to the line that launched it."""
        kept, where = [], self.device.locate()
        for finding in findings:
            if finding.kind == "unchecked":
                continue  # the table says so, in a word
            if finding.file.endswith(".ptx") and where.line:
                if finding.severity == "error":
                    related = ("in the kernel", finding.where), *finding.related
                    finding = replace(finding, where=where, related=related)
                else:
                    message = f"In a library's kernel: {finding.message}"
                    finding = replace(
                        finding, severity="note", message=message, where=where, related=(), fix=""
                    )
            kept.append(finding)
        return kept

    def _choose_ctas(self, launch: Launch) -> list[Dim3] | None:
        """The CTAs to run, or None for all."""
        cluster = launch.cluster or (1, 1, 1)
        chosen = {tuple(i // n for i, n in zip(x, cluster, strict=True)) for x in launch.corners()}
        share = len(chosen) * math.prod(cluster) / math.prod(launch.grid)
        if not self.sample or share == 1:
            return None
        if launch.may_wait_for_other_ctas(
            load_kernel(launch.source, launch.entry, self.device.gpu)
        ):
            self.say(f"{launch.name} runs whole, since its CTAs may wait for each other.")
            return None
        return launch.corners()

    def _mark_incomplete(self) -> None:
        self.is_incomplete = True
        self.say(INCOMPLETE)


def _sizes(sizes: Dim3) -> str:
    return "x".join(map(str, sizes)).removesuffix("x1").removesuffix("x1")
