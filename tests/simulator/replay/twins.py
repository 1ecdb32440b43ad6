"""Run a launch under replay and on the plain path, which must give the same in every respect."""

import copy

import numpy as np

from tests.simulator.kernels import run


def verdict(finished):
    """Leave out what depends on the order of the warps, which is not the same on the two paths.

    That is the count of a race, and whether a late arrival finds its mbarrier invalidated.
    """
    return {
        (f.kind, f.severity, f.where, frozenset(f.parties)): 1 if f.kind == "race" else f.count
        for f in finished.findings
        if (f.kind, f.severity) != ("mbarrier", "note")
    }


def assert_same_verdict(replayed, plain):
    differing = verdict(replayed).items() ^ verdict(plain).items()
    assert not differing, [(*key[:2], str(key[2]), count) for key, count in differing]
    assert (replayed.wavefronts, replayed.output) == (plain.wavefronts, plain.output)


def both_ways(kernel, *args, **options):
    """Return replay's run, whose results are in `args`."""
    copies = copy.deepcopy(args)
    blanks = options.pop("blanks", ())
    plain = run(kernel, *copies, replay=False, uninitialized=[copies[i] for i in blanks], **options)
    replayed = run(kernel, *args, uninitialized=[args[i] for i in blanks], **options)
    assert plain.followers == 0
    if any(f.kind not in ("race", "uninitialized") for f in plain.errors):  # it ended early
        assert verdict(replayed).keys() == verdict(plain).keys()
        return replayed
    assert_same_verdict(replayed, plain)
    if not plain.errors:
        for ours, theirs in zip(args, copies, strict=True):
            assert np.asarray(getattr(ours, "array", ours)).tobytes() == (
                np.asarray(getattr(theirs, "array", theirs)).tobytes()
            )
    return replayed


def kinds(finished):
    return {(f.severity, f.kind) for f in finished.findings if f.severity != "note"}
