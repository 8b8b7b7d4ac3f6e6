"""Execution of one notebook with papermill."""

import ast
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from nbformat import NotebookNode

from hbnlib.utils.control import is_interactive
from hbnlib.utils.validation import check_choice


class NotebookExecutionError(RuntimeError):
    """A cell raised an error, or the kernel died in it. The message is one line, and names both notebook and cell."""


class CellError(NotebookExecutionError):
    """A cell raised an exception."""


class _CurrentPythonKernelManager(AsyncKernelManager):
    """Starts a kernel with `sys.executable`, regardless of the installed kernel specifications."""

    def __init__(self, **options: Any) -> None:
        # Kernels that start concurrently can pick the same TCP port. Unix domain sockets have no such race condition.
        self._socket_directory = TemporaryDirectory()
        if (
            os.name == "posix" and len(os.fsencode(self._socket_directory.name)) < 95
        ):  # socket paths have a length limit
            options |= {"transport": "ipc", "ip": os.path.join(self._socket_directory.name, "k")}
        super().__init__(**options)

    async def shutdown_kernel(self, now: bool = False, restart: bool = False) -> None:  # type: ignore[override]
        """Shut the kernel down, immediately after a KeyboardInterrupt."""
        await super().shutdown_kernel(now or isinstance(sys.exception(), KeyboardInterrupt), restart)

    def cleanup_ipc_files(self) -> None:
        self._socket_directory.cleanup()

    @property
    def kernel_spec(self) -> KernelSpec:
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        environment = {"HBNLIB_QUIET": "1", "MPLBACKEND": "module://matplotlib_inline.backend_inline"}
        return KernelSpec(argv=command, language="python", env=environment)


def list_parameter_names(path: Path) -> list[str]:
    """Return the names that the notebook's `parameters` cell assigns."""
    cells = nbformat.read(path, as_version=4).cells
    return list_assigned_names("\n".join(cell.source for cell in cells if has_tag(cell, "parameters")))


def list_assigned_names(source: str) -> list[str]:
    nodes = ast.walk(ast.parse(source))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def is_timed(path: Path) -> bool:
    """Return whether the notebook measures times, which concurrent runs would distort."""
    return any(has_tag(cell, "timed") for cell in nbformat.read(path, as_version=4).cells)


def execute_notebook(
    path: Path,
    output_path: Path,
    parameters: Mapping[str, Any],
    *,
    cwd: Path | None = None,
    progress: bool | None = False,
) -> NotebookNode:
    """Execute the notebook at `path` in `cwd` (by default its directory), and write the result to `output_path`.

    The notebook can import the modules in its directory. The output is written even if a cell fails.
    Its metadata holds no timestamp and no path.

    Raises
    ------
    ValueError
        If the notebook has no such parameter. papermill alone would only warn.
    NotebookExecutionError
        If a cell fails.
    """
    from nbclient.exceptions import DeadKernelError
    from papermill.engines import papermill_engines
    from papermill.iorw import load_notebook_node
    from papermill.parameterize import parameterize_notebook

    parameter_names = list_parameter_names(path)
    for name in parameters:
        check_choice("parameter", name, parameter_names)
    notebook = load_notebook_node(str(path))
    if parameters:
        notebook = parameterize_notebook(
            notebook, convert_parameter(parameters), kernel_name="python3", language="python"
        )
    try:
        # papermill's `execute_notebook` would format braces in a path and change the working directory of this process.
        papermill_engines.execute_notebook_with_engine(
            None,
            notebook,
            kernel_name="python3",
            kernel_manager_class=_CurrentPythonKernelManager,
            progress_bar=is_interactive() if progress is None else progress,
            coalesce_streams=True,
            resources={"metadata": {"path": str(cwd or path.parent)}},
            extra_arguments=[
                "--log-level=CRITICAL",  # a kernel may log its own shutdown as an error
                f"--IPKernelApp.exec_lines=import sys; sys.path.insert(0, {str(path.parent.absolute())!r})",
            ],
        )
    except DeadKernelError:
        started_cells = [cell for cell in notebook.cells if cell.metadata.papermill.get("start_time")]
        location = _describe_location(path, started_cells)
        raise NotebookExecutionError(f"{location}: the kernel died, possibly out of memory") from None
    else:
        for index, cell in enumerate(notebook.cells):
            if cell.metadata.papermill.get("exception"):
                errors = [f"{output.ename}: {output.evalue}" for output in cell.outputs if "ename" in output]
                message = ": ".join([_describe_location(path, notebook.cells[: index + 1]), *errors[-1:]])
                raise CellError(" ".join(message.split()))
    finally:
        _strip_metadata(notebook)
        output_path.parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(notebook, output_path)
    return notebook


def _describe_location(path: Path, executed_cells: list[NotebookNode]) -> str:
    """Name the last of `executed_cells` by its number in the file, which has no injected cell, and its first line."""
    number = sum(not has_tag(cell, "injected-parameters") for cell in executed_cells)
    first_line = executed_cells[-1].source.strip().partition("\n")[0]
    return f"{path.name} failed in cell {number} ({first_line})"


def convert_parameter(value: Any) -> Any:
    """Convert to dicts, lists and scalars, because papermill passes a value of any other type as a string."""
    if isinstance(value, Mapping):
        return {key: convert_parameter(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | set | frozenset):
        return list(map(convert_parameter, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def has_tag(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", ())


def _strip_metadata(notebook: NotebookNode) -> None:
    notebook.metadata = NotebookNode(
        kernelspec=NotebookNode(name="python3", display_name="Python 3", language="python"),
        language_info=NotebookNode(name="python", pygments_lexer="ipython3"),
    )
    for cell in notebook.cells:
        for key in ("papermill", "execution"):
            cell.metadata.pop(key, None)
        if not cell.metadata.get("tags"):
            cell.metadata.pop("tags", None)
