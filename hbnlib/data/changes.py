"""Typed records of what data preparation changed."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from hbnlib.utils.validation import format_items

type ChangeKind = Literal["na_values", "sentinel", "non_numeric", "total_row", "outlying_rows", "duplicate_rows"]

_TEMPLATES: dict[ChangeKind, str] = {
    "na_values": "In {size} of {column!r}, the values in na_values count as missing: {values}.",
    "sentinel": "In {size} of {column!r}, sentinel values count as missing: {values}.",
    "non_numeric": "In {size} of {column!r}, values that are not finite numbers count as missing: {values}.",
    "total_row": "Row {rows} is excluded: it is the total of the other rows. clean=False keeps it.",
    "outlying_rows": "The graph search skips {size} with isolated outliers: {rows}. Estimates use every row.",
    "duplicate_rows": "The graph search skips {size} that duplicate others beyond chance. Estimates use every row.",
}


@dataclass(frozen=True)
class DataChange:
    """One change that was made to a table. `str()` gives it as a sentence.

    Parameters
    ----------
    kind
        "na_values", "sentinel" and "non_numeric" are cells that count as missing, and "total_row" is an excluded row.
        "outlying_rows" and "duplicate_rows" apply only to the graph search.
    column
        The column's name, or None for a change to entire rows.
    rows
        The index labels of the affected rows.
    values
        The distinct original values, or () for a change to entire rows.

    Examples
    --------
    >>> print(DataChange("sentinel", "height", (3, 8), (9999,)))
    In 2 rows of 'height', sentinel values count as missing: 9999.
    """

    kind: ChangeKind
    column: Hashable
    rows: tuple[Hashable, ...]
    values: tuple[Hashable, ...] = ()

    @property
    def affects_estimates(self) -> bool:
        """Whether the change applies to fitted parameters and effects, and not only to the graph search."""
        return self.kind not in ("outlying_rows", "duplicate_rows")

    def __str__(self) -> str:
        size = "1 row" if len(self.rows) == 1 else f"{len(self.rows):,} rows"
        return _TEMPLATES[self.kind].format(
            column=self.column, rows=format_items(self.rows), values=format_items(self.values), size=size
        )
