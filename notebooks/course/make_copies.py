"""Write the student's copy of each lesson in solutions/. Then `./run_all.sh refresh course` stores the outputs.

A cell tagged `solution` keeps only its outline: each assignment becomes `name = ...`, and each function keeps its
signature and docstring and returns `...`. The cell's comments, which explain the solution, go too.
"""

import ast
from copy import deepcopy
from pathlib import Path

import nbformat

COURSE = Path(__file__).parent


def outline(source: str) -> str:
    statements = ast.parse(source).body
    for statement in statements:
        if isinstance(statement, ast.Assign):
            statement.value = ast.Constant(...)
        elif isinstance(statement, ast.FunctionDef):
            docstring = statement.body[:1] if ast.get_docstring(statement) else []
            statement.body = [*docstring, ast.Return(ast.Constant(...))]
        else:
            raise ValueError(f"A solution holds only assignments and functions, not: {ast.unparse(statement)}")
    return "\n".join(map(ast.unparse, statements))


def student_copy(solution: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """The lesson without its solutions and outputs."""
    student_notebook = deepcopy(solution)
    for cell in student_notebook.cells:
        if "solution" in cell.metadata.get("tags", ()):
            cell.source = outline(cell.source)
            cell.metadata.tags = ["exercise"]
        if cell.cell_type == "code":
            cell.outputs = []
            cell.execution_count = None
    return student_notebook


def content(notebook: nbformat.NotebookNode) -> list[tuple[str, str, list[str]]]:
    return [(cell.cell_type, cell.source, cell.metadata.get("tags", [])) for cell in notebook.cells]


def main(course: Path = COURSE) -> None:
    for source in sorted(course.glob("solutions/*.ipynb")):
        student_notebook = student_copy(nbformat.read(source, 4))
        path = course / source.name
        if not path.exists() or content(nbformat.read(path, 4)) != content(student_notebook):
            nbformat.write(student_notebook, path)
            print(f"Wrote {path.name}")


if __name__ == "__main__":
    main()
