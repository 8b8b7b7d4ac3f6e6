"""Writing and reading the output files of a report."""

import json
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from hbnlib.api.network import Network
from hbnlib.io.tables.writer import save_table
from hbnlib.utils.atomic_write import write_atomically
from hbnlib.utils.validation import format_items

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RECORD_FILENAME = "record.json"

# matplotlib's settings are process-wide, and a Dask worker runs several reports on threads.
_PLOT_LOCK = threading.Lock()


def write_output_files(
    output_directory: Path,
    record: dict[str, Any],
    network: Network,
    plot: Callable[[], Axes],
    tables: Mapping[str, pd.DataFrame],
) -> list[str]:
    """Write all output files and return their names. If one exists with different content, write none and raise."""
    names = [RECORD_FILENAME, "model.json", "graph.png", "graph.svg", *(f"{name}.csv" for name in tables)]
    output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # The stack unwinds in reverse, so the record is renamed last and its existence implies that of the others.
        temporary_paths = {name: stack.enter_context(write_atomically(output_directory / name)) for name in names}
        for name, table in tables.items():
            csv_path = temporary_paths[f"{name}.csv"]
            save_table(table, csv_path.parent, csv_path.stem)
        _save_figure(plot, temporary_paths["graph.png"], temporary_paths["graph.svg"])
        network.save(temporary_paths["model.json"])
        # A filename may contain undecodable bytes. The backslash escapes of their surrogates are valid JSON.
        text = json.dumps(record, indent=2, ensure_ascii=False) + "\n"
        temporary_paths[RECORD_FILENAME].write_text(text, "utf-8", errors="backslashreplace")
        existing = (name for name in sorted(names) if (output_directory / name).exists())
        if conflicts := [
            name for name in existing if (output_directory / name).read_bytes() != temporary_paths[name].read_bytes()
        ]:
            raise ValueError(
                f"{output_directory} already contains a different {format_items(conflicts)}. Choose another directory."
            )
    return sorted(names)


def read_record(output_directory: Path) -> dict[str, Any]:
    return json.loads((output_directory / RECORD_FILENAME).read_text("utf-8"))


def _save_figure(plot: Callable[[], Axes], png_path: Path, svg_path: Path) -> None:
    import matplotlib.pyplot as plt

    from hbnlib import plots

    with _PLOT_LOCK, plt.style.context("default"):
        axes = plot()
        plots.save(axes, png_path.parent, png_path.stem)
        svg_path.write_bytes(plots.svg(axes).encode())
