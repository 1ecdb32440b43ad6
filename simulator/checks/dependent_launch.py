"""A programmatic dependent launch starts while the kernel before it may still be running."""

from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.views import WarpView


def previous_kernel_agent(warp: WarpView) -> int:
    return warp.cta.cluster.agent("previous kernel")


def check_follows_previous_kernel(access: Access, array: str) -> None:
    warp = access.warp
    known = access.clock or warp.clocks.known()
    if not known.knows(warp.id.cluster_serial, previous_kernel_agent(warp), 1):
        warp.machine.findings.add(
            "race",
            "warning",  # it is safe for an array that the previous kernel leaves alone
            access.site.where,
            f"this {access.site.name} by {warp} uses {array} while the previous kernel may still "
            "be running.",
            fix="Run griddepcontrol.wait first, unless that kernel never touches the array.",
        )
