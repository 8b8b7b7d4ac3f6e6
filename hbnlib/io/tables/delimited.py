"""Reading delimited text into a grid. Arrow parses it; this module detects the separator and validates the quoting."""

import bz2
import csv
import gzip
import lzma
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from hbnlib.data import limits
from hbnlib.io.tables.grid import Grid, build_columns

SAMPLE_LINE_COUNT = 200  # lines used to detect the separator and the number of columns

_OPENERS_BY_SUFFIX: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_PLACEHOLDER_DELIMITER = b"\x1f"  # replaces a non-ASCII separator, which Arrow does not support


def read_text_grid(
    file: Path, encoding: str, separator: str | None, quote: str | None, first_line: int, skip: set[int]
) -> Grid:
    """Read `file`, with the lines before `first_line` and those in `skip` empty. The options are `read_table`'s."""
    text = _read_as_utf8(file, encoding)
    quote_char = b'"' if quote is None else quote.encode()
    if skip or first_line > 1:  # skipped lines become empty, which preserves the line numbers
        lines = enumerate(text.split(b"\n"), start=1)
        text = b"\n".join(b"" if number < first_line or number in skip else line for number, line in lines)
    if b"\0" in (sample := _get_first_lines(text)).partition(b"\n")[0]:
        raise ValueError("line 1 contains NUL bytes. If it is text, set the option encoding, e.g. to 'utf-16'")
    allow_spaces = bool({".txt", ".dat"} & set(file.suffixes))
    separator = separator or _detect_separator(sample, quote_char, allow_spaces)
    delimiter = separator.encode() if separator.isascii() else _PLACEHOLDER_DELIMITER
    text = text if separator.isascii() else text.replace(separator.encode(), delimiter)
    text = _collapse_spaces(text) if separator == " " else text
    line_counts = _count_lines_by_width(_get_first_lines(text), delimiter, quote_char)
    width = max(line_counts, key=lambda n: (n > 1, line_counts[n], n)) if _count_consistent_lines(line_counts) else 1
    # Counting the lines takes time, and only a large file can have too many.
    may_exceed_limits = len(text) > min(limits.MAX_ROWS, limits.MAX_CELLS / width)
    limits.check_shape(text.count(b"\n") if may_exceed_limits else 1, width)

    has_complex_quoting = (
        bool(quote_char) and quote_char in text and not _has_simple_quoting(text, delimiter, quote_char)
    )
    if has_complex_quoting:
        validate_cell = partial(_validate_quoted_cell, delimiter, width, quote is None)
        text = _compile_quoted_cell_pattern(delimiter, quote_char).sub(validate_cell, text)
    cells, line_numbers, cell_counts = _parse_cells(
        text, delimiter.decode(), quote_char.decode(), width, has_complex_quoting
    )
    if not separator.isascii():
        cells = pc.replace_substring(cells, delimiter.decode(), separator)
    if has_complex_quoting or not text.isascii() or b" " in text or b"\t" in text:
        cells = pc.utf8_trim_whitespace(cells)
    return Grid(cells, line_numbers, width, separator, cell_counts)


def _read_as_utf8(file: Path, encoding: str) -> bytes:
    """Return the decompressed content of `file` in UTF-8, with LF line endings."""
    with _OPENERS_BY_SUFFIX.get(file.suffix.lower(), open)(file, "rb") as stream:
        line_length = 0  # the first pass only checks sizes, so that decompression cannot exhaust the memory
        while block := stream.read(limits.MAX_LINE_BYTES + 1 - line_length):
            last_newline = max(block.rfind(b"\n"), block.rfind(b"\r"))
            line_length = len(block) - last_newline - 1 if last_newline >= 0 else line_length + len(block)
            limits.check_bytes(stream.tell())
        if line_length > limits.MAX_LINE_BYTES:
            raise ValueError(f"it has a line of over {limits.MAX_LINE_BYTES:,} bytes, which is the limit")
        stream.seek(0)
        try:
            with TextIOWrapper(stream, encoding) as text_stream:
                return text_stream.read().replace("\ufeff", "").encode()
        except LookupError as error:
            raise ValueError(f"unknown encoding {encoding!r}") from error
        except UnicodeError as error:
            raise ValueError(
                f"it is not {encoding} text. Save it as UTF-8, or set the option encoding: 'cp1252' for Western "
                "Windows, 'gbk' for Chinese Windows, 'utf-16' for Excel's Unicode text"
            ) from error


def _get_first_lines(text: bytes) -> bytes:
    """Return the first SAMPLE_LINE_COUNT non-empty lines of `text`."""
    return b"\n".join(line[0] for line in islice(re.finditer(b".+", text), SAMPLE_LINE_COUNT))


def _detect_separator(sample: bytes, quote: bytes, allow_spaces: bool) -> str:
    """Return the separator that gives the most lines an equal number of cells.

    The comma comes last in a tie, because decimal commas also split lines consistently.
    """
    counts = {
        candidate: _count_consistent_lines(_count_lines_by_width(sample, candidate.encode(), quote))
        for candidate in "\t;|,"
        if candidate.encode() in sample
    }
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    if allow_spaces and _count_consistent_lines(_count_lines_by_width(_collapse_spaces(sample), b" ", quote)):
        return " "
    return ","


