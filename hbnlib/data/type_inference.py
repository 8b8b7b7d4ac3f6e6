"""Type inference: whether a column is discrete, continuous or to be ignored."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hbnlib.data.limits import MAX_STATES
from hbnlib.data.schema import (
    MISSING,
    Column,
    IgnoreReason,
    Kind,
    Order,
    downcast_integer,
    get_categories,
    list_non_numeric_cells,
    match_values,
    normalize_label,
    parse_floats,
)
from hbnlib.utils.validation import format_items

type _EncodedColumn = tuple[Column, np.ndarray]  # the schema and the cells: codes with MISSING, or floats with NaN

MAX_DISCRETE_VALUES = 12  # months and ratings from 0 to 10 are discrete; counts and ages are continuous
# More distinct values, not all integers, are a rounded measurement, for which new rows may have new values.
MAX_DISCRETE_FRACTIONS = 4
# An experiment rarely has more levels, or a yearly series more years. Longer sequences are identifiers.
MAX_DESIGN_LEVELS = 200
MIN_EXPECTED_TIES = 14  # integer measurements then have no tie with a probability under 1e-6

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_OR_TIME = re.compile(
    r"\d{4}[-/.年]\d\d?[-/.月]\d|\d\d?[-/.]\d\d?[-/.]\d{2,4}\b|\d\d?:\d\d\b"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d|{_MONTH} \d\d?, \d{{4}}"
)
_TIME_NAME = re.compile(r"(?i)time|date|epoch|^ts$|_at$")
_IDENTIFIER_NAME = re.compile(r"(^|[\W_])(?i:id)$|[a-z]I[dD]$")
_DESIGN_WORDS = {"year", "years", "yr", "age", "dose", "dosage"}
_IDENTIFIER_WORDS = {
    *("id", "index", "idx", "key", "no", "nr", "num", "number", "serial", "code", "unnamed", "row", "rownames"),
    *("obs", "case", "record", "sample", "subject", "patient", "participant", "respondent", "person", "customer"),
    *("seq", "seqn", "sequence"),
}


def infer_column_type(
    column: pd.Series, kind: Kind | None = None, *, mean_weight: float = 1, na_values: tuple[Hashable, ...] = ()
) -> _EncodedColumn:
    """Encode `column` as `kind`, or as the kind inferred from its values. A constant is discrete, with one state.

    `mean_weight` is the mean number of observations per row. Cells in `na_values` are missing.

    >>> column_schema, cells = infer_column_type(pd.Series([0, 1, None, 1]))
    >>> column_schema.kind, column_schema.states, cells.tolist()
    ('discrete', (0, 1), [0, 1, -1, 1])
    """
    if not na_values:
        return _encode_column(column, kind, mean_weight)
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        column = column.cat.remove_categories(categories[match_values(categories.to_series(), na_values)])
    elif (is_missing := match_values(column, na_values)).any():
        column = column.mask(is_missing)
    column_schema, cells = _encode_column(column, kind, mean_weight)
    return replace(column_schema, missing_codes=na_values), cells


def _encode_column(column: pd.Series, kind: Kind | None, mean_weight: float) -> _EncodedColumn:
    """Return the schema and encoded cells of `column`, whose `na_values` are already masked."""
    if kind == "ignored":
        return _ignore_column(column.name, IgnoreReason.REQUESTED)
    if kind == "continuous" or (kind is None and column.dtype.kind == "m"):
        column_schema, cells = _encode_continuous(column)
    elif isinstance(column.dtype, pd.CategoricalDtype):
        if len(column.dtype.categories) > MAX_STATES:  # too many to keep the unused categories
            column = column.cat.remove_unused_categories()
        states = get_categories(column)
        order = Order.DECLARED if column.dtype.ordered else None
        column_schema = Column(column.name, "discrete", tuple(states), order, note=_describe_similar_states(states))
        cells = column.array.codes
    elif kind is None and column.dtype.kind == "f" and _is_clearly_continuous(column):
        column_schema, cells = _encode_continuous(column)
    else:
        column_schema, cells = _encode_by_distinct_values(column, kind, mean_weight)
    if column_schema.kind == "continuous" and not np.fmin.reduce(cells) < np.fmax.reduce(cells):
        if np.isnan(cells).all() and column.notna().any():
            raise ValueError(
                f"Column {column.name!r} cannot be continuous: it contains no number ({column_schema.note})."
            )
        column_schema, cells = _encode_by_distinct_values(pd.Series(cells, name=column.name), "discrete")
    if column_schema.kind == "discrete" and not column_schema.states:
        return _ignore_column(column.name, IgnoreReason.EMPTY)
    return column_schema, cells


def _ignore_column(name: Hashable, reason: IgnoreReason) -> _EncodedColumn:
    return Column(name, "ignored", ignore_reason=reason, note=reason.value), np.empty(0)


def _is_clearly_continuous(column: pd.Series) -> bool:
    """Return whether the first rows have many distinct non-integers. This fast path avoids hashing every cell."""
    head = column.array[:64].to_numpy(float, na_value=np.nan)
    return len(np.unique(head[head != np.round(head)], equal_nan=True)) > MAX_DISCRETE_VALUES + 1


def _encode_continuous(column: pd.Series) -> _EncodedColumn:
    """Encode `column` as floats, with a note that lists its non-numeric cells."""
    values = parse_floats(column)
    invalid_values = list_non_numeric_cells(column, values)
    if len(invalid_values) == 1:
        summary = "1 cell is not a number and counts as missing"
    else:
        summary = f"{len(invalid_values):,} cells are not numbers and count as missing"
    note = f"{summary}: {format_items(sorted(set(invalid_values), key=repr))}"
    return Column(column.name, "continuous", note=note if invalid_values else ""), values


def _encode_by_distinct_values(column: pd.Series, kind: Kind | None, mean_weight: float = 1) -> _EncodedColumn:
    """Factorize `column` and encode it as discrete, unless `kind` is None and another kind is inferred."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise ValueError(f"Column {column.name!r} contains non-scalar values: {error}.") from error
    if kind is None:
        inferred = _infer_kind(column.name, distinct, codes, mean_weight)
        if isinstance(inferred, IgnoreReason):
            return _ignore_column(column.name, inferred)
        if inferred != "discrete":
            return _encode_continuous(column)
    values = [downcast_integer(value) for value in distinct.tolist()]
    labels, notes = _merge_label_variants(values, codes)
    states = sorted(set(labels) - {None}, key=_get_state_sort_key)
    state_indices: dict[Hashable, int] = {state: i for i, state in enumerate(states)}
    recoded = np.array([*(state_indices.get(value, MISSING) for value in labels), MISSING], np.int32)[codes]
    if kind is None:
        notes.append(_describe_mixed_states(states))
    order = Order.NUMERIC if len(states) > 2 and all(isinstance(state, Real) for state in states) else None
    return Column(column.name, "discrete", tuple(states), order, note="; ".join(filter(None, notes))), recoded


