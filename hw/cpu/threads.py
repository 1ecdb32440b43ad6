"""A team of threads that lives in compiled code.

A 512³ product takes a millisecond. Threads of a Python pool would spend a tenth of that queueing
for the GIL, so these never return to Python. Each has two locks: the caller releases `start` to
send it off, and it releases `done` when it has finished.
"""

import ctypes
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Generic, NamedTuple

import numpy as np

from tiletwin.hw.cpu import jit
from tiletwin.hw.cpu.ir import Function, T, Type, Value
from tiletwin.hw.cpu.targets import host_targets
from tiletwin.reference.base.arguments import check_count
from tiletwin.reference.cpu.packing import aligned_empty

MAX_THREADS = 256
_TASK_ARGUMENTS = 6
_TRIES = 10_000  # 0.1 ms or so, about what it costs to fall asleep and be woken
_KEPT = threading.local()


class _Seat(NamedTuple, Generic[T]):
    """All that a worker knows."""

    start: T
    done: T
    acquire: T  # the addresses of Python's own lock functions, which need no GIL
    release: T
    routine: T
    task: T


_SEAT_BYTES = 8 * len(_Seat._fields)


def thread_count(threads: int | None) -> int:
    """Check a limit on threads. The default is one for each CPU that this process may use."""
    if threads is None:
        threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        threads = threads or os.cpu_count() or 1
    check_count(threads, "threads")
    return min(int(threads), MAX_THREADS)


def run_all(routine: jit.Routine, tasks: Sequence[Sequence[int]]) -> None:
    """Call a routine of six arguments once for each task, side by side, and wait for them all."""
    if len(tasks) > 1 and (team := _team()).free.acquire(blocking=False):
        try:
            team.run(routine, tasks)
        finally:
            team.free.release()
    else:  # the team may be busy with the very call whose epilogue this is, so do not wait for it
        for task in tasks:
            routine.call(*task)


@contextmanager
def scratch(size: int) -> Iterator[int]:
    """Lend this thread's scratch memory. It is kept, because fresh pages cost a fault each."""
    # Taking it out means that a matmul inside an epilogue gets memory of its own.
    memory, address = vars(_KEPT).pop("scratch", (None, 0))
    if memory is None or memory.size < size:
        memory = aligned_empty(size, np.uint8)
        address = memory.ctypes.data
    yield address
    _KEPT.scratch = memory, address


class _Team:
    def __init__(self) -> None:
        self.free = threading.Lock()
        self._work, self._lead = (jit.load(f, host_targets()[0]) for f in (_work(), _lead()))
        self._seats = np.zeros((MAX_THREADS, len(_Seat._fields)), np.int64)
        self._address = self._seats.ctypes.data
        self._workers = 0

    def run(self, routine: jit.Routine, tasks: Sequence[Sequence[int]]) -> None:
        while self._workers < len(tasks) - 1:
            self._hire()
        arguments = jit.Fields(chain.from_iterable(tasks))
        self._lead.call(routine.address, arguments.address, self._address, len(tasks) - 1)

    def _hire(self) -> None:
        python = ctypes.pythonapi
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", python))
        acquire, release = python.PyThread_acquire_lock, python.PyThread_release_lock
        start, done = allocate(), allocate()
        for lock in (start, done):
            acquire(ctypes.c_void_p(lock), 0)
        seat = _Seat(start, done, jit.address_of(acquire), jit.address_of(release), 0, 0)
        self._seats[self._workers] = seat
        address = self._address + self._workers * _SEAT_BYTES
        threading.Thread(target=self._serve, args=[address], name="tiletwin", daemon=True).start()
        self._workers += 1

    def _serve(self, seat: int) -> None:
        self._work.call(seat)  # never returns, and so keeps this team's seats alive


def _work() -> Function:
    """Write a worker's whole life."""
    f = Function("work", "seat")
    (address,) = f.arguments
    seat = _Seat(*f.load_fields(address, len(_Seat._fields)))
    with f.loop(0, 2**63 - 1):
        f.call(_wait(), seat.acquire, seat.start)
        orders = _Seat(*f.load_fields(address, len(_Seat._fields)))
        f.call(orders.routine, *f.load_fields(orders.task, _TASK_ARGUMENTS))
        f.call(seat.release, seat.done)
    return f


def _lead() -> Function:
    """Write the caller's part: send the workers off, do the last task, and wait for them."""
    f = Function("lead", "routine", "tasks", "seats", "workers")
    routine, tasks, seats, workers = f.arguments

    def seat_of(worker: Value) -> _Seat[Value]:
        return _Seat(*f.load_fields(seats + worker * _SEAT_BYTES, len(_Seat._fields)))

    with f.loop(0, workers) as worker:
        for name, value in [("routine", routine), ("task", tasks + worker * 8 * _TASK_ARGUMENTS)]:
            f.store(value, seats + worker * _SEAT_BYTES + 8 * _Seat._fields.index(name))
        seat = seat_of(worker)
        f.call(seat.release, seat.start)
    f.call(routine, *f.load_fields(tasks + workers * 8 * _TASK_ARGUMENTS, _TASK_ARGUMENTS))
    with f.loop(0, workers) as worker:
        seat = seat_of(worker)
        f.call(_wait(), seat.acquire, seat.done)
    return f


def _wait() -> Function:
    """Write the wait for a lock: keep trying for a moment, and then sleep on it."""
    f = Function("wait_for_lock", "acquire", "lock")
    acquire, lock = f.arguments
    with f.loop(0, _TRIES + 1) as tries:
        may_sleep = tries.equals(_TRIES).convert("zext", "i64")
        with f.when(f.call_for(Type("i32"), acquire, lock, may_sleep) > 0):
            f.leave()
    return f


@cache
def _team() -> _Team:
    return _Team()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.cache_clear)  # a child inherits no threads
