"""The notebook runner behind run_all.sh, tested on small generated notebooks."""

import re
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from hbnlib.utils.notebook_runner import NotebookExecutionError, execute_notebook
from tools.run_notebooks import main

SAVE_FIGURE_SOURCE = """from pathlib import Path
Path(figures).mkdir(parents=True, exist_ok=True)
Path(figures, "seed.txt").write_text(str(seed))
seed + 1"""


def write_notebook(path, *sources, tags=()):
    parameters = new_code_cell("seed = 0\nfigures = None", metadata={"tags": ["parameters", *tags]})
    path = Path("notebooks", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=[new_markdown_cell("Title"), parameters, *map(new_code_cell, sources)]), path)
    return path


@pytest.fixture(autouse=True)
def enter_empty_directory(tmp_path, monkeypatch):
    (tmp_path / "a {b}").mkdir()
    monkeypatch.chdir(tmp_path / "a {b}")


def test_main_with_parameters_keeps_committed_files():
    notebook = write_notebook("01_first.ipynb", SAVE_FIGURE_SOURCE)
    write_notebook("02_second.ipynb", "1 / 0")
    original_bytes = notebook.read_bytes()
    assert main(["01", "-p", "seed", "7"]) == 0
    assert [path.read_text() for path in Path("runs").rglob("seed.txt")] == ["7"]
    assert not Path("figures").exists()
    assert notebook.read_bytes() == original_bytes


def test_main_refresh_stores_outputs_without_paths_or_timestamps():
    path = write_notebook("01_first.ipynb", SAVE_FIGURE_SOURCE)
    lesson = write_notebook("course/01_lesson.ipynb", "print(figures)")
    assert main(["--refresh"]) == 0
    assert Path("figures/seed.txt").read_text() == "0"
    _, parameters, last = nbformat.read(path, 4).cells
    assert (parameters.execution_count, last.execution_count, last.outputs[0].data["text/plain"]) == (1, 2, "1")
    assert not re.search(r"papermill|\d\d:\d\d|a \{b\}", path.read_text())
    assert nbformat.read(lesson, 4).cells[-1].outputs[0].text == "None\n"


def test_main_reports_failing_cell_and_continues(capsys):
    broken = write_notebook("01_broken.ipynb", "seed", "ratio = 1 / seed")
    write_notebook("02_fine.ipynb", SAVE_FIGURE_SOURCE)
    original_bytes = broken.read_bytes()
    assert main(["--refresh"]) == 1
    assert "01_broken.ipynb failed in cell 4 (ratio = 1 / seed): ZeroDivisionError" in capsys.readouterr().err
    assert broken.read_bytes() == original_bytes
    assert "ZeroDivisionError" in Path("runs/01_broken.ipynb").read_text()
    assert Path("figures/seed.txt").exists()


def test_main_runs_timed_notebook_after_parallel_notebooks():
    write_notebook("01_timed.ipynb", "import glob; print(sorted(glob.glob('*.done')))", tags=["timed"])
    for name, other in ("ab", "ba"):  # each waits for the other, so they finish only if they run concurrently
        wait_source = f"import os, time\nopen('{name}', 'w')\nwhile not os.path.exists('{other}'): time.sleep(0.1)"
        write_notebook(f"02_{name}.ipynb", wait_source, f"open('{name}.done', 'w')")
    assert main(["--jobs", "2"]) == 0
    assert nbformat.read("runs/01_timed.ipynb", 4).cells[-1].outputs[0].text == "['a.done', 'b.done']\n"


def test_execute_notebook_reports_cell_when_kernel_dies():
    path = write_notebook("01_dies.ipynb", "import os; os._exit(1)", "seed")
    with pytest.raises(NotebookExecutionError, match=r"cell 3 .*kernel died"):
        execute_notebook(path, Path("copy.ipynb"), {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "sed", "7"], "Did you mean 'seed'"),
        (["tset"], "Did you mean 'test'"),
        (["--refresh", "-p", "seed", "7"], "refresh takes no -p"),
        (["-p", "figures", "figures"], "figures cannot be set"),
    ],
)
def test_main_rejects_invalid_arguments_before_execution(arguments, message, capsys):
    write_notebook("01_first.ipynb", SAVE_FIGURE_SOURCE)
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_execute_notebook_rejects_unknown_parameter():
    with pytest.raises(ValueError, match="Did you mean 'seed'"):
        execute_notebook(write_notebook("01_first.ipynb"), Path("copy.ipynb"), {"Seed": 1})


def test_sanitize_patterns_mask_only_timings():
    from nbval.plugin import get_sanitize_patterns

    def mask_timings(text):
        for pattern, mask in get_sanitize_patterns((Path(__file__).parents[1] / "timings.cfg").read_text()):
            text = re.sub(pattern, mask, text)
        return text

    assert mask_timings("hc    4.5 ms  1,200.0x") == mask_timings("hc 12.3 s      3.1x")
    results = "SHD 12.3, 5 states, 768 x 9, 3x3, 4 sweeps"
    assert mask_timings(results) == results
