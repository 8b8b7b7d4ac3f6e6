"""Every numbered notebook describes its parameters, and saves a table for `hbnlib sweep`."""

import ast

import nbformat
import papermill
import pytest

from hbnlib.bundled import NOTEBOOKS
from hbnlib.utils.notebook_runner import has_tag, list_parameter_names

pytestmark = pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("[0-9]*.ipynb")), ids=lambda path: path.name)


def list_call_arguments(source, function_name):
    """Return the source of the arguments of each call of `function_name`."""
    calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    return [
        [ast.unparse(value) for value in (*call.args, *(keyword.value for keyword in call.keywords))]
        for call in calls
        if ast.unparse(call.func) == function_name
    ]


def test_inspect_notebook_describes_every_parameter(path):
    described = [
        name
        for name, parameter in papermill.inspect_notebook(path).items()
        if parameter["help"] and parameter["inferred_type_name"] != "None"
    ]
    assert described == list_parameter_names(path)


def test_start_run_names_saved_table(path):
    parameters_cell, *cells = (cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    assert has_tag(parameters_cell, "parameters")
    assert "figures = hb.batches.start_run(figures" in cells[0].source
    ((_, main_table),) = list_call_arguments(cells[0].source, "hb.batches.start_run")
    saved = list_call_arguments("\n".join(cell.source for cell in cells), "hb.save_table")
    assert ["figures", main_table] in [arguments[1:] for arguments in saved]
