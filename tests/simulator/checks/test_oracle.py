"""The race checker agrees with its plain twin, and both with the manual's litmus tests."""

import os
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulator.checks.programs import Program, Statement, check_agreement, verdicts
from tests.simulator.checks.random_programs import draw_program

IS_DEEP = os.environ.get("TILETWIN_TEST_PROFILE") == "deep"


@pytest.mark.parametrize("share", range(10 if IS_DEEP else 1))  # for as many cores
@settings(max_examples=10_000 if IS_DEEP else 100)
@given(seed=st.integers())
def test_the_two_checkers_agree(share, seed):
    # Hypothesis favours some seeds, so each share makes other programs of them.
    check_agreement(draw_program(Random(f"{share} {seed}")))


X, Y, FLAG, OTHER_FLAG = range(4)
T1, T2, T3, NEIGHBOUR = 0, 4, 8, 2  # in three CTAs; the last is in the first one's


def do(thread, kind, word=X, order="weak", scope="gpu"):
    return Statement(kind, (thread,), word=word, order=order, scope=scope)


def fence(thread, order="sc", scope="gpu"):
    return do(thread, "fence", order=order, scope=scope)


def message_passing(*middle, reader=T2):
    return [do(T1, "store"), *middle, do(reader, "load")]


RAISE, SEE = do(T1, "store", FLAG, "relaxed"), do(T2, "spin", FLAG, "relaxed")
RELEASE, ACQUIRE = do(T1, "store", FLAG, "release"), do(T2, "spin", FLAG, "acquire")

# Each has the lines that race, or none. The first statement is on line 2.
LITMUS = {
    "atomicity 1": ([do(T1, "atom", FLAG, "relaxed"), do(T2, "atom", FLAG, "relaxed")], None),
    "atomicity 2": (
        [do(T1, "atom", FLAG, "relaxed", "cta"), do(T2, "atom", FLAG, "relaxed")],
        {2, 3},
    ),
    "CoRR": ([RAISE, do(T2, "load", FLAG, "relaxed"), do(T2, "load", FLAG, "relaxed")], None),
    "load buffering": (
        [do(T1, "load", X), do(T1, "store", Y), do(T2, "load", Y, "relaxed")],
        {3, 4},
    ),
    "store buffering": (
        [
            *(RAISE, fence(T1), do(T1, "load", OTHER_FLAG, "relaxed")),
            *(do(T2, "store", OTHER_FLAG, "relaxed"), fence(T2), do(T2, "load", FLAG, "relaxed")),
        ],
        None,
    ),
    "MP": (message_passing(fence(T1), RAISE, SEE, fence(T2)), None),
    "MP by release and acquire": (message_passing(RELEASE, ACQUIRE), None),
    "MP with no release": (message_passing(RAISE, SEE, fence(T2)), {2, 6}),
    "MP with no acquire": (message_passing(RELEASE, SEE), {2, 5}),
    "MP with a narrow fence": (message_passing(fence(T1, scope="cta"), RAISE, ACQUIRE), {2, 6}),
    "MP within a CTA": (
        message_passing(
            do(T1, "store", FLAG, "release", "cta"),
            do(NEIGHBOUR, "spin", FLAG, "acquire", "cta"),
            reader=NEIGHBOUR,
        ),
        None,
    ),
    "MP with a red": (
        message_passing(RELEASE, do(T2, "red", FLAG, "relaxed"), fence(T2, "acquire")),
        {2, 6},
    ),
    "a release and then a relaxed write": (message_passing(RELEASE, RAISE, ACQUIRE), None),
    "cumulativity": (
        message_passing(
            *(RELEASE, ACQUIRE, do(T2, "store", OTHER_FLAG, "release")),
            do(T3, "spin", OTHER_FLAG, "acquire"),
            reader=T3,
        ),
        None,
    ),
    "a relay that does not release": (
        message_passing(
            *(RELEASE, ACQUIRE, do(T2, "store", OTHER_FLAG, "relaxed")),
            do(T3, "spin", OTHER_FLAG, "acquire"),
            reader=T3,
        ),
        {2, 7},
    ),
    "observation": ([RAISE, SEE, do(T2, "store", FLAG)], None),
}


@pytest.mark.parametrize("statements, racing", LITMUS.values(), ids=LITMUS)
def test_a_litmus_test_races_as_the_manual_says(statements, racing):
    expected = {frozenset(racing)} if racing else set()
    for seed in range(3):
        fast, plain = verdicts(Program(tuple(statements), grid=3, seed=seed))
        assert fast == set().union(*plain.values()) == expected
