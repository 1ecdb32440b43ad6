import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.simulator.kernels import source_of
from tiletwin import simulator
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.simulator import Device, KernelError
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.footprints import Footprint

SAVE = "k(float** table, float* x) { *table = x; }"
FOLLOW = "k(float* y, float* z, float** table) { *y = **table; }"
FILL = "k(int* x) { x[blockIdx.x * blockDim.x + tid] = 1; }"
COPY = "k(int* y, const int* x) { int i = blockIdx.x * blockDim.x + tid; y[i] = x[i]; }"


def run(device, kernel, *args, before="", grid=1, block=1, **options):
    source = source_of(kernel, before)
    return device.launch(source, "k", grid=grid, block=block, args=args, **options)


def kinds(findings):
    return [finding.kind for finding in findings if finding.severity == "error"]


def test_a_pointer_is_good_in_the_devices_next_launch():
    device, table, y = Device(), np.zeros(1, np.uint64), np.zeros(1, np.float32)
    run(device, SAVE, table, np.float32([7]))
    run(device, FOLLOW, y, np.float32([99]), table)
    assert y[0] == 7 and not device.findings


def test_a_pointer_from_another_device_reaches_nothing():
    table, y = np.zeros(1, np.uint64), np.zeros(1, np.float32)
    run(simulator, SAVE, table, np.float32([7]))
    (finding,) = run(simulator, FOLLOW, y, np.float32([99]), table).findings
    assert finding.kind == "out-of-bounds" and "simulator.Device" in finding.fix and y[0] == 0


def test_a_pointer_to_another_modules_variable_reaches_nothing():
    table, y = np.zeros(1, np.uint64), np.zeros(1, np.float32)
    run(simulator, "k(float** table) { *table = &a; }", table, before="__device__ float a = 7;")
    follow = "k(float* y, float** table) { *y = **table + b; }"
    assert run(simulator, follow, y, table, before="__device__ float b = 99;").errors


def test_views_keep_their_distances_whichever_comes_first():
    device, x = Device(), np.zeros(64, np.int32)
    inner = device.address(x[20:40])
    assert device.address(x) == inner - 80 and device.address(x[20:40]) == inner
    run(device, FILL, np.uint64(inner - 80), block=64)
    assert x.all() and not device.findings


def test_module_variables_outlive_a_launch_but_not_a_device():
    source = source_of("k() { total += step; }", "__device__ int total = 1; __constant__ int step;")
    device = Device()
    device.variable(source, "step").view(np.int32)[0] = 5
    for _ in range(2):
        device.launch(source, "k", grid=1, block=1, args=[])
    assert device.variable(source, "total").view(np.int32)[0] == 11
    assert Device().variable(source, "total").view(np.int32)[0] == 1
    with pytest.raises(InvalidValueError, match="total"):
        device.variable(source, "sum")


def test_one_kernel_calls_a_function_that_another_chose():
    before = """__device__ __noinline__ int twice(int x) { return 2 * x; }
    extern "C" __global__ void choose(int (**f)(int)) { *f = twice; }"""
    source = source_of("k(int (**f)(int), int* y) { *y = (*f)(21); }", before)
    device, f, y = Device(), np.zeros(1, np.uint64), np.zeros(1, np.int32)
    device.launch(source, "choose", grid=1, block=1, args=[f])
    device.launch(source, "k", grid=1, block=1, args=[f, y])
    assert y[0] == 42 and not device.findings


def test_freed_memory_may_not_be_used_or_freed_again():
    device = Device()
    x = device.allocate(4, np.int32)
    address = device.address(x)
    device.free(x)
    for pointer in x, np.uint64(address):
        (finding,) = run(device, FILL, pointer).findings
        assert finding.kind == "use-after-free" and "test_device.py" in finding.message
    with pytest.raises(KernelError, match="use-after-free"):
        device.copy(np.zeros(4, np.int32), x)
    with pytest.raises(KernelError, match="double-free") as caught:
        device.free(x)
    assert [label for label, _ in caught.value.findings[0].related] == ["allocated", "freed"]


def test_a_kernels_heap_outlives_it_and_is_checked_like_any_memory():
    before = """extern "C" __global__ void make(int** p) { p[tid] = new int(tid + 1); }
    extern "C" __global__ void drop(int** p) { delete p[tid]; }"""
    source = source_of("k(int** p) { atomicAdd((int*)(p + 2), *p[tid]); }", before)
    device, table = Device(), np.zeros(3, np.uint64)
    for entry in "make", "k", "drop", "k", "drop":
        device.launch(source, entry, grid=1, block=2, args=[table])
    assert table[2] == 3 and kinds(device.findings) == ["use-after-free", "double-free"]