def _count_lines_by_width(sample: bytes, delimiter: bytes, quote: bytes) -> Counter[int]:
    """Count the non-blank lines of `sample` by their number of cells."""
    sample = _compile_quoted_cell_pattern(delimiter, quote).sub(b"x", sample) if quote and quote in sample else sample
    return Counter(line.count(delimiter) + 1 for line in sample.split(b"\n") if line.strip())


def _count_consistent_lines(line_counts: Counter[int]) -> int:
    """Return the largest number of lines with one width above 1, or 0 if so few that the file has a single column."""
    n_lines = max((count for width, count in line_counts.items() if width > 1), default=0)
    return n_lines if 3 * n_lines > line_counts[1] else 0


def _collapse_spaces(text: bytes) -> bytes:
    """Strip each line, and replace each run of spaces outside quotes by one space."""
    return re.sub(rb'("[^"\n]*")|^ +| ++$|( ) +', rb"\1\2", text, flags=re.MULTILINE)


def _compile_quoted_cell_pattern(delimiter: bytes, quote: bytes) -> re.Pattern[bytes]:
    """Return a pattern for a cell that starts with `quote`. Group 1 is the stripped cell, if it is properly closed."""
    d = re.escape(delimiter.decode())
    q = re.escape(quote.decode())
    spaces = "" if delimiter == b" " else " *+"
    return re.compile(rf"(?<![^{d}\n]){spaces}(?:({q}(?:[^{q}]++|{q}{q})*+{q}){spaces}(?![^{d}\n])|{q})".encode())


def _has_simple_quoting(text: bytes, delimiter: bytes, quote: bytes) -> bool:
    """Return whether every quoted cell closes on its own line, with no surrounding spaces. This enables a fast path."""
    d = rf"\x{delimiter.hex()}"
    q = rf"\x{quote.hex()}"
    spaces = "" if delimiter == b" " else " *"
    cell = rf"(?:{q}(?:[^{q}\n]|{q}{q})*{q}|{spaces}(?:[^{q} {d}\n][^{d}\n]*)?)"
    quoted = pa.scalar(text[: text.rfind(quote) + 2], pa.large_binary())
    return pc.match_substring_regex(quoted, rf"^(?:{cell}[{d}\n])*{cell}$").as_py()


def _validate_quoted_cell(delimiter: bytes, width: int, is_default_quote: bool, match: re.Match[bytes]) -> bytes:
    """Return the quoted cell in `match` without surrounding spaces, or raise a ValueError for invalid quoting.

    Arrow would ignore an unmatched quote, and would read all rows between two ditto marks as one cell.
    """
    text = match.string
    cell = match[1]
    problem = "" if cell else "an unmatched quote. Correct it, or set the option quote to '' if it is literal text"
    if (
        is_default_quote
        and cell
        and b"\n" in cell
        and (cell[1:2] in delimiter + b"\n" or min(width, cell.count(b"\n")) > 1)
    ):
        end = text.find(b"\n", match.end())
        lines = text[text.rfind(b"\n", 0, match.start()) + 1 : end if end > 0 else None].split(b"\n")
        if all(line.count(delimiter) + 1 == width for line in lines):
            problem = (
                "a quote that encloses entire rows. Set the option quote to '' if it is literal text, or else to '\"'"
            )
    if problem:
        line = text.count(b"\n", 0, match.start()) + 1
        raise ValueError(f"line {line} has {problem}")
    return cell


def _parse_cells(
    text: bytes, delimiter: str, quote: str, width: int, newlines_in_values: bool
) -> tuple[pa.Array, np.ndarray, dict[int, int]]:
    """Return the `cells`, `lines` and `cell_counts` of a `Grid`."""
    ragged_rows: dict[int, list[str]] = {}

    def collect_ragged_row(row: arrow_csv.InvalidRow) -> str:
        ragged_rows[row.number] = next(csv.reader([row.text], delimiter=delimiter, quotechar=quote or None))
        return "skip"

    names = list(map(str, range(width)))
    table = arrow_csv.read_csv(
        pa.BufferReader(text or b"\n"),
        arrow_csv.ReadOptions(use_threads=False, block_size=limits.MAX_LINE_BYTES + 1, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            quote_char=quote or False,
            newlines_in_values=newlines_in_values,
            ignore_empty_lines=False,
            invalid_row_handler=collect_ragged_row,
        ),
        arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
    )
    lines = np.arange(1, len(table) + len(ragged_rows) + 1)
    if ragged_rows:
        row_numbers = np.append(np.setdiff1d(lines, list(ragged_rows), assume_unique=True), list(ragged_rows))
        ragged_table = pa.table(build_columns(ragged_rows.values(), width), names)
        table = pa.concat_tables([table, ragged_table]).take(row_numbers.argsort())
    cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
    if newlines_in_values:
        newline_counts = np.reshape(pc.count_substring(cells, "\n").to_numpy(), (width, -1)).sum(axis=0)
        lines += newline_counts.cumsum() - newline_counts
    # Empty cells beyond the last column do not count.
    cell_counts = {
        lines[number - 1]: len(row) if "".join(row[width:]).strip() else min(len(row), width)
        for number, row in ragged_rows.items()
    }
    return cells, lines, cell_counts
