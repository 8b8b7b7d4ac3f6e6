"""Execute notebooks for `run_all.sh`, using notebooks/, figures/ and runs/ in the working directory."""

import argparse
import re
import shutil
import sys
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import nbformat
from joblib import Parallel, delayed
from nbformat import NotebookNode

from hbnlib.batches import PARAMETERS_FILENAME
from hbnlib.utils.control import is_interactive
from hbnlib.utils.notebook_runner import (
    NotebookExecutionError,
    execute_notebook,
    has_tag,
    is_timed,
    list_parameter_names,
)
from hbnlib.utils.provenance import build_directory_name
from hbnlib.utils.validation import check_choice, create_unknown_name_error, parse_value

NOTEBOOKS = Path("notebooks")
FIGURES = Path("figures")
RUNS = Path("runs")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="run_all.sh", description=__doc__, allow_abbrev=False)
    parser.add_argument("notebooks", nargs="*", metavar="NOTEBOOK")
    parser.add_argument("-p", nargs=2, action="append", default=[], dest="parameters", metavar=("NAME", "VALUE"))
    parser.add_argument("--refresh", action="store_true")
    parser.add_argument("--jobs", type=int, default=-1, metavar="N", help="concurrent notebooks; default one per core")
    options = parser.parse_intermixed_args(arguments)
    parameters = {name: parse_value(text) for name, text in options.parameters}
    try:
        paths = _select_notebooks(options.notebooks, include_lessons=options.refresh)
        _check_parameters(parameters, paths, options.refresh)
    except ValueError as error:
        parser.exit(2, f"run_all.sh: {error}\n")

    # Notebooks tagged "timed" run last and serially, so that other notebooks do not distort their timings.
    timed = [path for path in paths if is_timed(path)]
    untimed = [path for path in paths if path not in timed]
    print(f"Notebooks to run: {len(untimed)} in parallel, then {len(timed)} timed ones serially.", flush=True)
    failures = []
    position = count(1)
    for group, jobs in ((untimed, options.jobs if len(untimed) > 1 else 1), (timed, 1)):
        show_progress = jobs == 1 and is_interactive()
        tasks = (delayed(_run_notebook)(Path.cwd(), path, parameters, options.refresh, show_progress) for path in group)
        for status_line, failure in Parallel(jobs, return_as="generator_unordered", batch_size=1)(tasks):
            print(f"[{next(position)}/{len(paths)}] {status_line}", flush=True)
            if failure:
                failures.append(failure)
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


def _select_notebooks(prefixes: Sequence[str], include_lessons: bool) -> list[Path]:
    """Return the notebooks whose paths under notebooks/ start with one of `prefixes`.

    Without prefixes, return the numbered top-level notebooks, or all notebooks if `include_lessons` is True.
    """
    discovered = (path for path in NOTEBOOKS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
    paths = {path.relative_to(NOTEBOOKS).as_posix(): path for path in sorted(discovered)}
    selected = [] if prefixes else [name for name in paths if include_lessons or re.fullmatch(r"\d[^/]*", name)]
    for prefix in prefixes:
        matches = [name for name in paths if name.startswith(prefix.removeprefix(f"{NOTEBOOKS}/"))]
        if not matches:
            raise create_unknown_name_error(
                "notebook or command", prefix, ["test", "refresh", "bench", "record", "lab", "exec", *paths]
            )
        selected += matches
    return [paths[name] for name in dict.fromkeys(selected)]


def _check_parameters(parameters: dict[str, Any], paths: Sequence[Path], refresh: bool) -> None:
    if refresh and parameters:
        raise ValueError("refresh takes no -p: a stored output must come from the notebook's own parameters.")
    if "figures" in parameters:
        raise ValueError(f"figures cannot be set. A run with -p saves its figures under {RUNS}/.")
    known_names = sorted({name for path in paths for name in list_parameter_names(path)})
    for name in parameters:
        check_choice("parameter", name, known_names)


def _run_notebook(
    root_directory: Path, path: Path, parameters: dict[str, Any], refresh: bool, progress: bool
) -> tuple[str, str]:
    """Execute a notebook with the `parameters` that it declares. Return a status line and an error message or ""."""
    start_time = time.perf_counter()
    output_directory = RUNS / build_directory_name("", parameters) if parameters else RUNS
    output_path = output_directory / path.relative_to(NOTEBOOKS)
    results_directory = root_directory / output_path.with_suffix("")
    available = dict(parameters)
    if path.parent == NOTEBOOKS:
        shutil.rmtree(results_directory, ignore_errors=True)  # of an earlier run with the same parameters
        results_directory.mkdir(parents=True)
        available["figures"] = results_directory
    names = list_parameter_names(root_directory / path)
    injected = {name: value for name, value in available.items() if name in names}
    try:
        notebook = execute_notebook(root_directory / path, root_directory / output_path, injected, progress=progress)
    except NotebookExecutionError as error:
        return (
            f"{path} FAILED after {time.perf_counter() - start_time:.0f} s",
            f"{error}\n    The traceback is in {output_path}",
        )
    if path.parent == NOTEBOOKS and not parameters:
        ignore = shutil.ignore_patterns(PARAMETERS_FILENAME)
        shutil.copytree(results_directory, root_directory / FIGURES, ignore=ignore, dirs_exist_ok=True)
    if refresh:
        _remove_injected_parameters(notebook)
        nbformat.write(notebook, root_directory / path)
    return f"{output_path} done in {time.perf_counter() - start_time:.0f} s", ""


def _remove_injected_parameters(notebook: NotebookNode) -> None:
    """Remove papermill's injected-parameters cell and renumber the execution counts."""
    notebook.cells = [cell for cell in notebook.cells if not has_tag(cell, "injected-parameters")]
    for number, cell in enumerate((cell for cell in notebook.cells if cell.get("execution_count")), start=1):
        for part in (cell, *cell.outputs):
            if "execution_count" in part:
                part.execution_count = number


if __name__ == "__main__":
    sys.exit(main())
