"""Writing a table as a reproducible CSV file that is safe from formula injection in a spreadsheet."""

import os
from pathlib import Path

import pandas as pd

from hbnlib.utils.atomic_write import write_atomically

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def save_table(table: pd.DataFrame | pd.Series, folder: str | os.PathLike[str] | None, name: str) -> None:
    """Write a table of results to `folder/name.csv`.

    The index is written unless it is an unnamed integer index. Floats are written at full precision. A cell or label
    that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.

    Parameters
    ----------
    table
        A DataFrame or a Series.
    folder
        The output directory, which is created if necessary. With None, nothing is written.
    name
        The file's name, without the suffix.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_table(pd.DataFrame({"name": ["=1+1"], "ratio": [1 / 3]}), directory, "ratios")
    ...     print(Path(directory, "ratios.csv").read_text(), end="")
    name,ratio
    '=1+1,0.3333333333333333
    """
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise ValueError(f"table must be a DataFrame or a Series; got {type(table).__name__}.")
    if folder is None:
        return
    frame = _escape_formulas(pd.DataFrame(table))
    has_integer_index = frame.index.name is None and frame.index.dtype.kind == "i"
    Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
    with write_atomically(Path(folder, f"{name}.csv")) as temporary_path:
        frame.to_csv(temporary_path, index=not has_integer_index, float_format=_format_float, lineterminator="\n")


def _format_float(number: float) -> str:
    """Return the shortest string that round-trips to `number`."""
    return str(number).removesuffix(".0")


def _escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with the formulas escaped in its cells, labels and axis names."""
    escaped = frame.rename(index=_escape_formula, columns=_escape_formula)
    escaped = escaped.rename_axis(
        index=[*map(_escape_formula, escaped.index.names)], columns=[*map(_escape_formula, escaped.columns.names)]
    )
    for column_index, dtype in enumerate(escaped.dtypes):
        if dtype.kind in "OU":
            escaped.isetitem(column_index, escaped.iloc[:, column_index].astype(object).map(_escape_formula))
    return escaped


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
