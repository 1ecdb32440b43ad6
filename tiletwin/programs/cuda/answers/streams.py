"""Streams, events, and the host's functions that a stream calls."""

from collections.abc import Callable

from tiletwin.programs.cuda.runtime import Event, Int, Refused, Runtime, answers
from tiletwin.simulator import Stream

_NON_BLOCKING, _DISABLE_TIMING = 1, 2
_GREATEST_PRIORITY = -5


@answers("cudaStreamCreate")
def create_stream(rt: Runtime, result: int) -> None:
    create_stream_with_flags(rt, result, 0)


@answers("cudaStreamCreateWithFlags", "cuStreamCreate")
def create_stream_with_flags(rt: Runtime, result: int, flags: Int) -> None:
    create_stream_with_priority(rt, result, flags, 0)


@answers("cudaStreamCreateWithPriority")
def create_stream_with_priority(rt: Runtime, result: int, flags: Int, priority: Int) -> None:
    stream = rt.device.stream(blocking=not flags & _NON_BLOCKING)
    rt.priorities[stream] = max(_GREATEST_PRIORITY, min(priority, 0))
    rt.hand_out(result, stream)


@answers("cudaDeviceGetStreamPriorityRange")
def get_priority_range(rt: Runtime, least: int, greatest: int) -> None:
    for result, priority in (least, 0), (greatest, _GREATEST_PRIORITY):
        if result:
            rt.put(result, "i", priority)


@answers("cudaStreamGetPriority")
def get_priority(rt: Runtime, stream: Stream, result: int) -> None:
    rt.put(result, "i", rt.priorities.get(stream, 0))


@answers("cudaStreamGetFlags")
def get_flags(rt: Runtime, stream: Stream, result: int) -> None:
    rt.put(result, "I", 0 if stream.is_blocking else _NON_BLOCKING)


@answers("cudaStreamGetId")
def get_id(rt: Runtime, stream: Stream, result: int) -> None:
    rt.put(result, "Q", id(stream))


@answers("cudaStreamGetDevice")
def get_device(rt: Runtime, stream: Stream, result: int) -> None:
    rt.put(result, "i", 0)


@answers("cudaStreamDestroy", "cuStreamDestroy")
def destroy_stream(rt: Runtime, handle: int) -> None:
    rt.look_up(handle, Stream)
    del rt.objects[handle]


@answers("cudaStreamSynchronize", "cudaStreamQuery", "cuStreamSynchronize")
def synchronize_stream(rt: Runtime, stream: Stream) -> None:
    """Work runs at once, so a query finds it finished, and tells the host as much as a wait."""
    rt.wait_for(stream)


@answers("cudaEventCreate")
def create_event(rt: Runtime, result: int) -> None:
    create_event_with_flags(rt, result, 0)


@answers("cudaEventCreateWithFlags")
def create_event_with_flags(rt: Runtime, result: int, flags: Int) -> None:
    rt.hand_out(result, Event(is_timed=not flags & _DISABLE_TIMING))


@answers("cudaEventDestroy")
def destroy_event(rt: Runtime, handle: int) -> None:
    rt.look_up(handle, Event)
    del rt.objects[handle]


@answers("cudaEventRecord", "cudaEventRecordWithFlags")
def record(rt: Runtime, event: Event, stream: Stream) -> None:
    if capture := rt.captures.get(stream):
        event.captured = capture, capture.ends.get(stream, frozenset())
    else:
        event.moment, event.captured = rt.device.record(stream), None


@answers("cudaStreamWaitEvent")
def wait_event(rt: Runtime, stream: Stream, event: Event) -> None:
    """A stream that waits for a captured event joins that capture."""
    if event.captured is not None and event.captured[0] in rt.captures.values():
        capture, nodes = event.captured
        rt.captures[stream] = capture
        capture.ends[stream] = capture.ends.get(stream, frozenset()) | nodes
    elif event.moment is not None:
        rt.device.wait(stream, event.moment)


@answers("cudaEventSynchronize", "cudaEventQuery")
def synchronize_event(rt: Runtime, event: Event) -> None:
    if event.moment is not None:
        rt.wait_for(event.moment)


@answers("cudaEventElapsedTime")
def elapsed_time(rt: Runtime, result: int, start: Event, end: Event) -> None:
    if start.moment is None or end.moment is None or not (start.is_timed and end.is_timed):
        raise Refused("InvalidResourceHandle", "an event was never recorded, or has no timing.")
    rt.put(result, "f", rt.session.milliseconds(start.moment, end.moment))


def host_work(rt: Runtime, function: int, *arguments: int) -> Callable[[Stream], None]:
    def work(stream: Stream) -> None:
        rt.flush()
        rt.device.synchronize(rt.device.record(stream))  # the function may tell any other thread
        rt.guard.update()
        rt.process.start_callback(function, *arguments)
        rt.serve()

    return work


@answers("cudaLaunchHostFunc")
def launch_host_function(rt: Runtime, stream: Stream, function: int, data: int) -> None:
    rt.enqueue(stream, host_work(rt, function, data))


@answers("cudaStreamAddCallback")
def add_callback(rt: Runtime, handle: int, function: int, data: int) -> None:
    status = rt.fault.code if rt.fault else 0
    host_work(rt, function, handle, status, data)(rt.stream(handle))
