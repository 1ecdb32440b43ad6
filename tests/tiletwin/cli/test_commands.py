"""compare, info, record, tune and bench, as a user runs them."""

import json
import re
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.tiletwin.checkpoints.files import deepseek, save
from tiletwin import hw, reference, simulator
from tiletwin.cli import compare, info, main
from tiletwin.recorded import H100, Recording, digest
from tiletwin.testing import hostile


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["tiletwin", *words])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def no_gpu(monkeypatch):
    def refuse():
        raise hw.UnavailableError("no NVIDIA driver was found.")

    monkeypatch.setattr(hw.runtime.driver, "api", refuse)


def test_with_no_gpu_compare_shows_the_recorded_digest(run, no_gpu):
    code, out, _ = run("compare")
    assert code == 0
    assert out.count(Recording.load().digests["compare"]) == 3
    assert "hw (recorded on an H100)" in out
    assert "A float64 product" in out


@pytest.mark.hopper
def test_with_a_gpu_compare_runs_on_it(run):
    code, out, _ = run("compare")
    assert (code, out.count("equal"), "recorded" in out) == (0, 3, False)


def test_a_gpu_too_old_for_the_kernels_counts_as_none(run, monkeypatch):
    monkeypatch.setattr(hw, "current_gpu", lambda: reference.find_gpu("t4"))
    code, out, _ = run("compare")
    assert (code, "hw (recorded on an H100)" in out) == (0, True)


def test_a_mismatch_exits_with_1(run, monkeypatch):
    monkeypatch.setattr(simulator, "matmul", lambda a, b, **_: np.zeros((256, 192), np.float32))
    code, out, _ = run("compare", "--gpu", "h100")
    assert (code, out.count("DIFFERENT")) == (1, 1)


@pytest.mark.parametrize(
    "dtype, store, flags",
    [
        ("bfloat16", np.asarray, []),
        ("float16", np.asfortranarray, []),
        ("float32", lambda x: x.astype(">f4"), []),
        ("bfloat16", lambda x: x.astype(np.float64), ["--dtype", "BF16"]),
        ("e4m3", np.asarray, ["--dtype", "e4m3"]),
        ("e5m2", np.asarray, []),
        ("e5m2", lambda x: x.astype(np.float32), ["--dtype", "e5m2"]),
    ],
)
def test_files_give_the_references_digest_however_they_were_saved(run, no_gpu, dtype, store, flags):
    a, b = hostile((5, 32), dtype, "normal"), hostile((8, 32), dtype, "normal", 1)
    np.save("a.npy", store(a))
    np.save("[b].npy", store(b))
    code, out, _ = run("compare", "a.npy", "[b].npy", "--transpose-b", *flags)
    assert code == 0
    assert out.count(digest(reference.matmul(a, b, transpose_b=True, out_dtype="f32"))) == 2
    assert "recorded" not in out


