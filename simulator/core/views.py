"""What a check may see of the machine. The classes of `machine` derive from these."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tiletwin.hw.program.launches import Dim3
from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.accesses import Access, History, Site, WarpId
from tiletwin.simulator.core.clocks import NOTHING, Clock, WarpClocks
from tiletwin.simulator.core.doubts import Doubt, Masks
from tiletwin.simulator.core.events import Checks
from tiletwin.simulator.core.findings import Findings
from tiletwin.simulator.core.footprints import Spans
from tiletwin.simulator.core.kernel import Kernel, Step
from tiletwin.simulator.core.paths import Path
from tiletwin.simulator.core.shared_layout import SharedLayout
from tiletwin.simulator.core.stretches import Memo, Stretch
from tiletwin.simulator.core.tiles import Tile
from tiletwin.simulator.core.timeline import Timeline

State = TypeVar("State")


class Stateful:
    """Lets a family of instructions keep its own state on a warp, a CTA or the machine."""

    def __init__(self) -> None:
        self.states: dict[type, Any] = {}

    def state(self, kind: type[State]) -> State:
        """This object's one instance of `kind`, which is made as `kind(self)` on first use."""
        state: State | None = self.states.get(kind)
        if state is None:
            state = self.states[kind] = kind(self)  # type: ignore[call-arg]
        return state


class MachineView(Stateful):
    """One launch in progress."""

    kernel: Kernel
    findings: Findings
    history: History
    timeline: Timeline
    memos: Mapping[Stretch, Memo]
    cluster_shape: Dim3
    overlaps_previous: bool
    changes: int
    reached: set[int]  # the basic blocks that have run, by their ends
    is_checked: bool
    checks: Checks

    @property
    def warps(self) -> Iterator["WarpView"]:
        """Those of the clusters that are running."""
        raise NotImplementedError


class ClusterView(Stateful):
    serial: int
    agent_count: int
    ctas: Sequence["CtaView"]

    @property
    def warps(self) -> Sequence["WarpView"]:
        raise NotImplementedError

    def agent(self, key: Hashable, count: int = 1) -> int:
        """The number of the agent called `key` in clocks, or of the first of `count` of them."""
        raise NotImplementedError


class MemoryView:
    """A CTA's shared memory, or an array in global memory."""

    space: str  # "shared" or "global"
    name: str
    size: int
    is_writeable: bool
    is_argument = False
    being_written: Spans | None = None  # by the kernel before a dependent launch, if that is known
    address = 0  # of its first byte, if it is global
    cta: "CtaView | None" = None  # whose shared memory it is
    masks: Masks | None = None  # only memory on the chip can hold any undefined bit

    def undefined(self, offsets: Array, size: int) -> Array | None:
        """The masks [piece, size] of the undefined bits in some pieces, if there are any."""
        raise NotImplementedError

    def define(self, offsets: Array, size: int) -> None:
        """Note that some pieces are being written."""

    def describe(self, offset: int) -> str:
        """Name a byte in the user's terms."""
        raise NotImplementedError


class SharedView(MemoryView):
    layout: SharedLayout
    origins: Array | None  # the global address that cp.async copied to each chunk

    @property
    def owner(self) -> str:
        """Says whose memory this is, where a cluster leaves room for doubt."""
        raise NotImplementedError

    def tile_at(self, offset: int) -> Tile | None:
        raise NotImplementedError

    def stage_name(self, offset: int) -> str:
        """The shortest name for the stage or the variable that holds a byte."""
        raise NotImplementedError


class CtaView(Stateful):
    machine: MachineView
    cluster: ClusterView
    index: Dim3
    rank: int
    shared: SharedView
    warps: Sequence["WarpView"]


class WarpView(Stateful):
    machine: MachineView
    cta: CtaView
    index: int
    id: WarpId
    clocks: WarpClocks
    live: int
    steps: int
    path: Path
    paths: list[Path]
    registers: list[Array]
    in_flight: dict[int, tuple[Any, int | None]]
    doubts: dict[int, Doubt]  # the registers that have undefined bits
    catch_up: Callable[[], None]

    def step_of(self, path: Path) -> Step:
        """The instruction that a path is running, is blocked in, or is gathering for."""
        return self.machine.kernel.steps[path.pc if path.gathering else path.pc - 1]

    def agree(self, values: Array, ndim: int = 1) -> Array:
        """This warp's own part of an array of `ndim` axes, or of one more if it has followers.

        Whatever decides from a value must take it from here: see `machine.batch`.
        """
        raise NotImplementedError

    def wake(self, path: Path) -> None:
        """Let a path that sleeps look again."""
        raise NotImplementedError


@dataclass(slots=True)
class Phase:
    """What went into one phase. A fresh barrier acts as if phase -1 had just ended."""

    number: int
    clock: Clock = NOTHING  # all that its waiters come to follow
    arrivals: list[tuple[Access, int]] = field(default_factory=list)  # with their counts
    expected: dict[Site, int] = field(default_factory=dict)  # bytes, by who announced them
    delivered: dict[Site, int] = field(default_factory=dict)
    end_tick: int = 0
    waiters: dict[WarpView, Access] = field(default_factory=dict)  # who has seen it end


class BarrierView:
    """An mbarrier."""

    cta: CtaView
    agent: int
    count: int
    pending: int
    init: Access
    init_is_fenced: bool
    phase: Phase
    previous: Phase
    before_previous: Phase
