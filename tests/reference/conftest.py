import math

import pytest

from tiletwin.reference.arithmetic import sums


@pytest.fixture(params=["definition", "compiled"])
def either_implementation(request, monkeypatch):
    monkeypatch.setattr(sums, "_WORTH_COMPILING", 0 if request.param == "compiled" else math.inf)
