"""torch, and each side with the device that it runs on."""

import pytest

import tiletwin.hw
import tiletwin.reference


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.hopper)])
def side(request, torch):
    """Return the reference or hw, while new tensors go to its device."""
    torch.set_default_device(request.param if request.param == "cuda" else None)
    yield tiletwin.hw if request.param == "cuda" else tiletwin.reference
    torch.set_default_device(None)
