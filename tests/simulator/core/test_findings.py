"""Reports are merged by the user's lines, lead with the user's file, and can be waived."""

import numpy as np
import pytest

from tests.simulator.kernels import run
from tiletwin import reference, simulator
from tiletwin.simulator.core.findings import summary

RACY = "k(int* x) {{\n  x[0] = tid; {comment}\n  x[1] = tid;\n}}"


def racy(comment="", **options):
    return run(RACY.format(comment=comment), np.zeros(2, np.int32), **options)


@pytest.mark.parametrize(
    "waive, kept",
    [
        (["race:4"], [5]),
        ("race:k.cu:5", [4]),
        (["race:k.cu"], []),
        (["race"], []),
        (["race:other.cu:4", "race:.cu:4", "layout:4"], [4, 5]),
    ],
)
def test_a_waiver_names_a_kind_and_a_place(waive, kept):
    result = racy(waive=waive)
    assert [finding.line for finding in result.findings] == kept
    assert sorted([*kept, *(finding.line for finding in result.waived)]) == [4, 5]


def test_a_comment_waives_its_own_line_and_is_counted():
    result = racy("// tiletwin: waive layout, race (any thread may win)")
    assert summary(result.findings, result.waived) == "1 error, 1 waived"
    assert str(result).endswith("\n1 waived.")


def test_what_ends_the_run_cannot_be_waived():
    result = run("k(int* x) { x[9] = 1; }", np.zeros(2, np.int32), waive=["out-of-bounds"])
    assert ([error.kind for error in result.errors], result.waived) == (["out-of-bounds"], [])


@pytest.mark.parametrize("waive", [["rcae:4"], [""], ["race:0"], [4], 4])
def test_a_bad_waiver_is_refused(waive):
    with pytest.raises(reference.TiletwinError, match="waiver"):
        racy(waive=waive)


PTX = """.version 8.0
.target sm_80
.address_size 64
.entry k(.param .u64 x) {{
  .reg .b64 %x; .reg .b32 %t;
  ld.param.u64 %x, [x]; mov.u32 %t, %tid.x;
  .loc 1 2 0
  st.global.u32 [%x], %t;
  .loc 2 107 0, function_name name, inlined_at 1 2 0
  st.global.u32 [%x+4], %t;
}}
.file 1 "{path}"
.file 2 "/usr/local/cuda/include/device_atomic_functions.hpp"
.section .debug_str {{ name: .b8 0 }}
"""


@pytest.mark.parametrize(
    "name, text, advice",
    [
        ("mine.cu", "store(x);", "atomic"),
        ("mine.py", "store(x);", "tl.debug_barrier"),
        ("secret.txt", "", "atomic"),  # PTX may name any file, so only source files are opened
    ],
)
def test_ready_ptx_is_reported_by_the_users_line(tmp_path, name, text, advice):
    (path := tmp_path / name).write_text("first\n  store(x);\n")
    launch = {"grid": 1, "block": 32, "args": [np.zeros(2, np.int32)]}
    (finding,) = simulator.launch(PTX.format(path=path.as_posix()), "k", **launch).findings
    assert (finding.file, finding.line, finding.where.text) == (str(path), 2, text)
    assert (finding.count, advice in finding.fix) == (2, True)
    assert "kernel.ptx:8 | st.global.u32" in str(finding)
