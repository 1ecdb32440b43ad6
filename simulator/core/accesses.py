"""Who touched memory, with which instruction, and knowing what."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from tiletwin.hw.program.launches import Dim3
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.simulator.core.clocks import CLUSTER, CTA, GPU, Clock, Scope, WarpClocks
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.trails import Trail
from tiletwin.simulator.ptx.syntax import Instruction

if TYPE_CHECKING:
    from tiletwin.simulator.core.doubts import Origin
    from tiletwin.simulator.core.lanes import Lanes
    from tiletwin.simulator.core.views import WarpView


@dataclass(frozen=True, eq=False, slots=True)
class Site:
    """An instruction that touches memory, as the checks see it."""

    where: SourceLine
    name: str  # what a finding calls it, such as "store" or "TMA load"
    asynchronous: bool = False  # it completes later, and something must wait for it
    async_proxy: bool = False  # it goes around the threads' view of memory
    collective: bool = False  # the whole warp makes it together
    atomic_scope: Scope = 0  # within this scope it may race with other atomic accesses
    acquires: Scope = 0
    releases: Scope = 0
    updates: bool = False  # it reads and writes in one step
    observes: bool = False  # it is a strong read whose value is used
    volatile: bool = False
    is_cached: bool = False  # it may be served by its SM's cache
    non_coherent: bool = False  # by the read-only cache, which nothing refreshes
    follows_values: bool = False  # it moves undefined bits along, where others use them
    is_batched: bool = False  # what it reads may have a row for each cluster of a batch
    reduces: bool = False  # it updates memory, and returns nothing that is used
    advice: str = ""  # how to wait for it
    array: Buffer | None = None  # the shared variable that its address is sure to come from
    instruction: Instruction | None = None


@dataclass(frozen=True, eq=False, slots=True)
class WarpId:
    """Names a warp, even after its registers are gone. Serials count in order of starting."""

    block_index: Dim3
    warp: int
    cta_serial: int
    cluster_serial: int
    first_agent: int
    trail: Trail = field(default_factory=Trail, repr=False)

    def scope_with(self, other: "WarpId") -> Scope:
        """The narrowest scope that holds both warps."""
        if self.cta_serial == other.cta_serial:
            return CTA
        return CLUSTER if self.cluster_serial == other.cluster_serial else GPU

    def serial_in(self, scope: Scope) -> int:
        """Which CTA, cluster or GPU the warp is in."""
        return {CTA: self.cta_serial, CLUSTER: self.cluster_serial, GPU: 0}[scope]

    @property
    def cta_name(self) -> str:
        return cta_name(self.block_index)

    def thread_name(self, agent: int) -> str:
        """Name the thread that is `agent`, or just the warp if the agent is its async work."""
        lane = agent - self.first_agent
        if not 0 <= lane < WARP_THREADS:
            return str(self)
        return f"thread {self.warp * WARP_THREADS + lane} ({self})"

    def __str__(self) -> str:
        return f"warp {self.warp} of {self.cta_name}"


def cta_name(index: Dim3) -> str:
    return f"CTA {index[0]}" if index[1:] == (0, 0) else f"CTA {index}"


class History:
    """The instruction and the warp behind every tick. 0 means never, and 1 is the launch."""

    def __init__(self) -> None:
        self._sites: list[Site] = []
        self._warps: list[WarpId] = []

    def now(self) -> int:
        return len(self._sites) + 1

    def tick(self, site: Site, warp: WarpId) -> int:
        self._sites.append(site)
        self._warps.append(warp)
        return len(self._sites) + 1

    def sites(self) -> set[Site]:
        return set(self._sites)

    def __getitem__(self, tick: int) -> tuple[Site, WarpId]:
        return self._sites[tick - 2], self._warps[tick - 2]


@dataclass(slots=True)
class Access:
    """One execution of a site. Make it with `Warp.access` or `Warp.async_access`."""

    site: Site
    warp: "WarpView"
    tick: int
    agents: int | Array  # one for all the pieces, or one for each
    clock: Clock | None = None  # of asynchronous work: what was known when it was issued
    lanes: "Lanes | None" = None  # of threads' work: the lane behind each piece
    past: WarpClocks | None = None  # of lanes' own asynchronous work, in place of `clock`
    whole: "Access | None" = None  # the access of which this is a part
    undefined: "Origin | None" = None  # set by a read that finds undefined bits
    masks_of: "Origin | None" = None  # in a second pass, which moves those bits' masks

    def part(self, lanes: "Lanes | None", pieces: Array) -> Self:
        """The same access, cut down to some of its pieces."""
        agents = self.agents if isinstance(self.agents, int) else self.agents[pieces]
        return replace(self, agents=agents, lanes=lanes, whole=self.whole or self)

    def for_masks(self, origin: "Origin") -> Self:
        """The same access again, to read or write the masks of undefined bits in place of data."""
        return replace(self, masks_of=origin)

    @property
    def known(self) -> Clock:
        """What any thread behind the access had learnt from others."""
        return self.clock or (self.past or self.warp.clocks).known()

    def who(self, piece: int) -> str:
        """Name whoever touched one piece."""
        agent = self.agents if isinstance(self.agents, int) else int(self.agents[piece])
        return self.warp.id.thread_name(agent)
