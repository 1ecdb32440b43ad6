"""The rules of setmaxnreg, which moves registers between the warpgroups of a CTA."""

from tiletwin.reference.layouts.fragments import WARP_THREADS, WARPGROUP_THREADS
from tiletwin.simulator.checks.deadlock import name_warps
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.views import CtaView, WarpView

_WARPS = WARPGROUP_THREADS // WARP_THREADS


class _Requests:
    def __init__(self, cta: CtaView) -> None:
        self.by_warp: dict[int, list[tuple[int, SourceLine]]] = {}


class Registers(Check):
    def set_registers(self, warp: WarpView, count: int, increases: bool, held: int | None) -> None:
        where = warp.step_of(warp.path).where
        warp.cta.state(_Requests).by_warp.setdefault(warp.index, []).append((count, where))
        if held is not None and (count < held if increases else count > held):
            used, other = ("inc", "dec") if increases else ("dec", "inc")
            self.machine.findings.add(
                "registers",
                "error",
                where,
                f"{warp} has {held} registers a thread, and asks for {count} with .{used}, which "
                "is undefined.",
                fix=f"Use setmaxnreg.{other}, or change the count.",
            )

    def end_cta(self, cta: CtaView, last: WarpView) -> None:
        requests = cta.state(_Requests).by_warp
        for first in {index - index % _WARPS for index in requests}:
            warps = cta.warps[first : first + _WARPS]
            made = {warp: requests.get(warp.index, []) for warp in warps}
            most = max(made.values(), key=len)
            others = [warp for warp in warps if made[warp] != most]
            if others or len(warps) < _WARPS:
                odd = f"{name_warps(others)} did not" if others else f"it has only {len(warps)}"
                self.machine.findings.add(
                    "registers",
                    "error",
                    most[-1][1],
                    f"all four warps of a warpgroup must run the same setmaxnreg, but {odd}.",
                    fix="Branch on threadIdx.x / 128, and launch whole warpgroups.",
                )
