"""The schema of a table, and the encoding of a column's cells as floats or state indices.

New rows are encoded with the schema of the training data.
"""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from numbers import Real
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
import pandas as pd

from hbnlib.data.time_types import EXOGENOUS_TYPES
from hbnlib.utils.validation import emit_data_warning, format_items

MISSING = -1
UNKNOWN = -2  # the code of a value that is neither a state nor missing

Kind = Literal["discrete", "continuous", "ignored"]


def parse_floats(column: pd.Series) -> np.ndarray:
    """Convert `column` to floats, with NaN for missing, infinite and non-numeric cells. Durations become seconds."""
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind not in "fiub":
        column = pd.to_numeric(column.astype(object), errors="coerce")
    values = np.array(column.to_numpy() if column.dtype == float else column.to_numpy(float, na_value=np.nan))
    values[np.isinf(values)] = np.nan
    return values


def list_non_numeric_cells(column: pd.Series, values: np.ndarray) -> list[Hashable]:
    """Return the cells of `column` that are neither missing nor blank, but are NaN in the parsed `values`."""
    is_nan = np.isnan(values)
    return [cell for cell in column[is_nan].dropna().tolist() if normalize_label(cell) != ""] if is_nan.any() else []


def match_values(column: pd.Series, values: Sequence[Hashable]) -> np.ndarray:
    """Return a mask of the cells that are in `values`. A number also matches its text; a boolean is not a number."""
    numbers = [value for value in values if isinstance(value, Real) and not isinstance(value, bool)]
    matches = np.zeros(len(column), bool)
    if numbers and column.dtype.kind not in "bM":
        matches |= np.isin(parse_floats(column), np.array(numbers, float))
    if len(numbers) < len(values):
        matches |= column.astype(object).isin([value for value in values if value not in numbers]).to_numpy()
    return matches


def encode_states(column: pd.Series, states: Sequence[Hashable]) -> np.ndarray:
    """Return each cell's index in `states`, or MISSING or UNKNOWN. Labels are normalized as in type inference.

    >>> encode_states(pd.Series(["YES ", None, "no", "maybe"]), ["no", "yes"]).tolist()
    [1, -1, 0, -2]
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.array.codes
        values = get_categories(column)
        if tuple(values) == states:
            return codes
    else:
        codes, distinct = pd.factorize(column)
        values = distinct.tolist()
    state_indices: dict[Hashable, int] = {state: k for k, state in enumerate(states)}
    if not all(value in state_indices for value in values):
        by_label = {normalize_label(state): k for k, state in enumerate(states)} | {"": MISSING} | state_indices
        # CSV and BIF files do not distinguish the state 1 from the state "1".
        by_text = {_format_state(state): k for k, state in enumerate(states)}
        by_text = by_text if len(by_text) == len(states) else {}
        state_indices = {
            value: by_label.get(value, by_label.get(normalize_label(value), by_text.get(_format_state(value), UNKNOWN)))
            for value in values
        }
    return np.array([*(state_indices[value] for value in values), MISSING], np.int16)[codes]


def get_categories(column: pd.Series) -> list[Hashable]:
    """Return the categories of `column` as a list.

    On strings, pandas's `tolist` is five times slower, and would take much of the search time on a small table.
    """
    categories = column.array.categories.array
    if isinstance(categories, pd.arrays.ArrowStringArray):
        return categories.__arrow_array__().to_pylist()
    return column.array.categories.tolist()


def normalize_label(value: Hashable) -> Hashable:
    """Return a key that is equal for variants of a label in case, whitespace and Unicode form.

    Short codes remain case-sensitive, as the genotypes AA, Aa and aa require.
    """
    if not isinstance(value, str):
        return value
    text = " ".join(normalize("NFKC", value).replace("\0", " ").split())
    text = text[:-1] if text.endswith(".") and text[-3:-1].isalpha() else text
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    folded = text.casefold()
    has_regular_case = text in (text.lower(), text.upper(), text.capitalize(), text.title())
    return folded if has_regular_case and (len(text) > 2 or folded in ("y", "n", "no", "ok")) else text


def downcast_integer(value: Any) -> Hashable:
    """Convert an integer-valued float to int. pandas stores integer codes as floats when one is missing."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _format_state(value: Hashable) -> str:
    return str(downcast_integer(value)).casefold()


