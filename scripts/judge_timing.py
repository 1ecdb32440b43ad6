"""Set the timing model's predictions beside an H100's times. It needs Triton, and no GPU.

python -m scripts.judge_timing [--held-out | --fitted]
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import permutations
from typing import NamedTuple

from tests.simulator.timing.corpus.launches import CASES, HELD_OUT, Case, counted, measured


class Result(NamedTuple):
    case: Case
    measured: float  # in microseconds
    predicted: float
    cpu_seconds: float
    counters: dict[str, float]

    @property
    def error(self) -> float:
        return self.predicted / self.measured - 1


def judge(cases: Iterable[Case]) -> Iterator[Result]:
    for case in cases:
        start = time.process_time()
        profiles = case.profiles()
        predicted, cpu_seconds = 1e6 * sum(x.seconds for x in profiles), time.process_time() - start
        yield Result(case, measured()[case.name], predicted, cpu_seconds, profiles[-1].counters)


def counter_errors(results: list[Result]) -> dict[str, list[float]]:
    """How far each of the model's counts is from Nsight Compute's, for each launch that has one."""
    errors = defaultdict(list)
    for result in results:
        for name, real in counted().get(result.case.name, {}).items():
            errors[name].append(abs(result.counters[name] / real - 1))
    return errors


def pairs(results: list[Result]) -> list[tuple[Result, Result]]:
    """Two versions of one job, of which the second really takes over 20% longer."""
    return [
        (fast, slow)
        for fast, slow in permutations(results, 2)
        if (fast.case.job, fast.case.size) == (slow.case.job, slow.case.size)
        and slow.measured > 1.2 * fast.measured
    ]


def misordered(results: list[Result]) -> list[tuple[str, str]]:
    return [(x.case.name, y.case.name) for x, y in pairs(results) if x.predicted >= y.predicted]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true", help="only kernels that were not fitted")
    parser.add_argument("--fitted", action="store_true", help="only those that were")
    options = parser.parse_args()
    results = []
    for result in judge(
        case
        for case in CASES
        if not (options.fitted if case.kernel in HELD_OUT else options.held_out)
    ):
        results.append(result)
        times = f"{result.measured:10.1f} µs {result.error:+5.0%} {result.cpu_seconds:5.1f} s"
        print(f"{result.case.name:45}{times}", flush=True)
    for label, is_held_out in (("Held out", True), ("Fitted", False)):
        if errors := [abs(x.error) for x in results if (x.case.kernel in HELD_OUT) == is_held_out]:
            mean, worst = statistics.mean(errors), max(errors)
            print(f"{label}: {len(errors)} launches, mean error {mean:.1%}, worst {worst:.1%}")
    for name, errors in counter_errors(results).items():
        print(f"{name}: {len(errors)} launches, median error {statistics.median(errors):.1%}")
    print(f"Of {len(pairs(results))} pairs of versions, misordered: {misordered(results)}")


if __name__ == "__main__":
    main()
