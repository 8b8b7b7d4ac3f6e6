"""Locating the table in a grid, by removing titles, totals, footnotes and a column of row numbers."""

import re
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from hbnlib.io.tables.conversion import MISSING_AMONG_NUMBERS, MISSING_ANYWHERE, NUMBER
from hbnlib.io.tables.grid import Grid
from hbnlib.utils.validation import format_items

HEAD_ROW_COUNT = 100  # leading rows that are searched for the header
TAIL_ROW_COUNT = 30  # trailing rows that are searched for totals and footnotes
MAX_SAMPLED_COLUMNS = 40  # evenly spaced columns in which the header is compared with the rows below it

_TOTAL_LABEL = re.compile(
    r"(?i)((grand |sub)?totals?|sum|mean|average|avg"
    r"|summe|gesamt|mittelwert|totale|totaal|moyenne|合计|总计|合計|平均|итого):?"
)
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
_HORIZONTAL_RULE = re.compile(r"[-=_+:\u2013\u2014 ]*[-=_\u2013\u2014][+: ]*")


def find_table(
    grid: Grid, header: int | None, skip: set[int], notes: list[str]
) -> tuple[dict[str, pa.Array], pd.Index]:
    """Return the columns of data by name, and the row labels. Omitted lines are reported in `notes`."""
    lines = _exclude_lines(grid.lines[grid.lines >= (header or 1)], skip)
    empty_lines = [line for line in grid.find_lines(lines, [""] * grid.width) if grid.count_cells(line) <= grid.width]
    lines = _drop_rules(grid, _exclude_lines(lines, empty_lines), notes)
    if header and header not in lines[:1]:
        raise ValueError(f"line {header}, which the option header selects, is empty")
    if not len(lines):
        raise ValueError("it is empty")

    header_line = _find_header_line(grid, lines[:HEAD_ROW_COUNT].tolist()) if header is None else header
    _note_omitted_lines(notes, lines[lines < header_line], "above the header")
    body = _drop_totals(grid, _drop_footnotes(grid, lines[lines > header_line], notes), notes)
    if len(body):
        _note_omitted_lines(notes, [line for line in empty_lines if body[0] < line < body[-1]], "empty")

    columns = grid.get_columns(body)
    names = grid.get_rows([header_line])[0].tolist() if header_line else [f"column {i + 1}" for i in range(grid.width)]
    if _omits_row_names(grid, header_line) and any(columns[-1].to_pylist()):
        names = ["", *names[:-1]]
    elif header_line:
        _check_cell_counts(grid, header_line, body[:1], names)
    _check_cell_counts(grid, header_line, body[np.isin(body, list(grid.cell_counts))], names)
    if header is None and (repeated_header_lines := grid.find_lines(body, names)):
        raise ValueError(
            f"lines {format_items(repeated_header_lines, 20)} repeat the header. List them in the option skip"
        )
    return _name_columns(columns, names, notes)


def _exclude_lines(lines: np.ndarray, excluded: Iterable[int]) -> np.ndarray:
    return lines[~np.isin(lines, list(excluded))]


def _drop_rules(grid: Grid, lines: np.ndarray, notes: list[str]) -> np.ndarray:
    """Return `lines` without the horizontal rules near either end."""
    outer_lines = np.union1d(lines[:HEAD_ROW_COUNT], lines[-TAIL_ROW_COUNT:])
    rows = grid.get_rows(outer_lines)
    rule_lines = [
        line
        for line, row in zip(outer_lines, rows.tolist(), strict=True)
        # A short dash that recurs in its column is a state or a missing value.
        if _HORIZONTAL_RULE.fullmatch("".join(row)) and (max(map(len, row)) > 2 or 1 in (rows == row).sum(axis=0))
    ]
    _note_omitted_lines(notes, rule_lines, "horizontal rule")
    return _exclude_lines(lines, rule_lines)


