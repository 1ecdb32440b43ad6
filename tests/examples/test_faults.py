"""Each kernel of examples/faults, run by the command that is written at its top."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.tiletwin.cli.checking import run_check
from tiletwin import hw, simulator

FAULTS = Path(__file__).parents[2] / "examples" / "faults"
ONLY_WARNINGS = ("17", "21")  # a tile off its period can be read rightly; conflicts are only slow
SEEDS = range(6)

each_fault, each_hopper_fault = (
    pytest.mark.parametrize("path", sorted(FAULTS.glob(files)), ids=lambda path: path.stem)
    for files in ("**/*.cu", "*.cu")
)


@pytest.fixture
def check(monkeypatch):
    """Run a file's command. Return its exit code, its run, and the launch that it made."""

    def run(path, *flags, launch=simulator.launch):
        seen = SimpleNamespace()

        def watched(source, **options):
            seen.options = options
            seen.run = launch(source, **options)
            return seen.run

        monkeypatch.setattr(simulator, "launch", watched)
        monkeypatch.chdir(path.parent)
        command = re.search(r"// tiletwin check (.*)", path.read_text().replace("\\\n//", ""))[1]
        seen.exit_code = run_check(*shlex.split(command), *flags).exit_code
        return seen

    return run


def test_the_readme_lists_every_example():
    listed = re.findall(r"\]\((\w+\.cu)\)", (FAULTS / "README.md").read_text())
    assert listed == sorted(path.name for path in FAULTS.glob("*.cu"))


@each_fault
def test_every_seed_finds_the_fault_at_the_marked_line(check, path):
    before, kinds = re.fullmatch(r"(.*)// <- ([^\n]+).*", path.read_text(), re.DOTALL).groups()
    marked = f"{path.name}:{before.count(chr(10)) + 1}"
    severity = "warning" if path.name.startswith(ONLY_WARNINGS) else "error"
    for seed in SEEDS:
        seen = check(path, "--seed", seed)
        found = {(f.kind, f.severity, str(line)) for f in seen.run.findings for line in f.lines}
        assert found & {(kind, severity, marked) for kind in kinds.split(" or ")}, (
            f"seed {seed}:\n{seen.run}"
        )
        assert seen.exit_code == (severity == "error")


@each_fault
def test_no_seed_finds_anything_in_the_corrected_twin(check, path):
    for seed in SEEDS:
        seen = check(path, "--seed", seed, "-D", "FIXED")
        assert (str(seen.run), seen.exit_code) == ("No findings.", 0)


@pytest.mark.hopper
@each_hopper_fault
def test_the_corrected_twin_gives_the_simulators_bytes_on_a_gpu(check, path):
    def launch_on_the_gpu(source, **options):
        shape = {name: options[name] for name in ("grid", "block", "cluster") if name in options}
        hw.launch(source, options["entry"], args=options["args"], **shape)
        return simulated.run

    simulated = check(path, "-D", "FIXED")
    real = check(path, "-D", "FIXED", launch=launch_on_the_gpu)
    assert real.exit_code == 0
    rows = -1 if "ctas" in real.options else slice(None)  # of a huge grid, one CTA is simulated
    for pair in zip(real.options["args"], simulated.options["args"], strict=True):
        actual, expected = (np.atleast_1d(getattr(x, "array", x))[rows] for x in pair)
        assert actual.tobytes() == expected.tobytes()
