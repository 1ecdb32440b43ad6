"""Count what the held-out kernels of the timing corpus do on an H100, with Nsight Compute.

python -m scripts.record_counters > tests/simulator/timing/corpus/h100_counters.json
"""

import csv
import json
import subprocess
import sys

from scripts.record_timing import call_of
from tests.simulator.timing.corpus.launches import CASES, HELD_OUT
from tiletwin.bench import require_torch

METRICS = ("smsp__inst_executed.sum", "l1tex__data_pipe_lsu_wavefronts.sum")
# Each kernel's first launch. Our own kernels change, so they are left out.
CHOSEN = {x.kernel: x for x in CASES[::-1] if x.kernel in HELD_OUT and "ours" not in x.kernel}


def launch_each() -> None:
    cuda = require_torch().cuda
    for case in CHOSEN.values():
        call = call_of(case)
        with cuda.profiler.profile():
            call()
            cuda.synchronize()


def main() -> None:
    options = ["--clock-control", "none", "--profile-from-start", "off", "--csv", "--metrics"]
    program = [sys.executable, "-m", "scripts.record_counters", "launch"]
    text = subprocess.check_output(["ncu", *options, ",".join(METRICS), *program], text=True)
    counters: dict[str, dict[str, int]] = {case.name: {} for case in CHOSEN.values()}
    for row in csv.DictReader(line for line in text.splitlines() if line.startswith('"')):
        own = list(counters.values())[int(row["ID"])]
        own[row["Metric Name"]] = int(row["Metric Value"].replace(",", ""))
    print(json.dumps({"version": 1, "counters": counters}, indent=1))


if __name__ == "__main__":
    launch_each() if sys.argv[1:] else main()
