"""The commands that a newcomer meets first run as typed, and print what their page shows.

They run with the `peers`, for Triton, and for the NVRTC release that gave the quoted predictions.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MAIN = "from tiletwin.cli import main; main()"


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def printed_by(command):
    words = shlex.split(command, comments=True)[1:]
    done = subprocess.run(
        [sys.executable, "-c", MAIN, *words], cwd=ROOT, capture_output=True, text=True
    )
    text = done.stdout + done.stderr
    assert done.returncode == (": error: " in text), text
    return " ".join(text.split())


@pytest.mark.peers
@pytest.mark.parametrize("name", ["README.md", "docs/profiling.md"])
def test_a_sample_is_what_its_command_prints(name):
    samples = re.findall(r"^(tiletwin .*)\n```\n\n```text\n([^`]*)```", page(name), re.MULTILINE)
    assert samples
    for command, sample in samples:
        printed = printed_by(command)
        lines = [" ".join(line.split()) for line in sample.splitlines() if line != "..."]
        assert [line for line in lines if line not in printed] == []


@pytest.mark.peers
@pytest.mark.parametrize("command", sorted({*re.findall(r"`(tiletwin [^`]*)`", page("README.md"))}))
def test_the_readmes_other_commands_run(command):
    assert printed_by(command)
