"""Hypothesis profiles, and the skips for tests that need a GPU."""

import functools
import os

import pytest
from hypothesis import HealthCheck, settings

_COMMON = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", max_examples=25, derandomize=True, **_COMMON)
settings.register_profile("deep", max_examples=500, derandomize=False, print_blob=True, **_COMMON)
settings.load_profile(os.environ.get("TILETWIN_TEST_PROFILE", "quick"))


@functools.cache
def _gpu_or_reason():
    from tiletwin.hw.errors import UnavailableError
    from tiletwin.hw.runtime.driver import current_gpu

    try:
        return current_gpu()
    except UnavailableError as error:
        return str(error)


def pytest_runtest_setup(item):
    needs_hopper = item.get_closest_marker("hopper")
    if needs_hopper or item.get_closest_marker("gpu"):
        gpu = _gpu_or_reason()
        if isinstance(gpu, str):
            pytest.skip(gpu)
        if needs_hopper and gpu.capability != 90:
            pytest.skip(f"needs a Hopper GPU, and this one is {gpu.arch}")
