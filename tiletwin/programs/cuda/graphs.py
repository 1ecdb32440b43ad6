"""A graph is work with the order between its pieces. Launching it gives each branch a stream."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from tiletwin.simulator import Device, Stream
from tiletwin.simulator.core.streams import Moment


@dataclass(eq=False)
class Node:
    work: Callable[[Stream], None]
    after: list["Node"]


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)

    def add(self, work: Callable[[Stream], None], after: Iterable[Node]) -> Node:
        self.nodes.append(Node(work, list(after)))
        return self.nodes[-1]


@dataclass(eq=False)
class Capture:
    """Streams whose work goes into a graph. `ends` has what each one's next node will follow."""

    origin: Stream
    is_strict: bool  # calls that could block, such as cudaMalloc, are not allowed meanwhile
    graph: Graph = field(default_factory=Graph)
    ends: dict[Stream, frozenset[Node]] = field(default_factory=dict)
    is_spoiled: bool = False

    def add(self, stream: Stream, work: Callable[[Stream], None]) -> None:
        self.ends[stream] = frozenset([self.graph.add(work, self.ends.get(stream, ()))])

    @property
    def is_joined(self) -> bool:
        """Whether the first stream has waited for all the others."""
        followed = {earlier for node in self.graph.nodes for earlier in node.after}
        return set(self.graph.nodes) <= followed | self.ends.get(self.origin, frozenset())


class Executable:
    """A graph as it was when it was instantiated."""

    def __init__(self, graph: Graph) -> None:
        self.work = {node: node.work for node in graph.nodes}
        self._after = {node: list(node.after) for node in graph.nodes}
        self._order = list(TopologicalSorter(self._after).static_order())
        self._streams: dict[Node, Stream] = {}
        last_of_stream: set[Node] = set()
        for node in self._order:
            continued = next((x for x in self._after[node] if x in last_of_stream), None)
            name = f"branch {len(set(self._streams.values())) + 1} of a graph"
            self._streams[node] = self._streams[continued] if continued else Stream(name, False)
            last_of_stream = last_of_stream - {continued} | {node}
        self._ended = Moment()

    def update(self, graph: Graph) -> bool:
        """Take the work of a graph of the same shape. Return whether it had that shape."""
        twins = dict(zip(graph.nodes, self.work, strict=False))
        if len(graph.nodes) != len(self.work) or any(
            {twins[earlier] for earlier in node.after} != set(self._after[twin])
            for node, twin in twins.items()
        ):
            return False
        self.work = {twin: node.work for node, twin in twins.items()}
        return True

    def launch(self, device: Device, stream: Stream, goes_on: Callable[[], bool]) -> None:
        start = device.record(stream).join(self._ended)  # launches of one graph take turns
        ends: dict[Node, Moment] = {}
        for node in self._order:
            branch = self._streams[node]
            for moment in start, *(ends[earlier] for earlier in self._after[node]):
                device.wait(branch, moment)
            if goes_on():
                self.work[node](branch)
            ends[node] = device.record(branch)
        for branch in set(self._streams.values()):
            device.wait(stream, branch.end)
        self._ended = stream.end
