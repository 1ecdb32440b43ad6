"""What a launch gives back: its findings, its events, and its state where it stopped."""

import os
from dataclasses import dataclass
from html import escape

import numpy as np

from tiletwin.hw.program.launches import Dim3
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.layouts.banks import Wavefronts
from tiletwin.simulator.calls.chrome_trace import write_trace
from tiletwin.simulator.checks.banks import BankTallies
from tiletwin.simulator.checks.coverage import caveats_of
from tiletwin.simulator.core.findings import Finding, KernelError, SourceLine
from tiletwin.simulator.core.timeline import Event
from tiletwin.simulator.machine.scheduler import Machine
from tiletwin.simulator.machine.warp import Warp

_FLOAT_REGISTERS = {"f16": np.float16, "f32": np.float32, "f64": np.float64}


@dataclass(frozen=True)
class BarrierState:
    """An mbarrier, in the middle of its phase number `phase`."""

    count: int
    phase: int
    pending_arrivals: int
    pending_bytes: int


@dataclass(frozen=True, eq=False)
class Stop:
    """A copy of one warp's and its CTA's state, just before the warp runs the line `where`.

    `shared` has the bytes of each shared variable, and of each buffer that the launch named.
    `registers` has each PTX register's 32 lanes, as raw bits unless it is declared a float.
    """

    where: SourceLine
    cta: Dim3
    warp: int
    active: Array  # which lanes are here
    shared: dict[str, Array]
    registers: dict[str, Array]
    barriers: dict[str, BarrierState]


def _stop_of(warp: Warp) -> Stop:
    warp.catch_up()
    memory, path, kernel = warp.cta.shared, warp.path, warp.machine.kernel
    layout, data = memory.layout, memory.data.copy()
    dynamic = data[layout.dynamic_start :][: layout.dynamic_bytes]
    shared = {variable.name: data[variable.offset : variable.end] for variable in layout.variables}
    if layout.dynamic_bytes:
        shared[layout.dynamic_name] = dynamic
        shared |= {buffer.name: dynamic[buffer.offset : buffer.end] for buffer in layout.buffers}
    routine = path.stack[-1].callee if path.stack else kernel.entry
    registers = {}
    for name, register in routine.function.registers.items():
        if name in routine.slots:
            value = warp.registers[routine.slots[name]].copy()
            registers[name] = value.view(_FLOAT_REGISTERS.get(register.type, value.dtype))
    barriers = {
        layout.barrier_name(offset): BarrierState(
            barrier.count, barrier.phase.number, barrier.pending, barrier.pending_bytes
        )
        for offset, barrier in sorted(memory.barriers.items())
        if barrier.overwritten_by is None
    }
    where, active = warp.step_of(path).where, path.lanes.mask.copy()
    return Stop(where, warp.cta.index, warp.index, active, shared, registers, barriers)


class Run:
    """One launch in the simulator. `stop` is None unless it is paused at a `stop_at` line."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.stop: Stop | None = None
        self._pause_or_end()

    def resume(self) -> "Run":
        """Go on to the next stop, or to the end."""
        if self.stop is None:
            raise InvalidValueError("the run has ended, so it cannot resume. Launch it again.")
        self._machine.run()
        self._machine.findings.reconsider()
        self._pause_or_end()
        return self

    def _pause_or_end(self) -> None:
        machine = self._machine
        self.stop = _stop_of(machine.paused) if machine.paused else None
        if self.stop is None:
            machine.checks.end_launch()
            if not machine.failed:
                machine.tally.finish()
            machine.findings.is_muted = False
            if not machine.is_checked:
                where = machine.kernel.steps[machine.kernel.entry.start].where
                message = (
                    "this launch computed only values, so it may have faults that are not listed."
                )
                machine.findings.add("unchecked", "note", where, message, fix="Turn the checks on.")
            machine.allocations.end(machine.findings)

    @property
    def findings(self) -> list[Finding]:
        """What is wrong: errors, then warnings, then notes."""
        return self._machine.findings.sorted()

    @property
    def waived(self) -> list[Finding]:
        """What `waive=` and comments in the source have kept out of `findings`."""
        return self._machine.findings.waived()

    @property
    def caveats(self) -> list[str]:
        """Sentences on what the findings do not cover, such as lines that no thread reached."""
        return [] if self._machine.failed or self.stop else caveats_of(self._machine)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def fault(self) -> Finding | None:
        """The error that ended the launch early, as a fault or a hang would on a GPU."""
        return self._machine.findings.ending()

    def raise_on_error(self) -> None:
        """Raise `KernelError` if any finding is an error."""
        if errors := self.errors:
            raise KernelError(errors)

    @property
    def steps(self) -> int:
        """The instructions that warps have run."""
        return self._machine.steps

    @property
    def followers(self) -> int:
        """The clusters that followed another, and so took little time."""
        return self._machine.followers

    @property
    def output(self) -> str:
        """What the kernel printed."""
        return "".join(self._machine.output)

    @property
    def error_output(self) -> str:
        """What a GPU would print for the first warp whose `assert` failed."""
        return "".join(self._machine.error_output)

    @property
    def wavefronts(self) -> dict[SourceLine, Wavefronts]:
        """The actual and the ideal wavefronts of each line that touches shared memory."""
        return self._machine.state(BankTallies).totals()

    @property
    def events(self) -> list[Event]:
        """Waits, arrivals and asynchronous work, by their start. They show order, not cycles."""
        return sorted(self._machine.timeline.events, key=lambda event: event.start)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as a Chrome trace, which ui.perfetto.dev opens."""
        write_trace(path, self.events, is_complete=self._machine.timeline.is_complete)

    def __str__(self) -> str:
        text = "\n".join(map(str, self.findings)) or "No findings."
        return text + f"\n{len(self.waived)} waived." * bool(self.waived)

    def _repr_html_(self) -> str:
        return f"<p><b>{escape(repr(self)[1:-1])}</b></p><pre>{escape(str(self))}</pre>"

    def __repr__(self) -> str:
        state = f"stopped at {self.stop.where}" if self.stop else "ended"
        count = len(self.findings)
        return f"<Run {state}: {self.steps} steps, {count} finding{'s' * (count != 1)}>"
