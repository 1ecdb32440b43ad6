"""Triton scripts that were written for device="cuda"."""

import importlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.tiletwin.programs.running import ROOT
from tiletwin.programs import simulate
from tiletwin.simulator import KernelError

pytestmark = pytest.mark.peers


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def kernels():
    return importlib.import_module("tests.tiletwin.programs.triton_kernels")


def ways(session):
    return [dict(row.ways) for row in session.rows.values()]


def test_tensors_are_where_a_script_put_them_until_the_block_ends(torch, tmp_path):
    was_available = torch.cuda.is_available()
    with simulate("a100"):
        assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (8, 0)
        host = torch.ones(2)
        there = [host.cuda(), host.to("cuda:0"), torch.zeros(2, device=0), host.cuda()[1:] + 1]
        there += [torch.nn.Linear(2, 2).to(device="cuda").weight, torch.empty_like(host.cuda())]
        there.append(torch.randn(2, device="cuda", generator=torch.Generator("cuda")))
        torch.save(host, tmp_path / "host.pt")
        there.append(torch.load(tmp_path / "host.pt", map_location="cuda", weights_only=True))
        with torch.device("cuda"):
            there.append(torch.ones(2))
        assert all(x.is_cuda and x.device == torch.device("cuda", 0) for x in there)
        assert not (host.is_cuda or there[0].cpu().is_cuda)
        there[0] += 1
        assert host.tolist() == [1, 1] and repr(there[0]) == "tensor([2., 2.], device='cuda:0')"
        assert f"{there[0]} {there[0][0]:.1f}" == f"{there[0]!r} 2.0"
    assert torch.cuda.is_available() == was_available and not there[0].is_cuda


def test_a_model_trains_with_torchs_optimiser(torch):
    with simulate():
        model = torch.nn.Linear(4, 1, bias=False).cuda()
        optimiser, before = torch.optim.AdamW(model.parameters()), model.weight.clone()
        with torch.autocast("cuda", torch.bfloat16):
            assert torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda").itemsize == 2
            x = torch.ones(4, device="cuda")
            output = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)
        output.sum().backward()
        optimiser.step()
        assert output.dtype == torch.bfloat16 and model.weight.grad.is_cuda
        assert (model.weight < before).all()


def test_what_fails_on_a_gpu_fails_here(torch):
    with simulate():
        there, host = torch.ones(2, device="cuda"), torch.ones(2)
        for mixes in torch.add, torch.matmul, torch.allclose, lambda a, b: a == b:
            with pytest.raises(RuntimeError, match="on the same device"):
                mixes(there, host)
        with pytest.raises(TypeError, match=r"Use Tensor.cpu"):
            there.numpy()
        assert (there * host.sum())[host.long()].numpy(force=True).tolist() == [2, 2]


def test_a_loaders_thread_pins_batches_for_the_accelerator(torch):
    with simulate():
        loader = torch.utils.data.DataLoader(torch.ones(2, 4), pin_memory=True, num_workers=1)
        batch = next(iter(loader))
        assert batch.is_pinned() and batch.to(torch.accelerator.current_accelerator()).is_cuda


def test_each_thread_launches_in_its_own_current_stream(torch, kernels):
    def work(value):
        assert torch.cuda.current_stream() == torch.cuda.default_stream()
        x = torch.ones(128, device="cuda")
        kernels.scale[(1,)](x, x, 128, value)
        return x[0].item()

    with simulate() as session, torch.cuda.stream(torch.cuda.Stream()):
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(work, [2.0, 3.0, 4.0])) == [2, 3, 4]
        assert not session.findings


@pytest.mark.parametrize("device_types", [None, "cuda"])
def test_a_custom_op_may_launch_kernels(torch, kernels, device_types):
    @torch.library.custom_op(f"test::on_{device_types}", mutates_args=(), device_types=device_types)
    def double(x: torch.Tensor) -> torch.Tensor:
        y = torch.empty(x.shape, device="cuda" if x.is_cuda else "meta")
        kernels.scale[(1,)](x, y, 128, 2.0)
        return y

    with simulate():
        assert double(torch.ones(128, device="cuda")).tolist() == [2] * 128


def test_faults_are_found_at_the_scripts_lines(torch, kernels):
    with simulate() as session:
        x, y = torch.ones(200, device="cuda"), torch.empty(200, device="cuda")
        with pytest.raises(ValueError, match="x cannot be accessed"):
            kernels.scale[(2,)](x.cpu(), y, 200, 2.0)
        y[:199] = 3
        kernels.scale[(2,)](y, x, 199, 2.0)
        assert x.tolist() == [6] * 199 + [1] and not session.findings
        kernels.scale[(2,)](y, x, 200, 2.0)
        with pytest.raises(KernelError, match=r"of y \(float32, shape \(200,\)\)"):
            kernels.scale[(2,)](x, y, 200, 2.0, MASKED=False)
    assert [finding.kind for finding in session.errors] == ["uninitialized", "out-of-bounds"]
    assert all("tl.store" in finding.where.text for finding in session.errors)


