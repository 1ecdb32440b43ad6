"""What a profile tells its reader, in Nsight Compute's words where it has them."""

import json
import os
import textwrap
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tiletwin.simulator.core.findings import SourceLine

MAX_SPANS = 100_000  # of a timeline, which ends there

# What can limit a kernel, and what to do about it.
LIMITS = {
    "tensor cores": "This is where a matmul should be. Only a narrower type would be much faster.",
    "issue slots": "The schedulers issue an instruction in nearly every cycle, so run fewer: "
    "unroll loops, use wider loads, and move index arithmetic out of loops.",
    "FMA pipe": "The float32 multipliers are busy. Use tensor cores, or do less arithmetic.",
    "integer multiplier": "Step pointers by adding, or use sizes that are powers of two.",
    "ALU pipe": "Logic, shifts and comparisons run at half rate. Simplify the indexing.",
    "FP64 pipe": "Use float32 where you can. A constant such as 0.5 needs its f.",
    "special functions": "exp, log, sin, sqrt, division and conversions share one slow pipe (XU).",
    "shared memory": "Mend any bank conflict named below, or reuse loaded values more.",
    "L1": "Mend any uncoalesced access named below, or reuse loaded values more.",
    "L2": "Mend any uncoalesced load or store named below, or use larger tiles.",
    "DRAM": "Only moving fewer bytes will help: use narrower types, or fuse kernels.",
    "atomics": "Many threads update the same address. Reduce within the warp or the CTA first.",
    "latency": "No unit is busy, as the warps mostly wait. Give each more independent work.",
    "last wave": "Many SMs have no CTA for much of the time. Cut the work into more CTAs.",
    "CTA launches": "Each CTA does too little. Give it more threads or more work.",
    "launch overhead": "The kernel is too short for its work to matter. Fuse it with another.",
}


@dataclass(frozen=True, kw_only=True)
class LineCost:
    """A source line's part in the time. `share` is of all the cycles that warps spend."""

    where: SourceLine
    share: float
    stall: str  # why warps wait there, such as "long scoreboard"
    causes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Residency:
    """How full an SM is. `limit` is "threads", "registers", "shared memory" or "slots"."""

    ctas: int
    warps: int
    occupancy: float  # the share of the warps that an SM could hold
    limit: str
    registers: int | None
    spilled_bytes: int
    shared_bytes: int
    waves: float


