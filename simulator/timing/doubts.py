"""The reasons to doubt a prediction: what the sample may miss, and what the model leaves out."""

from collections.abc import Iterable, Iterator

from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.ptx.syntax import Special, Symbol
from tiletwin.simulator.timing.assembler import Code, own_line
from tiletwin.simulator.timing.prediction import Prediction, Resources
from tiletwin.simulator.timing.sampling import ALIKE, Samples, unevenness

_UNTIMED_CALLS = {"vprintf": "printf", "malloc": "malloc", "free": "free"}


def doubts(found: Prediction, samples: Samples, resources: Resources) -> Iterator[str]:
    code, control, count = found.counts.code, samples.control, len(samples.traces)
    traces = [*samples.traces, *filter(None, [samples.straggler])]
    visits = {visit.segment for x in traces for warp in x.warps.values() for visit in warp.visits}
    reached = sorted(pc for segment in visits for pc in code.segments.get(segment, ()))
    if stray := found.counts.stray_steps:
        yield (
            f"{_first(code, stray)} reaches outside its array, so the traffic and the "
            "time are wrong. Give the arrays their real sizes, and check the kernel."
        )
    if samples.straggler:
        yield (
            f"CTAs differ: one at {'the start' if samples.straggler_is_first else 'an end'} of the "
            f"grid does far more than the {count} others that were traced. It is taken to be the "
            "only one, so the sample may mislead."
        )
    elif (gap := unevenness(samples.traces)) > ALIKE:
        yield (
            f"CTAs differ: the shortest of the {count} that were traced does "
            f"{gap:.0%} less than the longest, so the sample may mislead."
        )
    elif control.loops_follow_place and not samples.are_all_alike:
        yield (
            "A loop's length depends on the CTA's place in the grid. The FLOPs, the bytes and the "
            f"time are scaled from {count} traced, and other CTAs may do more or less."
        )
    if samples.reads_data:
        yield (
            "Branches or addresses depend on the data, so other data, or CTAs other than the "
            f"{count} that were traced, may take another time."
        )
    if control.polls:
        yield (
            f"The loop at {_first(code, control.polls.values())} repeats until other threads let "
            "it go on. The time leaves out that wait, which may be most of it."
        )
    elif control.queues:
        yield "CTAs take their work from a counter. Each is taken to get an equal share."
    elif control.takes_tickets({pc for trace in traces for pc in trace.uses}):
        yield (
            "The kernel acts on what an atomic returns. A CTA that is traced alone gets other "
            "values than in a full grid, so the time misses any work that only the last one does."
        )
    if untimed := dict.fromkeys(name for pc in reached for name in _untimed(code.steps[pc])):
        yield f"The time leaves out {' and '.join(untimed)}, which may take far longer."
    constants = [pc for pc in reached if code.steps[pc].instruction.name.startswith("ld.const")]
    if divergent := next((pc for pc in constants if control.varies_by_lane(pc)), None):
        yield (
            f"At {_first(code, [divergent])}, a warp's threads may read different constants, which "
            "are served one at a time. The time leaves that out. Put the table in shared memory."
        )
    if resources.spilled_bytes:
        yield "The time leaves out the loads and stores of spilled registers."
    if resources.registers is None:
        yield "There is no assembler here, so registers were taken not to cap occupancy."


def _first(code: Code, pcs: Iterable[int]) -> SourceLine:
    return own_line(code.steps[min(pcs)])


def _untimed(step: Step) -> Iterator[str]:
    if step.instruction.opcode == "nanosleep":
        yield "sleeping"
    for operand in step.instruction.operands:
        if isinstance(operand, Symbol) and step.instruction.opcode == "call":
            yield from filter(None, [_UNTIMED_CALLS.get(operand.name)])
        elif isinstance(operand, Special) and operand.name.startswith(("%clock", "%globaltimer")):
            yield "any wait for the clock"
