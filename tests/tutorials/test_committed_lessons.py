"""The notebooks as a code host shows them. `python -m scripts.run_course` renews their outputs."""

import ast
import re

import numpy as np
import pytest

from tutorials.course import show
from tutorials.course.gpu import RECORDING
from tutorials.course.notebooks import (
    LESSONS,
    TUTORIALS,
    cells,
    code_cells,
    exercises_in,
    gpu_fingerprint,
    printed,
    solutions,
)

MAX_BYTES = 250_000
PAGES = [*LESSONS, *sorted(TUTORIALS.glob("[!.]*.md")), *sorted(TUTORIALS.glob("[ls]*/**/*.md"))]

each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)


def links(page):
    if page.suffix == ".ipynb":
        text = "\n".join(cell["source"] for cell in cells(page, "markdown"))
    else:
        text = page.read_text(encoding="utf-8")
    prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.DOTALL)
    return re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)


def test_the_contents_list_all_the_lessons_in_order():
    listed = [target for target in links(TUTORIALS / "README.md") if target.endswith(".ipynb")]
    assert listed == [lesson.name for lesson in LESSONS]
    assert [int(name[:2]) for name in listed] == list(range(14))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(TUTORIALS)))
def test_links_lead_to_files(page):
    assert [target for target in links(page) if not (page.parent / target).exists()] == []


@each_lesson
def test_it_links_to_its_solutions_and_to_the_next_lesson(lesson):
    following = [later.name for later in LESSONS if later > lesson][:1]
    assert {f"solutions/{lesson.stem}.md", *following} <= set(links(lesson))


@each_lesson
def test_it_was_run_once_from_the_top_and_drew_a_picture(lesson):
    code = cells(lesson, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell["outputs"]]
    assert [out for out in outputs if "traceback" in out or out.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", ()) for output in outputs)


@each_lesson
def test_it_is_small(lesson):
    assert lesson.stat().st_size < MAX_BYTES


@each_lesson
def test_it_holds_no_path_of_the_machine_that_ran_it(lesson):
    text = re.sub(r'"image/png": ".*"', "", lesson.read_text(encoding="utf-8"))
    absolute = r"(?<![\w.<])/(?:home|Users|root|tmp|opt|usr|var|work|mnt)/\S*|\S*site-packages\S*"
    assert re.findall(absolute, text) == []


@each_lesson
def test_each_exercise_is_left_unsolved_and_has_a_solution(lesson):
    numbers = exercises_in("\n".join(code_cells(lesson)))
    assert numbers
    assert numbers == [number for number, code in solutions(lesson).items() if code]
    assert len(code_cells(lesson, "answer")) == len(numbers)
    text = "".join(map(printed, cells(lesson, "code")))
    assert re.findall(r"^Exercise ([\d.]+): not yet", text, re.MULTILINE) == numbers


@each_lesson
def test_its_listings_are_those_of_todays_source(lesson, capsys):
    listings = 0
    for cell in cells(lesson, "code"):
        for node in ast.walk(ast.parse(cell["source"])):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "show":
                eval(ast.unparse(node), {"show": show})  # so its arguments must be literals
                assert capsys.readouterr().out in printed(cell)
                listings += 1
    assert listings


def test_the_recording_is_of_todays_gpu_cells():
    """If this fails, run `python -m scripts.record_course` on an H100."""
    with np.load(RECORDING) as file:
        recorded = {key: str(file[key]) for key in file if key.startswith("fingerprints/")}
    assert recorded == {
        f"fingerprints/{lesson.stem}": gpu_fingerprint(lesson)
        for lesson in LESSONS
        if code_cells(lesson, "gpu")
    }
