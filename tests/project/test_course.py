"""Check the stored outputs of the lessons. nbval verifies separately that execution reproduces them."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import nbformat
import networkx as nx
import numpy as np
import pandas as pd
import pytest

from hbnlib.exercises import RIGHT, TO_DO, check

ROOT = Path(__file__).parents[2]
COURSE = ROOT / "notebooks" / "course"
copies = SimpleNamespace(**runpy.run_path(str(COURSE / "make_copies.py")))
for_each_lesson = pytest.mark.parametrize("name", sorted({path.name for path in COURSE.glob("**/[0-9][0-9]_*.ipynb")}))


def read_check_outputs(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code" and "check(" in cell.source]
    return ["".join(output.text for output in cell.outputs).strip() for cell in cells]


@for_each_lesson
def test_student_copy_matches_committed_notebook(name):
    solution = nbformat.read(COURSE / "solutions" / name, 4)
    student = nbformat.read(COURSE / name, 4)
    assert copies.content(student) == copies.content(copies.student_copy(solution)), "run make_copies.py"


@for_each_lesson
def test_check_outputs_pass_in_solutions_and_are_pending_in_exercises(name):
    n_exercises = sum("exercise" in cell.metadata.get("tags", ()) for cell in nbformat.read(COURSE / name, 4).cells)
    assert n_exercises >= 3
    assert read_check_outputs(COURSE / "solutions" / name) == [RIGHT] * n_exercises
    assert read_check_outputs(COURSE / name) == [TO_DO] * n_exercises


@for_each_lesson
def test_teaching_page_links_to_lesson_and_solution(name):
    page = (ROOT / "docs" / "teaching.md").read_text("utf-8")
    assert f"course/{name})" in page
    assert f"course/solutions/{name})" in page


def test_outline_removes_solution():
    assert copies.outline("# since 6 * 7\nanswer = (\n    6 * 7\n)") == "answer = ..."
    solution = 'def half(x):\n    """Half of x."""\n    y = x / 2\n    return y'
    assert copies.outline(solution) == 'def half(x):\n    """Half of x."""\n    return ...'
    assert copies.outline("def half(x):\n    return x / 2") == "def half(x):\n    return ..."
    with pytest.raises(ValueError, match="print"):
        copies.outline("print(42)")


def test_main_rewrites_only_outdated_copies(tmp_path, capsys):
    (tmp_path / "solutions").mkdir()
    for source, expect_write in [("a = 1", True), ("a = 2", False), ("b = 2", True)]:
        cell = nbformat.v4.new_code_cell(source, metadata={"tags": ["solution"]})
        nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "solutions" / "01.ipynb")
        copies.main(tmp_path)
        assert bool(capsys.readouterr().out) == expect_write
    assert nbformat.read(tmp_path / "01.ipynb", 4).cells[0].source == "b = ..."


@pytest.mark.parametrize(
    ("answer", "expected", "expected_prefix"),
    [
        (0.3333, np.float64(1 / 3), "Right"),
        ((0.25, 0.75), pd.Series([0.25, 0.75]), "Right"),
        ({"a": np.True_}, {"a": True}, "Right"),
        ([("b", "c"), ("a", "c")], {("a", "c"), ("b", "c")}, "Right"),
        ({"a", "b"}, {"b", "a"}, "Right"),
        (nx.DiGraph(["ac", "bc"]).edges, {("a", "c"), ("b", "c")}, "Right"),
        (nx.DiGraph(["ac", "bc"]), {("a", "c"), ("b", "c")}, "Right"),
        ({}, set(), "Right"),
        (0.33, 1 / 3, "Not yet. You are close"),
        (33.3, 1 / 3, "Not yet. The idea is right"),
        (2 / 3, 1 / 3, "Not yet. Look again"),
        ([True, True], [True, False], "Not yet. Of the 2 values, you have 1 right"),
        ({("c", "a"), ("b", "c")}, {("a", "c"), ("b", "c")}, "Not yet. You join the right pairs"),
        ({("b", "c")}, {("a", "c"), ("b", "c")}, "Not yet. You are close: one member is missing"),
        ({("a", "b")}, {("a", "c"), ("b", "c")}, "Not yet. Look again"),
        ({"a -> c"}, {("a", "c")}, "Not yet. The form is wrong: each member should be a tuple of 2"),
        ([[["a"]]], {("a", "c")}, "Not yet. The form is wrong"),
        (np.nan, 0.5, "Not yet"),
        (None, False, "Not yet"),
        ("0.5", 0.5, "Not yet. The form is wrong: where a number belongs, you have text"),
        (0.5, [0.5, 0.5], "Not yet"),
        ([0.5], [0.5, 0.5], "Not yet. The form is wrong: where a list of 2 belongs"),
        ({"b": 1}, {"a": 1}, "Not yet"),
        (["a"], {"a", "b"}, "Not yet"),
        (pd.DataFrame({"a": [1, 2]}), "a", "Not yet"),
        (0.06, 0.0576, "Not yet. You are close"),
        (0, 0.004, "Not yet. Look again"),
        (300, 3.0, "Not yet. Look again"),
        (0.05, 0.0, "Not yet. Look again"),
        (pd.DataFrame(np.eye(2)), [[1, 0], [0, 1]], "Right"),
        (np.array([["a", "c"]]), {("a", "c")}, "Right"),
        ((1, ...), [1, 2], "Still to do"),
        (..., 1, "Still to do"),
        ([1, {"a": ...}], [1, {"a": 2}], "Still to do"),
    ],
)
def test_check_reports_any_answer_without_raising(answer, expected, expected_prefix, capsys):
    check(answer, expected, hint="Look again.")
    assert capsys.readouterr().out.startswith(expected_prefix)


@pytest.mark.parametrize("answer", [1, 2.4, 5])
def test_check_does_not_scale_near_miss_with_tolerance(answer, capsys):
    check(answer, 3.0, hint="Look again.", tolerance=0.5)
    assert capsys.readouterr().out == "Not yet. Look again.\n"


@pytest.mark.parametrize(
    ("answer", "description"),
    [
        (pd.DataFrame(np.zeros((4, 7))), "a DataFrame of shape (4, 7)"),
        (pd.Series(np.zeros(4)), "a Series of shape (4,)"),
        (np.zeros((5, 6)), "an array of shape (5, 6)"),
        ((1, 2), "a tuple of 2"),
        (nx.DiGraph(), "a DiGraph"),
    ],
)
def test_check_describes_answer_before_conversion(answer, description, capsys):
    check(answer, np.zeros((4, 6)), hint="Look again.")
    assert capsys.readouterr().out.endswith(f"where an array of shape (4, 6) belongs, you have {description}.\n")
