"""Notebook runs under plain papermill and `hbnlib sweep`, tested on a small generated notebook."""

import json
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest
from jupyter_client.manager import start_new_kernel
from nbformat.v4 import new_code_cell, new_notebook

import hbnlib as hb
from hbnlib.cli import main
from hbnlib.utils import notebook_runner

NOTEBOOK = "notebooks/01_ratio.ipynb"
PARAMETERS_SOURCE = "seed = 1\nfile = 'label.txt'\nfigures = None"
START_SOURCE = "import hbnlib as hb\nfigures = hb.batches.start_run(figures, main_table='ratios')"
SAVE_SOURCE = """import pandas as pd
from constants import NUMERATOR
table = pd.DataFrame({"label": [open(file).read(), "007", "NA"], "seed": 9, "ratio": [NUMERATOR / seed, None, "n/a"]})
hb.save_table(table, figures, "ratios")
hb.save_table(pd.DataFrame({"square": [seed**2]}), figures, "squares")"""


def write_notebook(*sources, tags=()):
    parameters = new_code_cell(PARAMETERS_SOURCE, metadata={"tags": ["parameters", *tags]})
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(new_notebook(cells=[parameters, *map(new_code_cell, sources)], metadata=metadata), NOTEBOOK)


@pytest.fixture(autouse=True)
def create_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notebooks").mkdir()
    Path("notebooks/constants.py").write_text("NUMERATOR = -1")
    Path("label.txt").write_text("=1+1")
    write_notebook(START_SOURCE, SAVE_SOURCE)


@pytest.fixture
def executed_parameters(monkeypatch):
    """Replace the kernel with a function that saves a table, and return the list of the parameters that it received."""
    calls = []

    def save_table(path, output_path, parameters, **_):
        if parameters.get("seed") == "interrupt" and not Path("resumed").exists():
            hb.save_table(pd.DataFrame({"value": ["partial"]}), output_path.parent, "values")
            raise KeyboardInterrupt
        calls.append(parameters)
        hb.save_table(pd.DataFrame({"value": [len(calls)]}), output_path.parent, "values")

    monkeypatch.setattr(notebook_runner, "execute_notebook", save_table)
    return calls


def run_sweep(*arguments):
    return main(["sweep", NOTEBOOK, "--out", "out", *arguments])


def test_start_run_under_papermill_creates_directory_per_run():
    Path("notebooks/label.txt").write_text("a")
    for parameters in ({"seed": 4}, {}):
        papermill.execute_notebook(NOTEBOOK, "copy.ipynb", parameters, cwd="notebooks", progress_bar=False)
    default_run, seeded_run = sorted(Path("notebooks/runs").iterdir())
    assert default_run.name in Path("copy.ipynb").read_text()
    record = json.loads((seeded_run / "parameters.json").read_text())
    assert record["parameters"] == {"seed": 4, "file": "label.txt"}
    assert record["versions"]["pandas"] == pd.__version__
    assert [pd.read_csv(run / "squares.csv").square[0] for run in (default_run, seeded_run)] == [1, 16]

    with pytest.raises(papermill.PapermillExecutionError, match="must be a new or empty directory"):
        papermill.execute_notebook(NOTEBOOK, "copy.ipynb", {"figures": str(seeded_run)}, progress_bar=False)
    assert json.loads((seeded_run / "parameters.json").read_text()) == record


def test_start_run_writes_nothing_for_jupyter_and_nbval_requests():
    manager, client = start_new_kernel()
    try:
        for options in ({"allow_stdin": True}, {"allow_stdin": False, "store_history": False}):
            for source in (PARAMETERS_SOURCE, START_SOURCE, "assert figures is None"):
                assert client.execute(source, reply=True, **options)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert not Path("runs").exists()


def test_sweep_collects_tables_and_reports_failed_run(capsys):
    assert run_sweep("-p", "seed", "0", "4", "--jobs", "2") == 1
    assert "failed: {'seed': 0} 01_ratio.ipynb failed in cell 3" in capsys.readouterr().err
    summary = pd.read_csv("out/summary.csv", dtype=str, na_filter=False)
    assert summary.drop(columns=["folder", "error"]).to_dict("list") == {
        "seed": ["0", "4", "4", "4"],
        "status": ["failed", "done", "done", "done"],
        "label": ["", "'=1+1", "007", "NA"],
        "table_seed": ["", "9", "9", "9"],
        "ratio": ["", "-0.25", "", "n/a"],
    }
    assert summary.error[0].endswith("ZeroDivisionError: division by zero")
    filenames = {path.name for path in Path("out", summary.folder[1]).iterdir()}
    assert filenames == {"01_ratio.ipynb", "parameters.json", "ratios.csv", "squares.csv"}

    squares = hb.batches.sweep(NOTEBOOK, "out", {"seed": [4]}, table="squares")
    assert squares[["seed", "status", "square"]].to_numpy().tolist() == [[4, "skipped", 16]]
    assert squares.square.dtype == int
    with pytest.raises(ValueError, match="Did you mean 'squares'"):
        hb.batches.sweep(NOTEBOOK, "out", {"seed": [4]}, table="square")


def test_sweep_resumes_after_interruption(executed_parameters):
    arguments = ["-p", "seed", "1", "interrupt", "3", "--table", "values", "--jobs", "1"]
    assert run_sweep(*arguments) == 130
    assert len(list(Path("out").iterdir())) == 1
    Path("resumed").touch()
    assert run_sweep(*arguments) == 0
    assert [parameters["seed"] for parameters in executed_parameters] == [1, "interrupt", 3]
    assert pd.read_csv("out/summary.csv").value.tolist() == [1, 2, 3]


@pytest.mark.parametrize("path", [NOTEBOOK, "notebooks/constants.py", "label.txt"])
def test_sweep_repeats_run_after_file_change(path, executed_parameters):
    def get_value():
        return hb.batches.sweep(NOTEBOOK, "out", {"file": [Path("label.txt")]}, table="values").value.item()

    assert [get_value(), get_value()] == [1, 1]
    Path(path).write_text(Path(path).read_text() + "\n")
    assert get_value() == 2


def test_sweep_runs_timed_notebook_serially(executed_parameters):
    write_notebook(START_SOURCE, tags=["timed"])
    hb.batches.sweep(NOTEBOOK, "out", {"seed": range(3)}, table="values")
    assert len(executed_parameters) == 3  # a worker process would not append to this list


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "sed", "1"], "Did you mean 'seed'"),
        (["-p", "figures", "figures"], "Unknown parameter 'figures'"),
        (["-p", "seed"], "-p takes NAME VALUE"),
        (["-p", "seed", "1", "-p", "seed", "2"], "once for each name"),
        (["--jobs", "0"], "n_jobs must be an integer"),
    ],
)
def test_sweep_rejects_invalid_arguments_before_execution(arguments, message, capsys):
    assert run_sweep(*arguments) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize("path", [NOTEBOOK, "absent.ipynb"])
def test_sweep_rejects_notebook_without_start_run(path):
    write_notebook(SAVE_SOURCE)
    with pytest.raises(ValueError, match=r"must be a notebook file that calls hb\.batches\.start_run"):
        hb.batches.sweep(path, "out", {})