@dataclass(frozen=True, slots=True)
class Span:
    """Cycles in which a warp was stalled, or in which work that it started was under way."""

    warp: int
    is_work: bool
    what: str
    where: SourceLine
    start: float
    end: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Profile:
    """A prediction for one launch. Print it for a report."""

    kernel: str
    card: str
    calibrated: bool
    seconds: float
    clock_hz: float
    flops: float  # in all, not for each second
    dram_bytes: float
    peak_flops_per_second: float  # of the pipe that does most of the arithmetic
    peak_bytes_per_second: float
    limit: str  # a key of `LIMITS`
    utilization: dict[str, float]
    residency: Residency
    lines: list[LineCost]
    counters: dict[str, float]  # named as Nsight Compute's metrics
    notes: list[str]  # reasons to doubt it
    timeline: list[Span] = field(compare=False)  # of the first CTA, or cluster

    @property
    def cycles(self) -> float:
        return self.seconds * self.clock_hz

    @property
    def intensity(self) -> float:
        """FLOPs for each byte of DRAM traffic: the kernel's place along the roofline."""
        return self.flops / max(self.dram_bytes, 1)

    @property
    def roof(self) -> float:
        """The most FLOP/s that this intensity allows."""
        return min(self.peak_flops_per_second, self.intensity * self.peak_bytes_per_second)

    def __repr__(self) -> str:
        return self.report()

    def report(self, lines: int = 3) -> str:
        """The text of the profile, with this many of the costliest source lines."""
        busy = sorted(self.utilization.items(), key=lambda item: -item[1])[:4]
        advice = LIMITS[self.limit]
        if self.limit == "latency" and min(self.residency.occupancy, self.residency.waves) < 0.9:
            advice += " Or run more warps on each SM."
        rows = {
            "Limit": f"{self.limit}. {advice}",
            "Busy": ", ".join(f"{name} {share:.0%}" for name, share in busy),
            "Roofline": self._roofline(),
            "Occupancy": self._occupancy(),
        }
        rate = f"{_scaled(self.flops / self.seconds)}FLOP/s and " if self.flops else ""
        text = [
            f"{self.kernel}: {duration(self.seconds)} predicted on the {self.card}"
            f"{'' if self.calibrated else ' (not calibrated)'}",
            f"{rate}{_scaled(self.dram_bytes / self.seconds)}B/s of DRAM",
            "",
            *(_wrapped(f"{name:<11}", row) for name, row in rows.items()),
            "",
            "Where the warps spend their time:",
        ]
        for line in self.lines[:lines]:
            text.append(f"{line.share:>5.0%}  {line.where} | {line.where.text.strip()[:80]}")
            text += [_wrapped(" " * 7, cause) for cause in line.causes]
        return "\n".join([*text, *(f"\n{_wrapped('Note: ', note)}" for note in self.notes)])

    def _roofline(self) -> str:
        if not self.flops:
            return f"No arithmetic. DRAM can move {_scaled(self.peak_bytes_per_second)}B/s."
        side = "compute" if self.roof == self.peak_flops_per_second else "memory"
        return (
            f"{self.intensity:,.{2 * (self.intensity < 10)}f} FLOP for each byte of DRAM, which "
            f"puts it under the {side} roof of {_scaled(self.roof)}FLOP/s. It reaches "
            f"{self.flops / self.seconds / self.roof:.0%} of that."
        )

    def _occupancy(self) -> str:
        room = self.residency
        registers = "" if room.registers is None else f"{room.registers} registers a thread, "
        spills = f"{room.spilled_bytes} bytes of them spilled, " if room.spilled_bytes else ""
        waves = f"{room.waves:,.1f}" if room.waves >= 0.1 else f"{room.waves:.1g}"
        return (
            f"{room.occupancy:.0%}: an SM holds {room.ctas} thread block{'s' * (room.ctas != 1)} "
            f"(CTA), {room.warps} warps in all, capped by {room.limit}. The kernel has {registers}"
            f"{spills}{room.shared_bytes:,} bytes of shared memory, and {waves} waves."
        )

    def as_json(self) -> str:
        """Everything but the timeline."""
        fields = {name: x for name, x in vars(self).items() if name != "timeline"}
        fields["residency"] = asdict(self.residency)
        fields["lines"] = [vars(x) | {"where": str(x.where)} for x in self.lines]
        return json.dumps({"version": 1, **fields}, indent=1)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline for ui.perfetto.dev, with a cycle shown as a nanosecond."""
        tracks = sorted({(span.warp, span.is_work) for span in self.timeline})
        events: list[dict[str, object]] = [
            {"ph": "M", "name": "thread_name", "pid": 0, "tid": 2 * warp + is_work}
            | {"args": {"name": f"warp {warp}: {'asynchronous work' if is_work else 'stalls'}"}}
            for warp, is_work in tracks
        ]
        ends: dict[int, float] = {}
        for span in self.timeline:
            track = 2 * span.warp + span.is_work
            start = max(span.start, ends.get(track, 0))  # a track's slices must not overlap
            ends[track] = max(span.end, start)
            events.append(
                {"ph": "X", "name": span.what, "pid": 0, "tid": track, "ts": start / 1e3}
                | {"dur": (ends[track] - start) / 1e3, "args": {"line": str(span.where)}}
            )
        text = json.dumps({"displayTimeUnit": "ns", "traceEvents": events})
        Path(path).write_text(text, encoding="utf-8")


def duration(seconds: float) -> str:
    unit, scale = next((x for x in (("s", 1), ("ms", 1e-3)) if seconds >= x[1]), ("µs", 1e-6))
    return f"{seconds / scale:.3g} {unit}".replace("1e+03", "1000")


def _scaled(rate: float) -> str:
    return f"{rate / 1e12:,.{1 + (rate < 1e13)}f} T" if rate >= 1e12 else f"{rate / 1e9:,.1f} G"


def _wrapped(label: str, text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=label, subsequent_indent=" " * len(label))