@pytest.mark.parametrize(
    "words, message",
    [
        (["good.npy"], "Pass both A and B"),
        (["good.npy", "absent.npy"], "cannot read absent.npy"),
        (["good.npy", "good.npy"], "Pass --transpose-b"),
        (["good.npy", "single.npy"], "Round both with --dtype"),
        (["good.npy", "good.npy", "--transpose-b", "--out-dtype", "int8"], "--out-dtype is int8"),
        (["good.npy", "double.npy"], "holds float64.*--dtype"),
        (["good.npy", "fp8.npy"], "--dtype e4m3"),
        (["good.npy", "pickled.npy"], "not a whole .npy file of numbers"),
        (["good.npy", "cut.npy"], "not a whole .npy file of numbers"),
        (["good.npy", "empty.npy"], "not a whole .npy file of numbers"),
        (["--gpu", "h1000"], "'h1000'"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(run, tmp_path, words, message):
    np.save("good.npy", np.ones((2, 3), np.float16))
    np.save("double.npy", np.ones((3, 2)))
    np.save("single.npy", np.ones((3, 2), np.float32))
    np.save("fp8.npy", hostile((3, 2), "e4m3"))
    np.save("pickled.npy", np.array([{}]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:-3])
    (tmp_path / "empty.npy").touch()
    code, _, err = run("compare", *words)
    assert (code, err.count("\n")) == (2, 1)
    assert re.search(message, err)


def test_safetensors_operands_keep_their_type(run, no_gpu, monkeypatch):
    monkeypatch.setattr(compare, "SIMULATOR_LIMIT", 0)
    a, b = hostile((8, 64), "bfloat16", "normal"), hostile((64, 16), "bfloat16", "normal", 1)
    save_file({"only": a}, "a.safetensors")
    save_file({"x": a, "layer.weight": b}, "b.safetensors")
    code, out, _ = run("compare", "a.safetensors", "b.safetensors:layer.weight")
    assert (code, "note" in out) == (0, False)
    assert digest(reference.matmul(a, b, out_dtype="f32")) in out


def test_a_weight_whose_scales_are_left_out_gets_a_note(run, no_gpu, monkeypatch):
    monkeypatch.setattr(compare, "SIMULATOR_LIMIT", 0)
    save("w.safetensors", deepseek())
    code, out, _ = run("compare", *["w.safetensors:fc.weight"] * 2, "--transpose-b")
    assert (code, "only its codes are multiplied" in out) == (0, True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_float32_that_holds_narrower_values_gets_a_note(run, no_gpu, monkeypatch, dtype):
    monkeypatch.setattr(compare, "SIMULATOR_LIMIT", 0)
    np.save("x.npy", hostile((8, 8), dtype, "normal").astype(np.float32))
    assert (f"add --dtype {dtype}" in run("compare", "x.npy", "x.npy")[1]) == (dtype != "float32")
    assert "note" not in run("compare", "x.npy", "x.npy", "--dtype", "tf32")[1]


def test_values_that_overflow_when_rounded_get_a_warning(run, no_gpu, monkeypatch):
    monkeypatch.setattr(compare, "SIMULATOR_LIMIT", 0)
    np.save("x.npy", np.float32([[1000, 1], [np.inf, 1]]))
    code, _, err = run("compare", "x.npy", "x.npy", "--dtype", "e4m3")
    assert (code, err.count("1 values of x.npy are too large for float8_e4m3fn")) == (0, 2)


def test_info_works_on_a_cpu_that_has_no_kernels(run, no_gpu, monkeypatch):
    def refuse():
        raise hw.UnavailableError("This CPU is too old.")

    monkeypatch.setattr(info, "host_targets", refuse)
    code, out, _ = run("info")
    assert code == 0
    assert re.search(r"hw.cpu +no +This CPU is too old", out)


def test_info_says_why_a_side_does_not_work(run, no_gpu):
    code, out, _ = run("info")
    assert code == 0
    assert f"numpy {np.__version__}" in out
    assert re.search(r"hw +no +no NVIDIA driver", out)
    assert re.search(r"simulator +yes +NVRTC 13", out)


@pytest.mark.parametrize("words", [["bench", "calibrate"], ["bench", "matmul"], ["record"]])
def test_commands_that_need_a_gpu_say_so(run, no_gpu, words):
    code, _, err = run(*words)
    assert (code, "no NVIDIA driver" in err) == (2, True)


@pytest.mark.hopper
def test_record_prints_the_committed_digests(run):
    assert json.loads(run("record")[1])["digests"] == json.loads(H100.read_text())["digests"]


@pytest.mark.gpu
@pytest.mark.peers
@pytest.mark.parametrize("dtype", ["bfloat16", "nvfp4"])
def test_tune_prints_a_config_that_can_be_pasted(run, dtype):
    code, out, _ = run("tune", "600", "512", "256", "--limit", "3", "--dtype", dtype)
    assert (code, out.count("equal"), out.count("(default)")) == (0, 3, 1)
    assert eval(out.split("The best:")[1]).transpose_b


def test_compare_takes_a_stack_of_transposed_matrices(run, no_gpu, monkeypatch):
    monkeypatch.setattr(compare, "SIMULATOR_LIMIT", 0)
    np.save("a.npy", np.arange(48, dtype=np.float32).reshape(2, 3, 8))
    np.save("b.npy", np.arange(80, dtype=np.float32).reshape(2, 5, 8))
    code, out, _ = run("compare", "a.npy", "b.npy", "--transpose-b")
    assert code == 0 and "other bits in 0 of 30" in out


def test_compare_suggests_no_cast_for_integers_that_may_be_bits(run):
    np.save("a.npy", np.ones((2, 2), np.uint16))
    code, _, error = run("compare", "a.npy", "a.npy")
    assert code == 2 and "save a view" in error
