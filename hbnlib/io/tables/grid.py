"""The common form of a text file and a worksheet: a matrix of stripped strings, addressed by line number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Grid:
    """The cells of a text file or worksheet, before the header and the data rows are located.

    All cells are in one array, so that selecting rows takes one call however many columns there are.
    """

    cells: pa.LargeStringArray  # in column-major order
    lines: np.ndarray  # the line number of each row, in ascending order
    width: int
    separator: str = ""  # empty for a worksheet
    cell_counts: dict[int, int] = field(default_factory=dict)  # by line, for the rows that were truncated or padded

    def count_cells(self, line: int) -> int:
        """Return the number of cells that `line` has in the file."""
        return self.cell_counts.get(line, self.width)

    def get_rows(self, lines: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return an object array with the strings of each of `lines`."""
        indices = np.add.outer(self.lines.searchsorted(lines), len(self.lines) * np.arange(self.width))
        return np.array(self.cells.take(indices.ravel())).reshape(indices.shape)

    def get_columns(self, lines: np.ndarray) -> list[pa.Array]:
        """Return each column's cells in the ascending `lines`. Consecutive rows are not copied."""
        is_selected = np.isin(self.lines, lines)
        start = int(is_selected.argmax())
        offsets = range(0, len(self.cells), len(self.lines))
        if is_selected[start : start + len(lines)].all():
            return [self.cells.slice(offset + start, len(lines)) for offset in offsets]
        return [self.cells.slice(offset, len(self.lines)).filter(is_selected) for offset in offsets]

    def find_lines(self, lines: np.ndarray, row: Sequence[str]) -> list[int]:
        """Return those of `lines` whose cells equal `row`."""
        indices = np.flatnonzero(np.isin(self.lines, lines))
        for column_index, text in enumerate(row):
            if len(indices):
                indices = indices[np.array(pc.equal(self.cells.take(indices + column_index * len(self.lines)), text))]
        return self.lines[indices].tolist()


def build_columns(rows: Iterable[list[str]], width: int) -> list[pa.Array]:
    """Return the columns of `rows`, each of which is truncated or padded to `width` cells."""
    padded_rows = ((row + [""] * width)[:width] for row in rows)
    return [pa.array(column, pa.large_string()) for column in zip(*padded_rows, strict=True)]