def test_only_the_start_of_an_allocation_may_be_freed():
    device = Device()
    for wrong in device.allocate(8)[4:], np.zeros(1):
        with pytest.raises(KernelError, match="invalid-free"):
            device.free(wrong)


def test_a_copy_out_of_bounds_changes_nothing():
    device, x = Device(), np.zeros(4, np.uint8)
    with pytest.raises(KernelError, match="5 bytes into an array of 4"):
        device.copy(x, np.ones(5, np.uint8))
    with pytest.raises(KernelError, match="3 bytes from byte 2"):
        device.view(device.address(x) + 2, 3)
    assert not x.any() and kinds(device.findings) == ["out-of-bounds"] * 2


def test_a_host_pointer_is_named():
    x = np.zeros(1, np.int32)
    assert kinds(run(Device(), FILL, np.uint64(x.ctypes.data)).findings) == ["host-pointer"]


@pytest.mark.parametrize("writer", ["kernel", "copy", "host"])
@pytest.mark.parametrize(("count", "expected"), [(256, []), (224, ["uninitialized"])])
def test_what_is_unwritten_is_followed_through_launches_and_copies(writer, count, expected):
    device = Device()
    x, moved = device.allocate(256, np.int32), device.allocate(256, np.int32)
    if writer == "kernel":
        run(device, FILL, x, grid=count // 32, block=32)
    elif writer == "copy":
        device.copy(x[:count], np.ones(count, np.int32))
    else:
        x[:count] = 1
    device.copy(moved, x)
    run(device, COPY, np.zeros(256, np.int32), moved, grid=8, block=32)
    assert kinds(device.findings) == expected


def test_copying_unwritten_bytes_to_the_host_is_a_warning():
    device = Device()
    x = device.allocate(40, np.int32)
    run(device, FILL, x, block=32)
    device.copy(np.zeros(40, np.int32), x)
    (finding,) = device.findings
    assert finding.severity == "warning" and "32 bytes" in finding.message
    assert "[32]" in finding.message and "device.copy" in finding.where.text


ORDERS = {
    "event": lambda device, first, second: device.wait(second, device.record(first)),
    "stream": lambda device, first, second: device.synchronize(first),
    "device": lambda device, first, second: device.synchronize(),
    "default stream": lambda device, first, second: device.record(),
    "nothing": lambda device, first, second: None,
    "wrong way": lambda device, first, second: device.wait(first, device.record(second)),
}


@pytest.mark.parametrize("order", ORDERS)
def test_streams_race_unless_something_orders_them(order):
    device, x, y = Device(), np.zeros(256, np.int32), np.zeros(32, np.int32)
    first, second = device.stream(), device.stream()
    run(device, FILL, x, grid=8, block=32, stream=first)
    ORDERS[order](device, first, second)
    later = run(device, COPY, y, x[224:], block=32, stream=second)  # written by a follower
    assert kinds(later.findings) == ["stream-race"] * (order in ("nothing", "wrong way"))


def test_a_non_blocking_stream_does_not_wait_for_the_default_one():
    for blocking in True, False:
        device = Device()
        x = device.allocate(32, np.int32)
        device.copy(x, np.ones(32, np.int32))
        run(device, FILL, x, block=32, stream=device.stream(blocking))
        assert kinds(device.findings) == ["stream-race"] * (not blocking)


def test_streams_may_share_reads_atomics_and_an_arrays_separate_parts():
    device, x, y = Device(), np.ones(32, np.int32), np.zeros((2, 32), np.int32)
    total = np.zeros(1, np.int32)
    device.address(y)
    for row in y:
        stream = device.stream()
        run(device, COPY, row, x, block=32, stream=stream)
        run(device, "k(int* x) { atomicAdd(x, 1); }", total, grid=8, stream=stream)
    assert total[0] == 16 and not device.findings


def test_streams_keep_their_own_time_until_they_meet():
    device = Device()
    first, second = device.stream(), device.stream()
    device.spend(3, first)
    device.spend(2, second)
    assert device.record(second).seconds == 2
    device.spend(1)
    assert device.record().seconds == 4


@given(st.lists(st.lists(st.integers(0, 63), min_size=1), min_size=1), st.sampled_from([1, 30]))
def test_a_footprint_is_the_set_of_bytes_touched(accesses, repeats):
    site = Site(simulator.SourceLine("k.cu", 1, ""), "load")
    footprint, expected = Footprint(1000, 256), np.zeros((64, 4), bool)
    for pieces in accesses * repeats:
        footprint.add(site, 4 * np.array(pieces), 4, False)
        expected[pieces] = True
    (touch,) = footprint.touches()
    stretch, index = touch.spans.select(np.arange(256), 1000)
    assert stretch[index].tolist() == np.flatnonzero(expected).tolist()