def _find_header_line(grid: Grid, lines: list[int]) -> int:
    """Return the header among the leading `lines`: the first that has a value in the last non-empty column.

    Raise a ValueError if that line resembles data, or if the next line resembles a second header.
    """
    rows = grid.get_rows(lines)
    second_half = slice(len(rows) // 2, None)  # the second half contains no title rows
    last_column = np.flatnonzero((rows[second_half] != "").any(axis=0)).max(initial=0)
    is_within_width = [grid.count_cells(line) <= grid.width for line in lines]
    index = int(np.argmax((rows[:, last_column] != "") & is_within_width))
    line = lines[index]

    rows = rows[:, :: 1 + last_column // MAX_SAMPLED_COLUMNS]
    is_filled = ~np.vectorize({*MISSING_ANYWHERE, *MISSING_AMONG_NUMBERS}.__contains__)(rows)
    is_number = np.vectorize(NUMBER.fullmatch, [bool])(rows)
    is_numeric = 2 * is_number[second_half].sum(axis=0) > is_filled[second_half].sum(axis=0)
    patterns = rows.copy()  # strings that differ only in digits, such as identifiers and dates, get equal patterns
    patterns[:, ~is_numeric] = np.frompyfunc(partial(re.compile(r"\d+").sub, "0"), 1, 1)(rows[:, ~is_numeric])

    def find_data_cells(row_index: int) -> np.ndarray:
        recurs = ((patterns == patterns[row_index]).sum(axis=0) > 1) & is_filled[row_index]
        return recurs | (is_numeric & is_number[row_index])

    is_data = find_data_cells(index)
    is_name = is_filled[index] & ~is_data & (is_numeric | find_data_cells(-1))
    if len(rows) > 1 and is_data.sum() >= max(1, is_name.sum()):
        previous_line = lines[max(index - 1, 0)]
        if _omits_row_names(grid, previous_line):
            return previous_line
        _check_cell_counts(grid, previous_line, [line] if index else [], [])
        raise ValueError(
            f"line {line} looks like data, not a header: {format_items(filter(None, rows[index]), 4)}. "
            "Set the option header to the header's line number, or to 0 if there is none. "
            "If other lines repeat the header, list them in the option skip"
        )
    for next_index in range(index + 1, len(rows) - 1):
        is_data = find_data_cells(next_index)
        is_name = is_filled[next_index] & ~is_data & is_numeric
        has_more_values = is_filled[next_index, 1:].sum() > is_filled[index, 1:].sum()
        if is_data.sum() > is_name.sum():
            break
        if is_name.sum() > is_data.sum() or (has_more_values and not is_data.any()):
            raise ValueError(
                f"lines {line} and {lines[next_index]} both look like headers; the second has "
                f"{format_items(filter(None, rows[next_index]), 4)}. "
                f"Set the option skip to {lines[next_index]} if it contains units, or header to the header's line"
            )
    return line


def _omits_row_names(grid: Grid, line: int) -> bool:
    """Return whether `line` lacks one cell, like a header that R writes above row names.

    This excludes comma-separated files, where an unquoted decimal comma, as in 62,5, is an equally likely cause.
    """
    return grid.separator != "," and grid.count_cells(line) == grid.width - 1


def _check_cell_counts(grid: Grid, header_line: int, lines: list[int] | np.ndarray, names: list[str]) -> None:
    """Raise a ValueError if one of `lines` ends before the last of `names`, or has a value beyond the header."""
    header_count = grid.count_cells(header_line)
    min_count = max((number for number, name in enumerate(names, start=1) if name), default=0)
    for line, row in zip(lines, grid.get_rows(lines), strict=True):
        count = grid.count_cells(line)
        if count < min_count or max(count, header_count) > grid.width or any(row[header_count:]):
            raise ValueError(
                f"line {line} has {count} {'cell' if count == 1 else 'cells'}, and the header has {header_count}. "
                "Quote cells that contain the separator, list the line in the option skip, or set the option "
                "separator or header"
            )


def _drop_footnotes(grid: Grid, body: np.ndarray, notes: list[str]) -> np.ndarray:
    """Drop the trailing lines that hold one unique string, from the first that is ragged or follows an empty line."""
    end = len(body)
    tail = grid.get_rows(body[-TAIL_ROW_COUNT:])
    for offset in range(1, len(tail) if grid.width > 1 else 0):
        texts = list(filter(None, tail[-offset]))
        if len(texts) != 1 or NUMBER.fullmatch(texts[0]) or (tail == texts[0]).sum() > 1:
            break
        previous_end = body[-offset - 1] + "".join(tail[-offset - 1]).count("\n")
        if body[-offset] in grid.cell_counts or body[-offset] > previous_end + 1:
            end = len(body) - offset
    _note_omitted_lines(notes, body[end:], "footnotes")
    return body[:end]


def _drop_totals(grid: Grid, body: np.ndarray, notes: list[str]) -> np.ndarray:
    """Drop the last lines that are labeled as a total or mean, if their numbers are those of the rows above."""
    lines = []
    tail = body[1:][-TAIL_ROW_COUNT:].tolist() if grid.width > 1 else []
    for line, row in zip(tail, grid.get_rows(tail), strict=True):
        label_index = (row != "").argmax()
        label = row[label_index]
        if _TOTAL_LABEL.fullmatch(label) and grid.get_columns(body)[label_index].to_pylist().count(label) == 1:
            lines.append(line)
    if not lines:
        return body
    data = body[body < lines[0]]
    matches = [
        max((_match_totals(grid.get_columns(np.append(data, line)), mark) for mark in ".,"), key=sum) for line in lines
    ]
    if not any(map(any, matches)):
        notes.append(
            f"Lines {lines} are kept: they are labeled as totals or means, but do not match the rows above. "
            "If they are not data, list them in the option skip."
        )
        return body
    if len(data) + len(lines) < len(body) or not all(map(all, matches)):
        raise ValueError(
            f"lines {body[len(data) :].tolist()} contain totals or means of the rows above, and also other "
            "values. List the lines that are not data in the option skip"
        )
    _note_omitted_lines(notes, lines, "totals or means of the rows above")
    return data


def _match_totals(columns: list[pa.Array], decimal_mark: str) -> list[bool]:
    """For each column that ends in a number, whether that is the others' sum or mean to the displayed precision."""
    matches = []
    for column in columns:
        if re.search(r"\d", column[-1].as_py()):
            texts = column.to_pandas().str.replace("\u2212", "-")
            texts = texts.str.replace(f"[^0-9eE{decimal_mark}-]", "", regex=True).str.replace(decimal_mark, ".")
            numbers = pd.to_numeric(texts.str.rstrip("eE"), errors="coerce").astype(float)
            statistics = numbers.iloc[:-1].agg(["sum", "mean"])
            tolerance = 0.5 * 10.0 ** -len(texts.iloc[-1].partition(".")[2])
            matches.append(np.isclose(statistics, numbers.iloc[-1], rtol=1e-12, atol=tolerance).any())
    return matches


def _name_columns(columns: list[pa.Array], names: list[str], notes: list[str]) -> tuple[dict[str, pa.Array], pd.Index]:
    """Return the columns by name, and the row labels: an unnamed first column of unique values, if there is one."""
    columns_by_name: dict[str, pa.Array] = {}
    index = pd.RangeIndex(len(columns[0]))
    for number, (name, column) in enumerate(zip(names, columns, strict=True), start=1):
        if _UNNAMED.fullmatch(name):
            cells = pd.Index(column, dtype="str")
            if (cells == "").all():
                continue
            if not columns_by_name and cells.is_unique:
                if cells.str.fullmatch("[0-9]{1,9}").all() and cells.astype(int).is_monotonic_increasing:
                    notes.append(f"Unnamed column {number} contains row numbers, and is dropped.")
                    continue
                if isinstance(index, pd.RangeIndex):
                    notes.append(f"Unnamed column {number} is used as the index.")
                    index = cells
                    continue
            name = f"column {number}"
            notes.append(f"Unnamed column {number} is named {name!r}.")
        if name in columns_by_name:
            raise ValueError(f"more than one column is named {name!r}. Rename one, or set the option header")
        columns_by_name[name] = column
    return columns_by_name, index


def _note_omitted_lines(notes: list[str], lines: list[int] | np.ndarray, reason: str) -> None:
    if len(lines):
        subject = f"Line {lines[0]} is" if len(lines) == 1 else f"Lines {format_items(map(int, lines), 20)} are"
        notes.append(f"{subject} skipped: {reason}.")
