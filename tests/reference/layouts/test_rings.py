"""The ring's protocol and its schedule."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.layouts.rings import Barrier, Ring, stages_to_hide

rings = st.builds(
    Ring,
    stages=st.integers(1, 6),
    expected_bytes=st.sampled_from([0, 4096]),
    full_arrivals=st.integers(1, 33),
    empty_arrivals=st.integers(1, 8),
)


def test_a_phase_needs_both_its_arrivals_and_its_bytes():
    announced = Barrier(arrivals=2).after(arrivals=1, expected=64)
    assert announced.after(landed=64).phase == announced.after(arrivals=1).phase == 0
    assert announced.after(landed=64).after(arrivals=1) == Barrier(arrivals=2, phase=1)


@given(rings, st.integers(0, 20))
def test_every_step_takes_its_five_actions_in_order(ring, steps):
    actions = [[] for _ in range(steps)]
    for event in ring.events(steps):
        actions[event.step].append(event.action)
    assert actions == [["acquire", "expect", "land", "wait", "release"]] * steps


@given(rings)
def test_a_stage_is_acquired_only_after_its_release_and_read_only_when_full(ring):
    held = set()
    for event in ring.events(20):
        if event.action == "acquire":
            assert event.stage not in held
            held.add(event.stage)
        elif event.action == "wait":
            assert event.full[event.stage].passes(event.parity)
            assert len(held) == min(ring.stages, 20 - event.step)
        elif event.action == "release":
            held.remove(event.stage)


def test_announced_bytes_hold_the_consumer_back():
    ring = Ring(stages=2, expected_bytes=4096)
    announcements = [event for event in ring.events(5) if event.action == "expect"]
    assert [event.full[event.stage].pending_bytes for event in announcements] == [4096] * 5
    for event in announcements:
        assert not event.full[event.stage].passes(ring.parity(event.step, "consumer"))


@given(st.integers(1, 1000), st.integers(50, 500))
def test_stages_to_hide_is_the_fewest_that_never_stall(load_latency, compute_time):
    times = {"load_latency": load_latency, "compute_time": compute_time}
    stages = stages_to_hide(**times)
    assert Ring(stages=stages).schedule(50, **times).stalled_time == 0
    assert Ring(stages=stages - 1).schedule(50, **times).stalled_time > 0


def test_one_stage_alternates_loading_and_computing():
    schedule = Ring(stages=1).schedule(10, load_latency=3, compute_time=1)
    assert (schedule.total_time, schedule.utilization) == (40, 0.25)


def test_impossible_rings_and_times_are_refused():
    with pytest.raises(InvalidValueError, match="stages is 0"):
        Ring(stages=0)
    with pytest.raises(InvalidValueError, match="role is 'Producer'"):
        Ring(stages=2).parity(0, "Producer")
    with pytest.raises(InvalidValueError, match="compute_time is 0"):
        stages_to_hide(load_latency=1, compute_time=0)
    with pytest.raises(InvalidValueError, match="load_latency is nan"):
        Ring(stages=2).schedule(4, load_latency=float("nan"), compute_time=1)
