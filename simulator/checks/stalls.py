"""Say why an mbarrier's phase will never end."""

from tiletwin.simulator.checks.phases import arrivals_of
from tiletwin.simulator.core.findings import Related
from tiletwin.simulator.core.views import BarrierView, Phase, WarpView
from tiletwin.simulator.core.waits import Obstacle


def explain_stall(barrier: BarrierView, waiter: WarpView, parity: int) -> Obstacle:
    """No copy is in flight by now, so whatever is missing will stay missing."""
    phase, previous = barrier.phase, barrier.previous
    what = f"phase {phase.number} (parity {parity}) of {barrier}"
    arrived = barrier.count - barrier.pending
    arrivals = f"Arrivals stand at {arrived} of {barrier.count}"
    expected, delivered = sum(phase.expected.values()), sum(phase.delivered.values())
    related = [*arrivals_of(phase), *_bytes_of(phase)]

    if barrier.pending == 0 or (expected and expected != delivered):
        why = (
            f"{arrivals}. The phase expects {expected} bytes, but its copies deliver {delivered} "
            "and none is in flight."
        )
        fix = "Make expect_tx the total of the copies' whole boxes, for each CTA that they land in."
        return Obstacle(what, why, fix, related)

    if expected:
        why = f"All {expected} bytes have landed, but {arrivals.lower()}."
        fix = "expect_tx is not an arrival: use mbarrier.arrive.expect_tx, or lower the count."
    elif arrived:
        why = f"{arrivals}, and no thread that can still run will arrive."
        fix = "Initialise the barrier with the number of threads that arrive in each phase."
    elif delivered:
        why = f"{arrivals}, and {delivered} bytes have landed that no expect_tx announced."
        fix = "Run mbarrier.arrive.expect_tx with the bytes of all the phase's copies."
    elif previous.number >= 1 and waiter not in barrier.before_previous.waiters:
        why = (
            f"{arrivals}. Phases {previous.number - 1} and {previous.number} both ended before it "
            "looked, and parity cannot show that."
        )
        fix = "Use one barrier for each stage, so that none runs two phases ahead of a waiter."
    else:
        why = f"{arrivals}, and no thread that can still run will arrive."
        fix = "Check the parity, and that whoever should arrive is not waiting for this warp."
    if not phase.arrivals:
        related += arrivals_of(previous)
    if arrived or expected:
        related.append((f"initialised with a count of {barrier.count}", barrier.init.site.where))

    # Those who arrived last time could again. With no last time, anyone else might have.
    regulars = {access.warp: None for access, _ in [*previous.arrivals, *phase.arrivals]}
    suppliers = list(regulars) if previous.arrivals else barrier.cta.cluster.warps
    return Obstacle(what, why, fix, related, [] if expected else suppliers)


def _bytes_of(phase: Phase) -> list[Related]:
    return [
        *((f"{size} bytes expected", site.where) for site, size in phase.expected.items()),
        *((f"{size} bytes delivered", site.where) for site, size in phase.delivered.items()),
    ]