def test_a_pointer_table_is_good_while_its_tensors_live(torch, kernels):
    with simulate():
        rows = [torch.full((4,), value, device="cuda") for value in (3.0, 5.0)]
        table = torch.tensor([row[1:].data_ptr() for row in rows], device="cuda")
        y = torch.empty(2, device="cuda")
        kernels.gather[(2,)](table, y)
        assert y.tolist() == [3, 5]
        del rows
        with pytest.raises(KernelError, match="use-after-free"):
            kernels.gather[(2,)](table, y)


@pytest.mark.parametrize(
    ("gpu", "options"),
    [
        ("a100", {}),
        ("h100", {}),
        ("b200", {"SPECIALIZE": True}),
        ("rtx5090", {}),
    ],
)
def test_descriptors_work_on_each_gpu(torch, kernels, gpu, options):
    from triton import set_allocator
    from triton.tools.tensor_descriptor import TensorDescriptor

    with simulate(gpu) as session:
        set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        a = (torch.arange(128 * 64, device="cuda").view(128, 64) % 5 - 2).half()
        c = torch.empty(128, 128, dtype=torch.float16, device="cuda")
        descriptor = TensorDescriptor.from_tensor(a, [128, 32])
        kernels.square[(1,)](descriptor, c, 64, **{"SPECIALIZE": False} | options)
        assert torch.equal(c, a @ a.T)
    session.raise_on_error()


def test_a_program_may_span_a_cluster(torch, kernels):
    with simulate() as session:
        x, y = torch.ones(2, 2048, device="cuda")
        kernels.scale[(2,)](x, y, 2048, 3.0, BLOCK=1024, num_ctas=2)
    assert y.tolist() == [3] * 2048 and not session.findings
    assert [row.shape for row in session.rows.values()] == ["<<<4, 128>>>"]


def test_streams_race_unless_one_waits(torch, kernels):
    for waits in True, False:
        with simulate() as session:
            x, y = torch.ones(2, 128, device="cuda")
            side = torch.cuda.Stream()
            kernels.scale[(1,)](x, y, 128, 2.0)
            if waits:
                side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                kernels.scale[(1,)](y, x, 128, 2.0)
        assert [finding.kind for finding in session.errors] == ["stream-race"] * (not waits)


def test_autotuning_runs_the_first_config_that_compiles_unless_asked_for_all(torch, kernels):
    with simulate() as session:
        y = torch.zeros(32, device="cuda")
        kernels.tuned[(1,)](y)
        assert y.tolist() == [1] * 32 and "BLOCK=32" in session.remarks[0]
    with simulate(all_configs=True), pytest.raises(KernelError, match="out-of-bounds"):
        kernels.tuned[(1,)](y)


def test_a_benchmark_costs_one_turn_even_with_a_new_output_each_time(torch, kernels):
    import triton.testing

    def call():
        y = torch.empty_like(x)
        kernels.scale[(1,)](x, y, 128, 2.0)
        return y

    with simulate() as session:
        x = torch.ones(128, device="cuda")
        assert triton.testing.do_bench(call) > 0 and ways(session) == [{"checked": 1}]
        assert all(call().tolist() == [2] * 128 for _ in range(3))
        x[5] = 4
        assert call()[5] == 8 and ways(session) == [{"checked": 2, "repeated": 3}]


def test_under_pytest_an_error_fails_only_its_own_test(tmp_path):
    (tmp_path / "conftest.py").write_text("import torch\nassert torch.cuda.is_available()\n")
    (tmp_path / "test_it.py").write_text(
        "import pytest, torch\n"
        "from tests.tiletwin.programs.triton_kernels import scale\n"
        "@pytest.mark.parametrize('make', ['empty', 'ones', 'empty'])\n"
        "def test_scale(make):\n"
        "    x = getattr(torch, make)(200, device='cuda')\n"
        "    scale[(2,)](x, torch.empty_like(x), 200, 2.0)\n"
    )
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "tiletwin.programs.pytest_plugin",
        "--tiletwin",
        *("--tiletwin-kernel", "scale", "--tiletwin-kernel", "scael"),
    ]
    settings = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert "test_it.py F.F" in result.stdout and "error: uninitialized" in result.stdout
    assert "Launches: 3 checked.\nNo kernel matches 'scael'" in result.stdout
