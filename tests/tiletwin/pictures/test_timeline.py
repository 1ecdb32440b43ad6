"""The timeline draws what a run did, and marks no more of a fault than the run shows."""

import numpy as np
import pytest
from matplotlib.colors import to_hex

from tiletwin import hw, pictures, reference, simulator
from tiletwin.pictures.canvas import DARK
from tiletwin.pictures.pipelines import MAX_EVENTS, STAGE_COLOURS
from tiletwin.testing import hostile
from tutorials.course import cuda, edit, read

RING = read("tutorials/kernels/ring_matmul.cu")
EARLY_RELEASE = edit(
    edit(RING, "wgmma_wait<0>();", ""), "pin(sums);", "wgmma_wait<0>(); pin(sums);"
)
ROLES = {"producer": [4], "consumers": range(4)}


def launch(text, k=384, seed=0):
    a, b = (hostile((rows, k), "bfloat16", "normal") for rows in (64, 8))
    maps = [hw.TensorMap(x, box=(len(x), 64), swizzle=128) for x in (a, b)]
    args = [*maps, np.zeros((64, 8), np.float32), np.int32(k)]
    return simulator.launch(cuda(text), "ring_matmul", grid=1, block=160, args=args, seed=seed)


def tracks(picture):
    return [label.get_text() for label in picture.axes[0].get_yticklabels()]


def notes(picture):
    return {text.get_text() for text in picture.axes[0].texts} - {""}


def boxes(picture, track, *, filled=True):
    row = tracks(picture).index(track)
    return [
        box
        for box in picture.axes[0].patches
        if abs(box.get_y() + box.get_height() / 2 - row) < 0.5
        and box.get_fill() == filled
        and box.get_alpha() is None
    ]


def test_tracks_follow_the_roles_and_then_the_kernels_lines():
    picture = pictures.timeline(launch(RING), roles=ROLES)
    assert tracks(picture) == [
        *(f"producer: {what}" for what in ("wait for empty", "arrive on full", "TMA load")),
        *(f"consumers: {what}" for what in ("wait for full", "wgmma", "arrive on empty")),
    ]
    assert (picture.get_suptitle(), notes(picture)) == ("", set())


def test_each_step_is_one_bar_in_its_stages_colour():
    bars = boxes(pictures.timeline(launch(RING), roles=ROLES), "producer: TMA load")
    assert [to_hex(bar.get_facecolor()).upper() for bar in bars] == [*STAGE_COLOURS[:2]] * 3


def test_a_warpgroup_is_one_role_and_its_stores_are_not_stages():
    a, runs = hostile((64, 192), "bfloat16", "normal"), []
    config = reference.MatmulConfig(transpose_b=True, mma_shape=(64, 64, 16))
    simulator.matmul(a, a, config, runs=runs)
    picture = pictures.timeline(runs[0])
    assert {track.split(":")[0] for track in tracks(picture)} == {"warp 0", "warps 4–7"}
    assert {to_hex(box.get_facecolor()) for box in boxes(picture, "warps 4–7: TMA store")} == {DARK}


@pytest.mark.parametrize("seed", range(8))
def test_a_race_is_pinned_on_two_bars_only_if_they_overlap(seed):
    run = launch(EARLY_RELEASE, k=192, seed=seed)
    picture = pictures.timeline(run, roles=ROLES)
    assert picture.get_suptitle().startswith("race at lesson.cu")

    race = run.errors[0]
    loads, reads = ([e for e in run.events if e.where == line] for line in race.parties)
    overlap = any(
        load.name[-1] == read.name[-1] and load.start < read.end and read.start < load.end
        for load in loads
        for read in reads
    )
    outlines = [
        box
        for track in ("producer: TMA load", "consumers: wgmma")
        for box in boxes(picture, track, filled=False)
    ]
    assert (len(outlines), notes(picture)) == ((2, {"race"}) if overlap else (0, set()))
    if overlap:
        assert outlines[0].get_bbox().x0 < outlines[1].get_bbox().x1


def test_a_deadlock_names_each_barrier_and_runs_off_the_edge():
    picture = pictures.timeline(launch(edit(RING, "A_BYTES + B_BYTES", "16384")), roles=ROLES)
    assert picture.get_suptitle().startswith("deadlock at lesson.cu")
    assert notes(picture) == {"full[0], phase 0", "empty[0], phase 0"}
    (stuck,) = boxes(picture, "consumers: wait for full")
    assert stuck.get_bbox().x1 == pytest.approx(picture.axes[0].get_xlim()[1])


def test_a_long_run_is_cut_to_the_part_with_its_fault():
    run = launch(edit(RING, "A_BYTES + B_BYTES", "A_BYTES + B_BYTES + 16 * (step == 99)"), k=6400)
    assert len(run.events) > MAX_EVENTS
    picture = pictures.timeline(run, roles=ROLES)
    assert notes(picture) == {"full[1], phase 49"}
    assert " of " in picture.axes[0].get_xlabel().partition(";")[2]


def test_roles_that_do_nothing_are_refused():
    with pytest.raises(reference.InvalidValueError, match="nothing to draw"):
        pictures.timeline(launch(RING), roles={"nobody": [9]})


def test_only_keeps_the_tracks_that_it_names_and_still_marks_the_race():
    run = launch(EARLY_RELEASE)
    picture = pictures.timeline(run, roles=ROLES, only=["TMA", "wgmma"])
    assert (tracks(picture), notes(picture)) == (
        ["producer: TMA load", "consumers: wgmma"],
        {"race"},
    )
    assert tracks(pictures.timeline(run, roles=ROLES, only="wgmma")) == ["consumers: wgmma"]
    with pytest.raises(reference.InvalidValueError, match="There are: TMA load, arrive on empty"):
        pictures.timeline(run, only="tcgen05")
