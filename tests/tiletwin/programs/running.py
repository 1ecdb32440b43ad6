"""Start `tiletwin run` as a user would."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "programs"


def run_command(*words):
    command = [sys.executable, "-m", "tiletwin", "run", *words]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
