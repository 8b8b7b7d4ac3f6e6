"""Batches of reports or notebook runs over a parameter grid, each run with its own output directory."""

import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import count, islice, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import pandas as pd
from joblib import Parallel, delayed, parallel_config

from hbnlib.api.problem import create_control
from hbnlib.bundled import DATA, NOTEBOOKS
from hbnlib.io.tables.writer import save_table
from hbnlib.reports import Report, Settings
from hbnlib.reports.output_files import read_record
from hbnlib.utils.control import Control
from hbnlib.utils.provenance import build_directory_name, get_versions, hash_file, hash_source_code
from hbnlib.utils.validation import check_choice, describe_error, is_input_error

PathLike = str | os.PathLike[str]
Row = dict[str, Any]

MAX_RUNS = 100_000
REPORT_NOTEBOOK = NOTEBOOKS / "12_report.ipynb"
PARAMETERS_FILENAME = "parameters.json"


def run(
    files: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    report: bool = False,
    n_jobs: int = -1,
    progress: bool | None = None,
    on_end: Callable[[dict[str, Any], int, int], None] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Write a `hb.reports.Report` for each file and each combination of the grid's values, and return a summary.

    A run that fails does not stop the others, and one that is finished is not repeated. Nothing is overwritten.
    The summary is saved in `out` too, at the path in its `attrs["path"]`.

    Parameters
    ----------
    files
        One path or several, each read as `hb.read_table` does.
    out
        The output directory. It gets a subdirectory for each run, and the summary.
    grid
        Values to try for some settings, or for options of the method: `{"seed": range(5), "alpha": [0.01, 0.05]}`.
    report
        Run the report notebook through papermill, and keep it and an HTML page beside the other files.
    n_jobs
        The number of concurrent runs, or -1 for every core. An enclosing `joblib.parallel_config` can send them
        to a Dask cluster.
    progress
        Show a progress bar. By default only in a terminal or a live notebook.
    on_end
        Called after each run with its summary row, the number of completed runs, and the total.
        The row also has the key "exception", which is None unless the run failed.
    settings
        The fields of `hb.reports.Settings`, and options of the method.

    Returns
    -------
    DataFrame
        A row for each run: its file and values, its `status` ("done", "skipped" or "failed"), its subdirectory
        (`folder`), its main metrics, and its `error`.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from hbnlib.bundled import DATA
    >>> with TemporaryDirectory() as out:
    ...     run([DATA / "pima.csv.gz", "absent.csv"], out, method="chow-liu", resamples=0, n_jobs=1).status.tolist()
    ['done', 'failed']
    """
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    inputs = {Path(file).expanduser().absolute(): os.fspath(file) for file in paths}
    points = _expand_grid(grid or {}, len(inputs))
    variants = [Settings().varied(settings | point) for point in points]
    out = Path(out).expanduser().absolute()
    code_version = [hash_source_code(), get_versions(), hash_file(REPORT_NOTEBOOK) if report else None]
    write_outputs = _write_with_notebook if report else _write_report

    runs = {}
    for file, name in inputs.items():
        input_identity = _identify_input(file, out)
        for point, variant in zip(points, variants, strict=True):
            directory_name = build_directory_name(file.stem, point, [input_identity, variant.as_plain(), code_version])
            runs[directory_name] = {"file": name, **point}, partial(write_outputs, file, variant)
    return _run_batch(runs, out, lambda directory: [read_record(directory)["figures"]], n_jobs, progress, on_end)


def sweep(
    notebook: PathLike,
    out: PathLike,
    grid: Mapping[str, Iterable[Any]],
    *,
    table: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    on_end: Callable[[dict[str, Any], int, int], None] | None = None,
) -> pd.DataFrame:
    """Execute a notebook with each combination of the grid's values, and concatenate one table of all runs.

    Failures, resumption and the saved summary are as in `run`.

    Parameters
    ----------
    notebook
        The path of a notebook that calls `start_run`, as all numbered notebooks do. It runs in the current working
        directory, and can import the modules in its own.
    out
        The output directory. It gets a subdirectory for each run, and the summary.
    grid
        The values of each parameter: `{"seed": range(5), "rows": [500]}`. Other parameters keep their defaults.
    table
        The name of the table to collect, without ".csv". By default the notebook's `main_table`.
    n_jobs
        The number of concurrent runs, or -1 for every core. The default is 1 for a notebook that measures times,
        and -1 for any other.
    progress, on_end
        As in `run`.

    Returns
    -------
    DataFrame
        A row for each row of each run's table, and one for a failed run. The columns are the grid's parameters,
        `status`, `folder`, the table's columns, and `error`. If a column of the table has the name of one of the
        others, it gets the prefix `table_`.

    Examples
    --------
    >>> sweep(NOTEBOOKS / "14_effect_of_quitting.ipynb", "effects", {"seed": range(5)})  # doctest: +SKIP
    """
    from hbnlib.utils.notebook_runner import convert_parameter, is_timed, list_parameter_names

    notebook = Path(notebook).expanduser().absolute()
    if not notebook.is_file() or b"start_run(" not in notebook.read_bytes():
        raise ValueError(f"{notebook} must be a notebook file that calls hb.batches.start_run.")
    parameter_names = [name for name in list_parameter_names(notebook) if name != "figures"]
    for name in grid:
        check_choice("parameter", name, parameter_names)
    if n_jobs is None:
        n_jobs = 1 if is_timed(notebook) else -1
    out = Path(out).expanduser().absolute()
    source_files = [notebook, *notebook.parent.glob("*.py"), *DATA.glob("*.csv")]
    code_version = [hash_source_code(), _get_notebook_versions(), sorted(map(hash_file, source_files))]

    runs = {}
    for point in convert_parameter(_expand_grid(grid, 1)):
        # A parameter may be the path of an input file.
        files = {name: Path(os.path.expanduser(str(value))) for name, value in point.items()}
        digests = {name: hash_file(file) for name, file in files.items() if os.path.isfile(file)}
        directory_name = build_directory_name(notebook.stem, point, [digests, code_version])
        runs[directory_name] = point, partial(_write_notebook_run, notebook, point, Path.cwd())
    read_results = partial(_read_table_rows, table, {*grid, "status", "folder", "error"})
    return _run_batch(runs, out, read_results, n_jobs, progress, on_end).infer_objects()


def start_run(figures: PathLike | None, main_table: str) -> PathLike | None:
    """Create the output directory of a notebook that papermill executes, and record the parameters and versions in it.

    Call it after the `parameters` cell, which must be the first code cell, and before any parameter is reassigned.
    In an interactive session and under nbval it has no effect.

    Parameters
    ----------
    figures
        The output directory, which must be new or empty. With None, a new one is created in `runs/`.
    main_table
        The name of the table that `sweep` collects by default. The notebook must write it with `hb.save_table`.

    Returns
    -------
    path or None
        The directory to pass to `hb.save_table` and `hb.plots.save`. If the call has no effect, `figures`.

    Examples
    --------
    >>> start_run(None, main_table="errors") is None
    True
    """
    from IPython import get_ipython

    from hbnlib.utils.notebook_runner import list_assigned_names

    # In Jupyter's execute requests, an interactive client allows stdin, and nbval stores no history.
    shell = get_ipython()
    request = getattr(shell, "parent_header", {}).get("content", {})
    if request.get("allow_stdin") or not request.get("store_history"):
        return figures
    parameters = {name: shell.user_ns[name] for name in list_assigned_names(shell.user_ns["In"][1])}
    parameters.pop("figures", None)
    if figures is None:
        figures = Path("runs", build_directory_name(main_table, parameters, uuid4().hex))
        print(f"The tables and figures of this run are in {figures.absolute()}")
    directory = Path(figures).expanduser()
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise ValueError(f"figures must be a new or empty directory, but {directory} contains files.")
    record = {"parameters": parameters, "main_table": main_table, "versions": _get_notebook_versions()}
    (directory / PARAMETERS_FILENAME).write_text(json.dumps(record, indent=2, default=repr) + "\n")
    return directory


def _get_notebook_versions() -> dict[str, str]:
    return get_versions("scikit-learn", *filter(find_spec, ["pgmpy"]))  # pgmpy is absent on Python 3.15


def _run_batch(
    runs: Mapping[str, tuple[Row, Callable[[Path, Control], None]]],
    out: Path,
    read_results: Callable[[Path], list[Row]],
    n_jobs: int,
    progress: bool | None,
    on_end: Callable[[Row, int, int], None] | None,
) -> pd.DataFrame:
    """Execute the unfinished runs, and return the summary.

    `runs` maps the name of a subdirectory of `out` to the run's parameters and the function that writes its outputs.
    """
    control = create_control(None, n_jobs, progress)
    rows: dict[str, list[Row]] = {}

    def record_outcome(name: str, status: str, error: Exception | None = None) -> None:
        outcome = runs[name][0] | {"status": status, "folder": None if error else name, "error": str(error or "")}
        results = [] if error else read_results(out / name)
        rows[name] = [outcome | result for result in results or [{}]]
        if on_end is not None:
            on_end(rows[name][0] | {"exception": error}, len(rows), len(runs))

    try:
        out.mkdir(parents=True, exist_ok=True)
        staging = TemporaryDirectory(prefix=".partial-", dir=out, ignore_cleanup_errors=True)
    except OSError as error:
        raise ValueError(f"Cannot write to the output directory {out}: {error.strerror}.") from error
    with staging as staging_directory:
        # A single run gets the cores and the progress bar.
        run_control = control if len(runs) == 1 else Control(progress=False)
        tasks = []
        for name, (_, write_outputs) in runs.items():
            if (out / name).exists():
                record_outcome(name, "skipped")
            else:
                tasks.append(delayed(_execute_run)(write_outputs, Path(staging_directory, name), out, run_control))
        bar_control = control if len(runs) > 1 and on_end is None else control.inner()
        parallel = Parallel(n_jobs if len(tasks) > 1 else 1, return_as="generator_unordered", batch_size=1)
        with bar_control.bar("runs", len(tasks)) as advance:
            for name, failure in parallel(tasks):
                record_outcome(name, "failed" if failure else "done", failure)
                advance(1)
        return _write_summary([row for name in runs for row in rows[name]], out, Path(staging_directory))


def _expand_grid(grid: Mapping[str, Iterable[Any]], file_count: int) -> list[dict[str, Any]]:
    axes = {}
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ValueError(f"grid[{name!r}] must be a list of values; got {values!r}.")
        axes[name] = list(islice(values, MAX_RUNS + 1))
    if not 0 < (run_count := file_count * math.prod(map(len, axes.values()))) <= MAX_RUNS:
        raise ValueError(f"A batch must have 1 to {MAX_RUNS:,} runs; got {run_count:,}.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _identify_input(file: Path, out: Path) -> tuple[str, str | None]:
    """Return the path of `file` relative to `out`, so that a project can be moved, and its content digest."""
    try:
        digest = hash_file(file) if file.is_file() else None
    except OSError:
        digest = None  # the run reports the error
    try:
        return Path(os.path.relpath(file, out)).as_posix(), digest
    except ValueError:  # on Windows no relative path leads to another drive
        return file.as_posix(), digest


def _execute_run(
    write_outputs: Callable[[Path, Control], None], temporary_directory: Path, out: Path, control: Control
) -> tuple[str, Exception | None]:
    """Return the name of the run's directory, which moves to `out` once it is complete, and the error if it failed."""
    name = temporary_directory.name
    try:
        write_outputs(temporary_directory, control)
        if not (out / name).exists():  # a concurrent batch may have finished the same run
            temporary_directory.rename(out / name)
    except Exception as error:
        # The traceback is formatted here, because it cannot be pickled.
        return name, error if is_input_error(error) else RuntimeError(describe_error(error))
    return name, None


def _write_report(file: Path, settings: Settings, directory: Path, control: Control) -> None:
    # Resamples submitted to a cluster from one of its workers could deadlock it.
    with parallel_config(backend="threading"):
        Report(file, settings, n_jobs=control.n_jobs, progress=control.progress).write(directory)


def _write_with_notebook(file: Path, settings: Settings, directory: Path, control: Control) -> None:
    from hbnlib.reports.html_page import render_html_page
    from hbnlib.utils.notebook_runner import CellError, execute_notebook

    directory.mkdir()
    parameters = {"file": file, "out": ".", **settings.as_plain(), "n_jobs": control.n_jobs}
    try:
        notebook = execute_notebook(
            REPORT_NOTEBOOK, directory / "report.ipynb", parameters, cwd=directory, progress=control.progress
        )
    except CellError:
        # A kernel returns an exception only as text, so raise it again in this process, with its type and traceback.
        _write_report(file, settings, directory, control)
        raise
    (directory / "report.html").write_text(
        render_html_page(notebook, f"Report on {file.name}"), "utf-8", errors="replace"
    )


def _write_notebook_run(notebook: Path, parameters: Row, cwd: Path, directory: Path, control: Control) -> None:
    from hbnlib.utils.notebook_runner import NotebookExecutionError, execute_notebook

    try:
        execute_notebook(
            notebook, directory / notebook.name, parameters | {"figures": directory}, cwd=cwd, progress=control.progress
        )
    except NotebookExecutionError as error:
        raise ValueError(str(error)) from error  # reported in one line, not as an internal error


def _read_table_rows(table: str | None, reserved_names: set[str], directory: Path) -> list[Row]:
    """Return the rows of a table that a notebook saved in `directory`, by default of its main table."""
    table = table or json.loads((directory / PARAMETERS_FILENAME).read_text())["main_table"]
    check_choice("table", table, sorted(path.stem for path in directory.glob("*.csv")))
    cells = pd.read_csv(directory / f"{table}.csv", dtype=str, na_filter=False).map(_parse_cell)
    return cells.rename(columns={name: f"table_{name}" for name in reserved_names}).to_dict("records")


def _parse_cell(text: str) -> int | float | str:
    """Convert `text` to a number only if that round-trips. pandas' inference would change labels such as 007 and NA."""
    for convert in int, float:
        with suppress(ValueError):
            if str(convert(text)) == text:
                return convert(text)
    return {"": math.nan, "True": True, "False": False}.get(text, text)


def _write_summary(rows: list[Row], out: Path, staging_directory: Path) -> pd.DataFrame:
    """Return `rows` as a table, and save it in `out` under the first filename that is free or has equal content."""
    names = list(dict.fromkeys(name for row in rows for name in row if name != "error"))
    summary = pd.DataFrame(rows, columns=[*names, "error"], dtype=object)
    save_table(summary.replace({"status": {"skipped": "done"}}), staging_directory, "summary")
    temporary_path = staging_directory / "summary.csv"
    paths = (out / ("summary.csv" if number == 1 else f"summary-{number}.csv") for number in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == temporary_path.read_bytes())
    summary.attrs["path"] = temporary_path.replace(path)
    return summary