def _infer_kind(name: Hashable, distinct: pd.Index, codes: np.ndarray, mean_weight: float) -> Kind | IgnoreReason:
    """Return the kind of a column with the values `distinct`, or the reason to ignore it."""
    inferred_dtype = pd.api.types.infer_dtype(distinct)
    if inferred_dtype.startswith(("date", "time", "period")):
        return IgnoreReason.TIMES
    observed_count = int((codes != MISSING).sum())
    has_few_values = len(distinct) <= MAX_DISCRETE_VALUES
    row_weight = max(1, mean_weight) if has_few_values or len(distinct) < observed_count else 1
    has_many_ties = 2 * len(distinct) <= observed_count * row_weight
    if has_few_values and (has_many_ties or inferred_dtype == "boolean"):
        may_be_rounded = inferred_dtype == "floating" and len(distinct) > MAX_DISCRETE_FRACTIONS
        return "continuous" if may_be_rounded and np.modf(distinct.to_numpy(float))[0].any() else "discrete"

    numbers = parse_floats(pd.Series(distinct))
    is_number = ~np.isnan(numbers)
    numbers = numbers[is_number]
    non_numeric_count = int((~is_number).sum())
    if has_few_values and not non_numeric_count:  # too few rows to judge by ties; codes are integers in a narrow range
        resembles_codes = (numbers == np.round(numbers)).all() and np.ptp(numbers) < MAX_DISCRETE_VALUES
        return "discrete" if resembles_codes else "continuous"
    if len(numbers) > MAX_DISCRETE_VALUES and (
        non_numeric_count <= MAX_DISCRETE_VALUES or is_number[codes[codes != MISSING]].sum() >= 0.8 * observed_count
    ):
        return _detect_identifier_or_timestamp(str(name), numbers, observed_count) or "continuous"
    if not has_few_values and all(
        _DATE_OR_TIME.match(text.strip()) for text in _sample_texts(distinct) if text.strip()
    ):
        return IgnoreReason.TIMES
    if not has_many_ties and (not has_few_values or len(distinct) == observed_count > MAX_DISCRETE_VALUES // 2):
        return IgnoreReason.TEXT
    return IgnoreReason.TEXT if len(distinct) > MAX_STATES else "discrete"


def _detect_identifier_or_timestamp(name: str, numbers: np.ndarray, observed_count: int) -> IgnoreReason | None:
    """Return the reason to ignore a column with the distinct values `numbers`, or None if it is a measurement."""
    if (numbers != np.round(numbers)).any():
        return None
    if _TIME_NAME.search(name) and any(((numbers > 6e8 * unit) & (numbers < 4e9 * unit)).all() for unit in (1, 1e3)):
        return IgnoreReason.TIMES  # seconds or milliseconds since 1970
    if _IDENTIFIER_NAME.search(name):
        return IgnoreReason.IDENTIFIER
    # Integer measurements in so narrow a range would have ties, unless they are design levels or calendar steps.
    is_serial = len(numbers) == observed_count and np.ptp(numbers) < len(numbers) * (2 if observed_count >= 30 else 1)
    name_words = set(re.findall(r"[^\W\d_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).casefold()))
    # The birthday bound extends this to wider ranges, where only the name rules out a cumulative meter.
    expected_tie_count = observed_count * (observed_count - 1) / (2 * (np.ptp(numbers) + 1))
    is_serial |= (
        len(numbers) == observed_count
        and expected_tie_count > MIN_EXPECTED_TIES
        and bool(name_words & _IDENTIFIER_WORDS)
    )
    if not is_serial or name_words & _DESIGN_WORDS:
        return None
    is_identifier = observed_count > MAX_DESIGN_LEVELS or not name_words or name_words & _IDENTIFIER_WORDS
    return IgnoreReason.IDENTIFIER if is_identifier else None


def _sample_texts(distinct: pd.Index) -> list[str]:
    """Return up to 100 of the values as strings, selected independently of the row order."""
    texts = distinct.astype(str).sort_values()
    return texts[:: -(-len(texts) // 100)].tolist()


def _describe_mixed_states(states: Sequence[Hashable]) -> str:
    """Return a note if `states` may be numbers contaminated with text, and otherwise ""."""
    texts = [state for state in states if isinstance(state, str)]
    number_like_count = sum(text.lstrip("-+$ ")[:1].isdigit() for text in texts)
    if len(states) > 4 * MAX_DISCRETE_VALUES and 2 * number_like_count > len(states):
        return f"its {len(states):,} states, such as {format_items(texts, 3)}, are text and are not parsed as numbers"
    if 0 < 2 * len(texts) < len(states) or (texts and len(states) - len(texts) > MAX_DISCRETE_VALUES):
        return f"these non-numeric values are treated as states: {format_items(texts)}"
    return ""


def _merge_label_variants(values: list[Hashable], codes: np.ndarray) -> tuple[list[Hashable], list[str]]:
    """Return each value's most frequent variant (None for a blank or an infinity), and notes on the changes."""
    if not any(isinstance(value, str | float) for value in values):
        return values, []
    groups: dict[Hashable, list[int]] = {}
    for i, value in enumerate(values):
        groups.setdefault(normalize_label(value), []).append(i)
    labels = list(values)
    notes = []
    frequency = np.bincount(codes + 1)[1:] if len(groups) < len(values) else np.zeros(len(values))
    for key, members in groups.items():
        label: Hashable = values[min(members, key=lambda i: (-frequency[i], repr(values[i])))]
        if key in ("", np.inf, -np.inf):
            notes += [f"{label!r} counts as missing"] if key else []
            label = None
        elif len(members) > 1:
            notes.append(
                f"{format_items(sorted((values[i] for i in members), key=repr))} are merged into one state, {label!r}"
            )
        for i in members:
            labels[i] = label
    return labels, [*sorted(notes), _describe_similar_states(list(dict.fromkeys(labels)))]


def _describe_similar_states(states: Sequence[Hashable]) -> str:
    """Return a note on the states that differ only in case or surrounding whitespace, or "" if there are none."""
    folded = {state: state.strip().casefold() for state in states if isinstance(state, str)}
    if len(set(folded.values())) == len(folded):
        return ""
    counts = Counter(folded.values())
    similar_states = sorted(state for state in folded if counts[folded[state]] > 1)
    return f"{format_items(similar_states)} differ only in case or whitespace and are not merged"


def _get_state_sort_key(state: Any) -> tuple[int, float, str]:
    """Return a key that sorts numbers by value, including those stored as text, before other labels."""
    try:
        number = float(state)
    except TypeError, ValueError:
        number = np.nan
    return (1, 0.0, str(state)) if np.isnan(number) else (0, number, str(state))
