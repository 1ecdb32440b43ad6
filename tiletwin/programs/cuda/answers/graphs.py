"""Graphs, whether captured from streams or built node by node."""

from collections.abc import Callable
from graphlib import CycleError

from tiletwin.programs.cuda.answers.copies import Place, copy_work, fill_work, read_3d
from tiletwin.programs.cuda.answers.launches import launch_work
from tiletwin.programs.cuda.answers.streams import host_work
from tiletwin.programs.cuda.graphs import Capture, Executable, Graph, Node
from tiletwin.programs.cuda.runtime import Int, Refused, Runtime, UnansweredError, answers
from tiletwin.simulator import Stream

_RELAXED = 2  # a cudaStreamCaptureMode
_TOPOLOGY_CHANGED = 2  # a cudaGraphExecUpdateResult


@answers("cudaStreamBeginCapture")
def begin_capture(rt: Runtime, stream: Stream, mode: Int) -> None:
    if stream is rt.device.streams.default:
        fix = "Capture a stream from cudaStreamCreate."
        raise Refused("StreamCaptureUnsupported", "the default stream cannot be captured.", fix)
    if stream in rt.captures:
        raise Refused("IllegalState", f"{stream.name} is already being captured.")
    rt.captures[stream] = Capture(stream, is_strict=mode != _RELAXED)


@answers("cudaStreamEndCapture")
def end_capture(rt: Runtime, stream: Stream, result: int) -> None:
    capture = rt.captures.get(stream)
    if capture is None:
        raise Refused("IllegalState", f"{stream.name} is not being captured.")
    if capture.origin is not stream:
        raise Refused("StreamCaptureUnmatched", f"the capture began in {capture.origin.name}.")
    rt.captures = {key: other for key, other in rt.captures.items() if other is not capture}
    rt.put(result, "Q", 0)
    if capture.is_spoiled:
        raise Refused("StreamCaptureInvalidated")
    if not capture.is_joined:
        fix = "Make the first stream wait for an event of each of the others."
        raise Refused("StreamCaptureUnjoined", "another stream's work has not been joined.", fix)
    rt.hand_out(result, capture.graph)


@answers("cudaStreamIsCapturing")
def is_capturing(rt: Runtime, stream: Stream, result: int) -> None:
    capture = rt.captures.get(stream)
    rt.put(result, "i", 0 if capture is None else 1 + capture.is_spoiled)


@answers("cudaStreamGetCaptureInfo")
def get_capture(
    rt: Runtime, stream: Stream, status: int, number: int, graph: int, ends: int
) -> None:
    is_capturing(rt, stream, status)
    if capture := rt.captures.get(stream):
        if ends:
            raise UnansweredError(f"{rt.line()}: tiletwin does not list a capture's last nodes.")
        if number:
            rt.put(number, "Q", id(capture))
        if graph:
            rt.hand_out(graph, capture.graph)


@answers("cudaGraphCreate")
def create(rt: Runtime, result: int) -> None:
    rt.hand_out(result, Graph())


@answers("cudaGraphClone")
def clone(rt: Runtime, result: int, graph: Graph) -> None:
    twins = {node: Node(node.work, []) for node in graph.nodes}
    for node, twin in twins.items():
        twin.after = [twins[earlier] for earlier in node.after]
    rt.hand_out(result, Graph(list(twins.values())))


@answers("cudaGraphDestroy", "cudaGraphExecDestroy")
def destroy(rt: Runtime, handle: int) -> None:
    rt.look_up(handle, Executable if "Exec" in rt.request.name else Graph)
    del rt.objects[handle]


@answers("cudaGraphGetNodes")
def get_nodes(rt: Runtime, graph: Graph, results: int, count: int) -> None:
    nodes = graph.nodes[: rt.process.unpack("Q", count)[0]] if results else graph.nodes
    for index, node in enumerate(nodes if results else ()):
        rt.hand_out(results + 8 * index, node)
    rt.put(count, "Q", len(nodes))


def _nodes(rt: Runtime, handles: int, count: int) -> list[Node]:
    return [rt.look_up(handle, Node) for handle in rt.process.unpack(f"{count}Q", handles)]


def _work_of(rt: Runtime, parameters: int) -> Callable[[Stream], None]:
    """Read the struct that describes a node, of the kind that the call's name gives."""
    name = rt.request.name
    if "Kernel" in name:
        function, x, y, z, *block, shared_bytes, args = rt.process.unpack("Q7IQ", parameters)
        return launch_work(
            rt, function, (x, y, z), (block[0], block[1], block[2]), args, shared_bytes
        )
    if "Memcpy" in name:
        return copy_work(rt, *read_3d(rt, parameters))
    if "Memset" in name:
        target, pitch, value, size, width, height = rt.process.unpack("QQIIQQ", parameters)
        place = Place(target, width * size, [(height, pitch)])
        return fill_work(rt, place, value.to_bytes(4, "little")[:size])
    if "Host" in name:
        return host_work(rt, *rt.process.unpack("QQ", parameters))
    if "Child" in name:
        child = Executable(rt.look_up(parameters, Graph))
        return lambda stream: child.launch(rt.device, stream, lambda: rt.fault is None)
    return lambda stream: None


_KINDS = ("Kernel", "Memcpy", "Memset", "Host")


@answers(*(f"cudaGraphAdd{kind}Node" for kind in (*_KINDS, "ChildGraph", "Empty")))
def add_node(rt: Runtime, result: int, graph: Graph, after: int, count: int, details: int) -> None:
    rt.hand_out(result, graph.add(_work_of(rt, details), _nodes(rt, after, count)))


@answers("cudaGraphAddMemcpyNode1D")
def add_copy(
    rt: Runtime,
    result: int,
    graph: Graph,
    after: int,
    count: int,
    target: int,
    source: int,
    size: int,
    kind: Int,
) -> None:
    work = copy_work(rt, Place(target, size), Place(source, size), kind)
    rt.hand_out(result, graph.add(work, _nodes(rt, after, count)))


@answers("cudaGraphAddDependencies")
def add_dependencies(rt: Runtime, graph: Graph, firsts: int, seconds: int, _: int, n: int) -> None:
    for first, second in zip(_nodes(rt, firsts, n), _nodes(rt, seconds, n), strict=True):
        second.after.append(first)


@answers(*(f"cudaGraph{kind}NodeSetParams" for kind in _KINDS))
def set_node(rt: Runtime, node: Node, details: int) -> None:
    node.work = _work_of(rt, details)


@answers(*(f"cudaGraphExec{kind}NodeSetParams" for kind in _KINDS))
def set_executable_node(rt: Runtime, executable: Executable, node: Node, details: int) -> None:
    if node not in executable.work:
        raise Refused("InvalidValue", "the node is not in the graph that was instantiated.")
    executable.work[node] = _work_of(rt, details)


@answers("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate(rt: Runtime, result: int, graph: Graph) -> None:
    try:
        rt.hand_out(result, Executable(graph))
    except CycleError:
        raise Refused("InvalidValue", "the graph has a cycle.") from None


@answers("cudaGraphExecUpdate")
def update(rt: Runtime, executable: Executable, graph: Graph, result: int) -> None:
    is_alike = executable.update(graph)
    rt.put(result, "iQQ", 0 if is_alike else _TOPOLOGY_CHANGED, 0, 0)
    if not is_alike:
        raise Refused("GraphExecUpdateFailure")


@answers("cudaGraphLaunch")
def launch(rt: Runtime, executable: Executable, stream: Stream) -> None:
    rt.enqueue(stream, lambda queue: executable.launch(rt.device, queue, lambda: rt.fault is None))