class IgnoreReason(StrEnum):
    """Why a column is ignored."""

    REQUESTED = "ignored by request"
    CONSTANT = "constant"
    EMPTY = "empty"
    TIMES = "dates or times"
    IDENTIFIER = "an identifier"
    TEXT = "an identifier or free text"


class Order(StrEnum):
    """Where the order of a column's states comes from."""

    DECLARED = "declared"  # an ordered category
    NUMERIC = "numeric"  # three or more numbers, which may be ordinal or nominal


@dataclass(frozen=True, slots=True)
class Column:
    """The schema of one column.

    A continuous column has states only if a network discretizes it. A constant column has its value as its only
    state.
    """

    name: Hashable
    kind: Kind
    states: tuple[Hashable, ...] = ()  # including unused categories
    order: Order | None = None
    ignore_reason: IgnoreReason | None = None
    note: str = ""  # a message on why the column is ignored, or what was changed
    missing_codes: tuple[Hashable, ...] = ()  # sentinel values, detected or from `na_values`
    copy_of: Hashable | None = None  # the column that this one duplicates

    @property
    def is_past(self) -> bool:
        """Whether the column is a lagged variable or a nuisance covariate of a time series."""
        return isinstance(self.name, EXOGENOUS_TYPES)

    @property
    def interpolates_states(self) -> bool:
        """Whether the states are three or more increasing numbers, so that other numbers can be interpolated."""
        is_numeric = self.order and len(self.states) > 2 and all(isinstance(state, Real) for state in self.states)
        return bool(is_numeric and (np.diff(np.array(self.states, float)) > 0).all())

    def add_note(self, note: str) -> Column:
        return replace(self, note=f"{self.note}; {note}" if self.note else note)

    def encode(self, cells: pd.Series) -> np.ndarray:
        """Encode new cells as state indices, with MISSING, or as floats, with NaN.

        A continuous column gives its values. An ordered numeric column that holds an unknown number gives fractional
        state indices, by linear interpolation or extrapolation.

        >>> Column("stars", "discrete", (1, 2, 4), Order.NUMERIC).encode(pd.Series([2, 3, 6])).tolist()
        [1.0, 1.5, 3.0]
        """
        if self.missing_codes:
            cells = cells.mask(match_values(cells, self.missing_codes))
        if self.kind == "continuous" and not self._holds_states(cells):
            return self._encode_continuous(cells)
        codes = encode_states(cells, self.states)
        if codes.min(initial=0) > UNKNOWN:
            return codes
        is_unknown = codes == UNKNOWN
        numbers = parse_floats(cells[is_unknown])
        if not self.interpolates_states or np.isnan(numbers).any():
            unknown_values = format_items(cells[is_unknown].unique().tolist())
            raise ValueError(
                f"Column {self.name!r} has no state {unknown_values}. Its states are {format_items(self.states, 20)}."
            )
        state_values = np.array(self.states, float)
        steps = np.diff(state_values)
        lower_indices = (state_values.searchsorted(numbers) - 1).clip(0, len(steps) - 1)
        fractional_indices = np.where(codes == MISSING, np.nan, codes)
        fractional_indices[is_unknown] = lower_indices + (numbers - state_values[lower_indices]) / steps[lower_indices]
        return fractional_indices

    def _holds_states(self, cells: pd.Series) -> bool:
        """Return whether `cells` holds state labels instead of numbers, judging by its first observed value."""
        return cells.dtype.kind not in "fiub" and cells.dropna().head(1).tolist() in [[state] for state in self.states]

    def _encode_continuous(self, cells: pd.Series) -> np.ndarray:
        """Return `cells` as floats. Non-numeric cells become NaN with a warning, or raise if no cell is a number."""
        values = parse_floats(cells)
        if invalid_values := dict.fromkeys(list_non_numeric_cells(cells, values)):
            message = f"Column {self.name!r} is continuous, but contains {format_items(invalid_values)}."
            if np.isnan(values).all():
                states_hint = f" or its states: {format_items(self.states)}" if self.states else ""
                raise ValueError(f"{message} Pass finite numbers{states_hint}.")
            emit_data_warning([f"{message} These cells count as missing, as in learning."])
        return values


Schema = dict[Hashable, Column]  # every column, including ignored ones, in the table's order
