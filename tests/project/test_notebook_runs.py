from pathlib import Path

import nbformat
import numpy as np
from nbformat.v4 import new_code_cell, new_notebook

from hbnlib.utils.notebook_runner import execute_notebook


def test_execute_passes_sequences_as_lists(tmp_path):
    cells = [new_code_cell("value = None", metadata={"tags": ["parameters"]}), new_code_cell("print(value)")]
    nbformat.write(new_notebook(cells=cells), tmp_path / "source.ipynb")
    value = (1, {"arcs": [("a", "b")]}, range(2), np.int64(3), Path("file"))
    notebook = execute_notebook(tmp_path / "source.ipynb", tmp_path / "copy.ipynb", {"value": value})
    assert notebook.cells[-1].outputs[0].text == "[1, {'arcs': [['a', 'b']]}, [0, 1], 3, 'file']\n"
