"""`hb.read_table`: reading a delimited text file, workbook or Parquet file into a DataFrame."""

import csv
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from hbnlib.data.limits import check_shape
from hbnlib.io.tables.conversion import convert_columns
from hbnlib.io.tables.delimited import read_text_grid
from hbnlib.io.tables.layout import find_table
from hbnlib.io.tables.workbook import read_sheet_grid
from hbnlib.utils.validation import check_choice, check_integer, emit_data_warning

_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_UNSUPPORTED_SUFFIXES = (".json", ".jsonl", ".xml", ".html", ".zip", ".pdf", ".sav", ".dta", ".rds", ".pkl", ".feather")
_READ_ERRORS = (
    OSError,
    EOFError,
    csv.Error,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    CalamineError,
    pa.ArrowException,
)


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    header: int | None = None,
    skip: Iterable[int] | int = (),
    gaps: Iterable[str | float] | str | float | None = None,
    quote: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, OpenDocument or Parquet file. Text files may be compressed as .gz, .bz2 or .xz.

    Titles, exact totals, empty rows and a column of row numbers are omitted, and one `DataWarning` lists them. Text
    in a numeric column is preserved, and `hb.learn` reports it. A Parquet file stores its own types, so no option
    applies to it.

    Parameters
    ----------
    path
        The file to read.
    encoding
        The encoding of a text file, such as "cp1252", "gbk" or "utf-16".
    separator
        The delimiter. By default, whichever of tab, semicolon, vertical bar and comma gives rows of equal length.
    decimal
        The decimal mark, "." or ",". It disambiguates numbers such as 1,234 if no other cell of the file does.
    sheet
        A sheet's name, or its position from 1. Needed if several visible sheets are not empty.
    header
        The line that holds the column names, counted from 1, or 0 if there is none.
    skip
        Lines to skip, counted from 1.
    gaps
        The missing value markers, besides an empty cell. They replace the defaults, such as ? and n/a.
    quote
        The quote character: '"' (the default), "'", or "" for no quoting.

    Returns
    -------
    DataFrame
        Numbers, booleans and text, with NaN for a missing value.

    Raises
    ------
    ValueError
        If the file is missing, corrupt, too large or ambiguous. The message names the option that resolves it.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = Path(directory, "clinic.csv").write_text("mass; smoker\\n71,5; yes\\n?; no\\n")
    ...     read_table(Path(directory, "clinic.csv")).to_dict("list")
    {'mass': [71.5, nan], 'smoker': ['yes', 'no']}
    """
    table, notes = read_with_notes(path, encoding, separator, decimal, sheet, header, skip, gaps, quote)
    emit_data_warning(notes)
    return table


READER_DEFAULTS = dict(read_table.__kwdefaults__ or {})


def read_with_notes(
    path: str | os.PathLike[str],
    encoding: str,
    separator: str | None,
    decimal: str | None,
    sheet: str | int | None,
    header: int | None,
    skip: Iterable[int] | int,
    gaps: Iterable[str | float] | str | float | None,
    quote: str | None,
) -> tuple[pd.DataFrame, list[str]]:
    """Read a table as `read_table` does, and return the lines of its warning instead of emitting them."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must be a string or os.PathLike; got {type(path).__name__}.")
    check_choice("decimal mark", decimal, (None, ".", ","))
    check_choice("quote", quote, (None, '"', "'", ""))
    if header is not None:
        check_integer("header", header)
    skipped_lines = set(skip) if isinstance(skip, Iterable) else {skip}
    for line in skipped_lines:
        check_integer("Each line number in skip", line, minimum=1)
    gaps = [gaps] if isinstance(gaps, str | Real) else gaps
    missing_markers = None if gaps is None else list(map(str, gaps))  # type: ignore[arg-type]
    separator = "\t" if separator in ("tab", r"\t") else separator
    file = Path(path).expanduser()
    notes: list[str] = []
    try:
        if file.is_dir() or not file.stat().st_size:
            raise ValueError("it is empty" if file.is_file() else "it is a directory or a pipe, not a file")
        if file.suffix.lower() in _UNSUPPORTED_SUFFIXES:
            raise ValueError(f"{file.suffix} files are not supported. Save the table as CSV, Excel or Parquet")
        if separator is not None and (not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"the separator must be one character or 'tab', not {separator!r}")
        if file.suffix.lower() in _PARQUET_SUFFIXES:
            return _read_parquet(file), []
        if file.suffix.lower() in _WORKBOOK_SUFFIXES:
            grid = read_sheet_grid(file, sheet, header or 1, skipped_lines)
        else:
            grid = read_text_grid(file, encoding, separator, quote, header or 1, skipped_lines)
        columns, index = find_table(grid, header, skipped_lines, notes)
        check_shape(len(index), len(columns))
        values = convert_columns(columns, grid.separator, decimal, missing_markers, notes)
        return pd.DataFrame(values, index, copy=False), notes
    except (ValueError, KeyError, ParseError, *_READ_ERRORS) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise ValueError(f"Cannot read {os.fspath(path)}: {cause}.") from error


def _read_parquet(file: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    with file.open("rb") as stream:
        metadata = read_metadata(stream)
        check_shape(metadata.num_rows, metadata.num_columns)
        return pd.read_parquet(stream)
