"""`tiletwin.torch.exact` gives torch's matmuls one GPU's bits."""

import contextlib

import pytest

import tiletwin
from tiletwin import reference
from tiletwin.reference import Epilogue

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("error:.*left to torch")]


def expected(a, b, gpu="h100", **steps):
    """Compute on the CPU, so that a GPU's result is compared with a laptop's."""
    steps = {name: x if isinstance(x, int) else x.detach().cpu() for name, x in steps.items()}
    a, b = a.detach().cpu(), b.detach().cpu()
    return reference.matmul(a, b.mT, transpose_b=True, epilogue=Epilogue(**steps), gpu=gpu)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("inference", [False, True])
def test_each_way_to_write_a_matmul_has_the_references_bits(torch, side, dtype, inference):
    shapes = [(2, 5, 512), (2, 512, 24), (24,)]
    a, b, c = (torch.randn(shape, dtype=getattr(torch, dtype)) for shape in shapes)
    linear, ends = torch.nn.functional.linear, torch.tensor([5, 10], dtype=torch.int32)
    full, first = expected(a, b), expected(a[0], b[0])
    with torch.inference_mode() if inference else contextlib.nullcontext(), tiletwin.torch.exact():
        pairs = [
            (a @ b, full),
            (torch.einsum("gmk,gkn->gmn", a, b), full),
            (torch._grouped_mm(a.flatten(0, 1), b, ends), full.flatten(0, 1)),
            (torch.mm(a[0], b[0], out=a.new_empty(0)), first),
            (a[0] @ b[0, :, 0], first[:, 0]),
            (a[0, 0] @ b[0, :, 0], first[0, 0]),
            (linear(a.transpose(0, 1), b[0].T, c), expected(a, b[0], bias=c).transpose(0, 1)),
            (linear(a[0, 0], b[0].T, c), expected(a[0, 0], b[0], bias=c)),
            (torch.baddbmm(c, a, b, alpha=3, beta=2), expected(a, b, scale=3, bias=2 * c)),
            (first.to(a, copy=True).addmm_(a[0], b[0]), expected(a[0], b[0], residual=first)),
        ]
    assert [torch.equal(actual.cpu(), wanted) for actual, wanted in pairs] == [True] * len(pairs)


def test_the_gpu_is_the_one_named_and_only_inside_the_block(torch):
    a, b = torch.randn(8, 512), torch.randn(512, 8)
    before = a @ b
    with tiletwin.torch.exact(gpu="a100") as tally:
        inside = a @ b
    assert torch.equal(inside, expected(a, b, "a100")) and not torch.equal(inside, expected(a, b))
    assert torch.equal(a @ b, before) and tally.taken == {"mm": 1}


def test_a_rotary_embeddings_angles_keep_float32s_precision(torch, side):
    frequencies, positions = torch.rand(1, 8, 1), torch.arange(30_000.0, 30_004).view(1, 1, 4)
    with tiletwin.torch.exact():
        angles = frequencies @ positions
    assert torch.equal(angles, frequencies * positions)


def test_autocast_and_backward_are_taken_over_too(torch, side):
    layer, x = torch.nn.Linear(256, 8), torch.randn(300, 256)
    with tiletwin.torch.exact():
        with torch.autocast(x.device.type, torch.bfloat16):
            y = layer(x)
        y.backward(y.detach())
    x, w, bias = (each.bfloat16() for each in (x, layer.weight, layer.bias))
    assert torch.equal(y.cpu(), expected(x, w.T, bias=bias))
    assert torch.equal(layer.weight.grad.cpu(), expected(y.T, x).float())


def test_what_is_left_to_torch_warns_and_is_counted(torch):
    x = torch.randn(1, 2, 4, 8)
    with pytest.warns(tiletwin.torch.LeftToTorchWarning) as seen, tiletwin.torch.exact() as tally:
        for _ in range(2):
            torch.nn.functional.scaled_dot_product_attention(x, x, x)
            torch.conv2d(x, x)
            x.double() @ x.double().mT
            torch.cdist(x, x, compute_mode="use_mm_for_euclid_dist")
            torch._addmm_activation(x[0, 0, :, 0], x[0, 0], x[0, 0].T)
    assert (len(seen), list(tally.left.values()), tally.taken) == (5, [2] * 5, {})


def test_a_type_that_the_gpu_lacks_is_named_even_through_the_operator(torch):
    with pytest.raises(ValueError, match="only float16"), tiletwin.torch.exact(gpu="v100"):
        torch.ones(2, 2) @ torch.ones(2, 2)


@pytest.mark.hopper
def test_a_tensor_on_another_kind_of_gpu_is_refused(torch):
    x = torch.ones(2, 2, device="cuda")
    with pytest.raises(ValueError, match="sm_90"), tiletwin.torch.exact(gpu="a100"):
        x @ x
