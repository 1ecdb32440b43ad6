"""Say what a verdict does not cover: lines that never ran, and other orders of the threads."""

from collections import defaultdict

from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.views import MachineView

OTHER_SEEDS = "Threads read atomics or flags, so another seed may take other paths."

_CHECKED = {"ld", "st", "atom", "red", "cp", "ldmatrix", "stmatrix", "wmma", "wgmma", "tcgen05"}
_CHECKED |= {"bar", "barrier", "mbarrier"}
_NAMED = 6  # lines


def caveats_of(machine: MachineView) -> list[str]:
    caveats = []
    if places := [str(line) for line in unreached_lines(machine)]:
        more = f", and {len(places) - _NAMED} more" * (len(places) > _NAMED)
        caveats.append(
            f"No thread reached an access on these lines: {', '.join(places[:_NAMED])}{more}."
        )
    if any(site.observes for site in machine.history.sites()):
        caveats.append(OTHER_SEEDS)
    return caveats


def unreached_lines(machine: MachineView) -> list[SourceLine]:
    """The outermost lines with a kind of access or barrier of which no unrolled copy ran."""
    lines: dict[tuple[str, int], SourceLine] = {}
    ran: defaultdict[tuple[tuple[str, int], str], bool] = defaultdict(bool)
    for step in filter(_is_checked, machine.kernel.steps):
        *_, outermost = step.where.chain()
        lines[place := (outermost.file, outermost.line)] = outermost
        ran[place, step.instruction.opcode] |= step.block_end in machine.reached
    return [lines[place] for place in sorted({place for (place, _), x in ran.items() if not x})]


def _is_checked(step: Step) -> bool:
    x = step.instruction
    return x.opcode in _CHECKED and not any(y.startswith(("param", "local")) for y in x.modifiers)
