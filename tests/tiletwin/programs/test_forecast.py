import pytest

from tiletwin.programs.forecast import Forecast, remark_on_loop


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ([(1, 0.01), (7, 0.02), (13, 0.03)], "will take about 10 more minutes"),
        ([(20, 0.001), (26, 0.5), (32, 1)], None),  # a slow leader, whom the rest follow
        ([(10, 0), (40, 0), (80, 0)], "has run for 40 s"),
    ],
)
def test_a_long_launch_is_announced_once_with_the_flags_that_help(reports, expected):
    said, times = [], iter([0, *(seconds for seconds, _ in reports)])
    forecast = Forecast("k", said.append, lambda: next(times))
    for _, fraction in reports:
        forecast(fraction)
    assert len(said) == bool(expected)
    assert all(expected in text and "--sample" in text and "--kernel" in text for text in said)


def test_a_loop_of_short_launches_is_remarked_on_once_it_has_been_long():
    assert "--sample" in remark_on_loop("k", launches=40, seconds=100)
    assert not remark_on_loop("k", launches=40, seconds=10)
    assert not remark_on_loop("k", launches=2, seconds=400)  # each had its own forecast
